"""What a run says when it ends."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from batchrunner import BatchrunnerError
from batchrunner.cli import advice, layout, status
from batchrunner.cli.layout import Line, Span, count, joined
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import RunReport

_STOPS = {
    "signal": "Stopped by a signal",
    "deadline": "Stopped at --max-time",
    "budget": "Stopped short of the budget",
    "limit": "Stopped at --limit",
    "blocked": "Stopped for the reason above",
}


def tell(shell: Shell, report: RunReport, batches: Sequence[str], *, exporting: bool) -> None:
    console = shell.console
    if report.stopped_by == "exclusive":
        line = "A live worker already covers these jobs, so this one did nothing."
        console.note("run ended", [line], **vars(report))
    elif _has_news(report) or (report.exit_status == 3 and not console.quiet):
        console.alert("run ended", _lines(shell, report, batches, exporting), **vars(report))
    elif not console.quiet:
        console.note("run ended", _lines(shell, report, batches, exporting), **vars(report))


def _has_news(report: RunReport) -> bool:
    """A stop that was asked for is routine, and what earlier runs left has been told by them."""
    return (
        report.exit_status == 2
        or (report.exit_status == 4 and report.stopped_by in ("blocked", "budget"))
        or not report.statuses.keys().isdisjoint(["failed", "review", "refused"])
        or bool(report.doubts)
    )


def _lines(shell: Shell, report: RunReport, batches: Sequence[str], exporting: bool) -> list[Line]:
    lines, left = _figures(report), report.remaining
    steps: list[advice.Step] = []
    only_news = shell.console.quiet and report.stopped_by != "budget"
    with suppress(BatchrunnerError):  # a batch deleted meanwhile must not change the exit status
        if batches and report.exit_status and report.stopped_by != "signal" and not only_news:
            # The exit status answers for these whole batches, so the advice does too.
            for batch in shell.queue.status(batches).batches:
                steps += advice.on_endings(
                    shell, batch, [batch.name], left=left, cut_at=batch.cut_at
                )
                if left and (batch.usage.cost_usd is not None or batch.usage.assumed_usd):
                    lines.append(f"Batch {batch.name!r}: {status.spend(batch)}.")
        else:
            steps += advice.on_endings(shell, report, batches, left=left)
        if refused := report.statuses.get("refused"):
            reading = shell.command("export", batches, "--status", "refused")
            steps.append(
                advice.Step(f"{count(refused, 'job was', 'jobs were')} refused. See why:", reading)
            )
    if report.uploaded:
        there = f"{count(report.uploaded, 'job')} at a provider's Batch API"
        lines.append(f"Left {there}, where the uploads go on running and billing.")
    if report.exit_status == 5:
        steps.append(advice.Step("Collect them later:", shell.command("run", batches)))
    elif report.exit_status in (2, 4):
        stop = _STOPS.get(report.stopped_by or "", "Stopped")
        lines.append(Span(f"{stop}, with {count(left, 'job')} left.", "doubt"))
        steps.append(_going_on(shell, report, batches))
    elif not exporting and (report.statuses or batches):
        steps.append(advice.to_export(shell, batches))
    return lines + advice.lines(steps)


def _figures(report: RunReport) -> list[Line]:
    ended = sum(report.statuses.values())
    if not (ended or report.usage.calls or report.remaining):
        return ["Nothing is queued."]
    head = Span(f"Ran {count(ended, 'job')} in {layout.duration(report.seconds)}", "bold")
    counts = layout.statuses(report.statuses)
    lines: list[Line] = [[*joined([head, counts], ": "), Span(".")]]
    if report.usage.calls:
        pace = f"; {layout.rate(report.jobs_per_second)}" if ended >= 20 else ""
        lines.append(f"{layout.usage(report.usage)}{pace}.")
    if report.reused:
        lines.append(f"Stored replies spared {count(report.reused, 'call')}.")
    for endpoint, ceiling in report.ceilings.items():
        lines.append(
            f"Endpoint {endpoint!r} was held to its ceiling of {count(ceiling, 'call')} at once: "
            "a higher --concurrency or max_concurrency may be faster."
        )
    return lines


def _going_on(shell: Shell, report: RunReport, batches: Sequence[str]) -> advice.Step:
    if report.stopped_by == "budget":
        return advice.Step("See what has been spent:", shell.command("status", batches))
    first = "When that is mended or over, go on:" if report.stopped_by == "blocked" else "Go on:"
    return advice.Step(first, shell.command("run", batches))
