"""`status`: where batches stand, what they cost, who works on them, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from batchrunner.cli import advice, flags, layout
from batchrunner.cli.command import Command
from batchrunner.cli.layout import STATUSES, Cell, Line, Span, count, indented, joined, table
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import BatchReport, StatusReport, WorkerReport

_ADVISED = 3  # of many batches, the newest that need something
_UNFINISHED_CALLS = {
    "output_limit": "cut at the limit",
    "context_full": "context full",
    "dropped": "dropped",
    "interrupted": "interrupted",
}


@click.command(
    cls=Command,
    short_help="Show progress, cost, workers and what to do next.",
    examples="""
        batchrunner status
        batchrunner status reviews --json
    """,
)
@flags.batches
@click.option("--json", is_flag=True, help="Print the report as JSON.")
@click.pass_obj
def status(shell: Shell, batches: list[str], json: bool) -> None:
    """Show a batch by status and reason, with its usage, cost and workers; or list all."""
    report = shell.queue.status(batches or None)
    if json:
        shell.console.json(report)
    else:
        shell.console.data(_lines(shell, report, named=bool(batches)))


def spend(batch: BatchReport) -> str:
    spent = layout.money(batch.usage.cost_usd)
    if not _left(batch):
        return spent
    forecast = layout.money(batch.forecast_usd)
    return f"{spent} so far, about {forecast} in all" if forecast else f"{spent} so far"


def _lines(shell: Shell, report: StatusReport, *, named: bool) -> Iterator[Line]:
    batches = report.batches
    if not batches:
        yield "There are no jobs. Queue some with `batchrunner submit FILE`."
    elif named or len(batches) == 1:
        for number, batch in enumerate(batches):
            yield from [""] if number else []
            yield from _batch(batch)
    else:
        yield from _overview(batches)
    workers = [w for w in report.workers if not named or any(_covers(w, b) for b in batches)]
    if workers:
        yield ""
        yield Span(count(len(workers), "live worker"), "bold")
        yield from indented(_workers(workers))
    steps = _advice(shell, batches if named else batches[::-1], workers, named=named)
    yield from advice.lines(steps)


def _batch(batch: BatchReport) -> Iterator[Line]:
    done = batch.total - _left(batch)
    yield joined(
        [
            [Span(batch.name, "bold"), f": {done:,} of {count(batch.total, 'job')} done"],
            layout.rate(batch.jobs_per_second),
            f"{layout.duration(batch.seconds_left)} left" if batch.seconds_left else "",
        ]
    )
    rows: list[list[Cell]] = []
    for name, style in STATUSES.items():
        if number := batch.statuses.get(name):
            reasons = batch.reasons.get(name, {})
            plain = list(reasons) in (["finished"], [name])
            why = "" if plain else ", ".join(f"{n:,} {reason}" for reason, n in reasons.items())
            rows.append([Span(name, style), f"{number:,}", _share(number, batch.total), why])
    yield from indented(table(rows, right=[1, 2]))
    if batch.usage.calls:
        yield ""
        yield from indented(_usage(batch))
    if batch.usage.cost_usd is not None and _left(batch):
        yield f"  Cost: {spend(batch)}."


def _usage(batch: BatchReport) -> list[Line]:
    parts = {"all": batch.usage} | {
        label: batch.usage_by_outcome[outcome]
        for outcome, label in _UNFINISHED_CALLS.items()
        if outcome in batch.usage_by_outcome
    }
    rows = [
        [
            label,
            f"{used.calls:,}",
            *("?" if n is None else f"{n:,}" for n in (used.input_tokens, used.output_tokens)),
            layout.money(used.cost_usd) or "?",
        ]
        for label, used in parts.items()
    ]
    return table(rows, head=["", "calls", "tokens in", "tokens out", "cost"], right=range(1, 5))


def _overview(batches: Sequence[BatchReport]) -> list[Line]:
    rows: list[list[Cell]] = [
        [
            batch.name,
            f"{batch.total:,}",
            *(
                Span(f"{batch.statuses[name]:,}", style) if batch.statuses.get(name) else ""
                for name, style in STATUSES.items()
            ),
            layout.money(batch.usage.cost_usd),
            layout.duration(batch.seconds_left) if batch.seconds_left else "",
        ]
        for batch in batches
    ]
    head = ["batch", "jobs", *STATUSES, "cost", "left"]
    return table(rows, head=head, right=range(1, len(head)))


def _workers(workers: Sequence[WorkerReport]) -> list[Line]:
    now = datetime.now(UTC)
    rows = [
        [
            worker.host,
            str(worker.pid),
            layout.duration(max(0, (now - worker.started_at).total_seconds())),
            layout.rate(worker.jobs_per_second),
            ", ".join(worker.batches) or "all",
        ]
        for worker in workers
    ]
    return table(rows, head=["host", "pid", "up", "rate", "batches"], right=[1, 2, 3])


def _advice(
    shell: Shell, batches: Sequence[BatchReport], workers: Sequence[WorkerReport], *, named: bool
) -> list[advice.Step]:
    steps: list[advice.Step] = []
    advised = 0
    for batch in batches:
        if advised == _ADVISED and not named:
            steps.append(advice.Step("For advice on an older batch, name it."))
            break
        own = [advice.Step(hold) for hold in batch.holds]
        own += advice.on_endings(shell, batch, [batch.name], left=_left(batch), cut_at=batch.cut_at)
        if _left(batch) and not any(_covers(worker, batch) for worker in workers):
            why = f"{count(_left(batch), 'job has', 'jobs have')} no worker. Start one:"
            own.append(advice.Step(why, shell.command("run", [batch.name])))
        prefix = f"{batch.name}: " if len(batches) > 1 else ""
        steps += [advice.Step(prefix + why, command) for why, command in own]
        advised += bool(own)
    if len(batches) == 1 and not _left(batches[0]):
        steps.append(advice.to_export(shell, [batches[0].name]))
    return steps


def _covers(worker: WorkerReport, batch: BatchReport) -> bool:
    return not worker.batches or batch.name in worker.batches


def _left(batch: BatchReport) -> int:
    return batch.statuses.get("queued", 0) + batch.statuses.get("running", 0)


def _share(part: int, whole: int) -> str:
    """Rounding must not turn a few failures into none, nor nearly all into all."""
    percent = 100 * part / whole
    return "<1%" if percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"
