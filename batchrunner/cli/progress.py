"""Progress: redrawn in place on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from batchrunner.cli import layout
from batchrunner.cli.console import Console
from batchrunner.cli.layout import Line, Span, joined

if TYPE_CHECKING:
    from batchrunner import RunReport

REDRAW = 0.25
FIRST_LINE = 5.0
LONGEST_SILENCE = 60.0
_BAR = 24


class _Pace:
    """When to speak next. Plain lines thin out, so that a night's log stays short."""

    def __init__(self, console: Console) -> None:
        self._live = console.is_live
        self._began = time.monotonic()
        self._next = self._began + (REDRAW if self._live else FIRST_LINE)

    def is_due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + (REDRAW if self._live else min(now - self._began, LONGEST_SILENCE))
        return True


class RowProgress:
    """The `progress` callback of a submit or an export."""

    def __init__(self, console: Console, verb: str) -> None:
        self._console = console
        self._verb = verb
        self._pace = _Pace(console)

    def __call__(self, rows: int) -> None:
        if self._pace.is_due():
            line = f"{self._verb}: {layout.count(rows, 'row')}"
            if self._console.is_live:
                self._console.live([line])
            else:
                self._console.note("progress", [line], rows=rows)


class RunProgress:
    def __init__(self, console: Console, limit: int | None) -> None:
        self.interval = REDRAW if console.is_live else 1.0
        self._console = console
        self._limit = limit
        self._pace = _Pace(console)
        self._calls_told = 0

    def show(self, report: RunReport) -> None:
        done = sum(report.statuses.values())
        left = report.remaining
        if self._limit:
            left = min(left, max(0, self._limit - done))
        if self._console.is_live:
            self._console.live(_panel(report, done, left))
        elif self._pace.is_due() and (left or report.usage.calls != self._calls_told):
            self._calls_told = report.usage.calls
            parts: list[Line] = [
                _pace(report, done, left),
                _figures(report),
                *_waiting(report, left),
            ]
            self._console.note("progress", [joined(parts, "; ")], **vars(report))


def _panel(report: RunReport, done: int, left: int) -> list[Line]:
    filled = _BAR * done // max(1, done + left)
    bar = [Span("━" * filled, "good"), Span("─" * (_BAR - filled), "dim")]
    lines: list[Line] = [joined([bar, _pace(report, done, left)], "  "), _figures(report)]
    lines += [Span(line, "doubt") for line in _waiting(report, left)]
    if report.stopped_by == "signal":
        lines.append(Span("Press Ctrl-C again to stop at once.", "dim"))
    return [line for line in lines if line]


def _pace(report: RunReport, done: int, left: int) -> list[Span]:
    rate = report.jobs_per_second
    goes_on = left and rate and not report.stopped_by
    return joined(
        [
            Span(f"{done:,} of {done + left:,} done", "bold"),
            f"{report.in_flight:,} in flight" if report.in_flight else "",
            layout.rate(rate),
            f"{layout.duration(left / rate)} left" if goes_on else "",
        ]
    )


def _figures(report: RunReport) -> list[Span]:
    used = report.usage
    tokens = (used.input_tokens or 0) + (used.output_tokens or 0)
    return joined(
        [
            layout.statuses(report.statuses),
            layout.count(tokens, "token") if tokens else "",
            layout.money(used.cost_usd),
        ]
    )


def _waiting(report: RunReport, left: int) -> list[str]:
    if report.stopped_by:
        return [f"Stopping: waiting for {layout.count(report.in_flight, 'job')} in flight."]
    if report.holds:
        return [f"Waiting: {' '.join(hold.split())}" for hold in report.holds[:3]]
    if report.waiting_for and left:
        return [f"Waiting for {' and '.join(report.waiting_for)}."]
    if report.in_flight:
        return []
    return [
        "Waiting for a job to come due, or for other workers." if left else "Nothing is queued."
    ]
