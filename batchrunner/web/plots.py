"""Where the marks of each SVG go, in percent of the plot, so that it fits any width."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from math import floor, log10
from typing import TYPE_CHECKING, NamedTuple

from batchrunner.web.wording import compact, number, score

if TYPE_CHECKING:
    from batchrunner import Charts
    from batchrunner.api.escalate_reports import Escalation

STATUSES = ("succeeded", "review", "failed", "refused", "cancelled", "running", "queued")

_LEAST = 0.8  # so that one job in a million still shows
_GAP = 0.14
_FEWEST_STEPS = 24


class Mark(NamedTuple):
    kind: str
    x: float
    width: float
    y: float = 0
    height: float = 100
    title: str = ""


@dataclass(frozen=True)
class Plot:
    marks: list[Mark]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    limit: float | None = None
    target: float | None = None  # on the upright axis


def progress(statuses: Mapping[str, int]) -> list[Mark]:
    total = sum(statuses.values())
    widths = {s: max(_LEAST, 100 * statuses[s] / total) for s in STATUSES if statuses.get(s)}
    marks, x = [], 0.0
    for status, width in widths.items():
        marks.append(Mark(status, x, 100 * width / sum(widths.values())))
        x += marks[-1].width
    return marks


def tokens(charts: "Charts") -> Plot:
    bins = charts.tokens
    top, up = _scale(max(one.whole + one.cut + one.other for one in bins), least_step=1)
    slot, marks = 100 / len(bins), []
    for at, one in enumerate(bins):
        span = f"{one.low:,} to {one.high:,}" if one.low < one.high else f"{one.low:,}"
        y = 100.0
        for kind, count in (("whole", one.whole), ("other", one.other), ("cut", one.cut)):
            if count:
                height = max(_LEAST, 100 * count / top)
                y -= height
                title = f"{span} tokens: {count:,} {kind}"
                marks.append(Mark(kind, at * slot, slot * (1 - _GAP), y, height, title))

    last = bins[-1].high
    width = bins[1].high - bins[0].high if len(bins) > 1 else 1

    def x_of(value: float) -> float:
        return 100 - slot * (last - value) / width

    step = max(1, int(_round_step(max(1, last) / 5)))
    across = [(x_of(value) - slot / 2, compact(value)) for value in range(0, last + 1, step)]
    limit = x_of(charts.limit) if charts.limit and charts.limit <= last else None
    return Plot(marks, across, up, limit)


def throughput(charts: "Charts") -> Plot:
    points, step = charts.throughput, charts.step_seconds
    top, up = _scale(max(rate for _, rate in points))
    steps = max(len(points), _FEWEST_STEPS)
    slot, marks = 100 / steps, []
    for at, (start, rate) in enumerate(points):
        if rate:
            height = max(_LEAST, 100 * rate / top)
            title = f"{start:%b %d, %H:%M:%S} UTC: {number(rate)} jobs a second"
            marks.append(Mark("rate", at * slot, slot * (1 - _GAP), 100 - height, height, title))
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step * steps < 86400 else "%b %d %Hh"
    across = [
        (at * slot, format(points[0][0] + timedelta(seconds=at * step), form))
        for at in (steps // 8, steps // 2, steps * 7 // 8)
    ]
    return Plot(marks, across, up)


def agreement(escalation: "Escalation") -> Plot:
    """The bands are side by side whatever their spans, since confidence gathers near its top."""
    bands, threshold = escalation.bands, escalation.threshold
    slot, marks, limit = 100 / len(bands), [], None
    for at, (low, high, sampled, agreed) in enumerate(bands):
        height = max(_LEAST, 100 * agreed / sampled)
        title = f"Confidence {score(low)} to {score(high)}: {agreed:,} of {sampled:,} agree"
        x = slot * (at + _GAP / 2)
        marks.append(Mark("rate", x, slot * (1 - _GAP), 100 - height, height, title))
        if limit is None and threshold is not None and threshold <= high:
            limit = slot * (at + ((threshold - low) / (high - low) if threshold > low else 0))
    if limit is None and threshold is not None:
        limit = 100
    edges = [*(band.low for band in bands), bands[-1].high]
    ticks = sorted({round(len(bands) * third / 3) for third in range(4)})
    up = [(100.0 - share, f"{share}%") for share in (0, 50, 100)]
    across = [(slot * at, score(edges[at])) for at in ticks]
    return Plot(marks, across, up, limit, 100 - 100 * escalation.agreement)


def _scale(highest: float, least_step: float = 0) -> tuple[float, list[tuple[float, str]]]:
    """A round top for the upright axis, and its ticks."""
    step = max(least_step, _round_step(highest / 3))
    count = int(highest // step) + 1
    return step * count, [(100 - 100 * n / count, compact(step * n)) for n in range(count + 1)]


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(power * times for times in (1, 2, 5, 10) if power * times >= least)
