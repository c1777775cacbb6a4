"""`status`: where batches stand, what they cost, who works on them, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from batchrunner.cli import advice, flags, layout
from batchrunner.cli.command import Command
from batchrunner.cli.layout import STATUSES, Cell, Line, Span, count, indented, joined, table
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import BatchReport, StatusReport, UploadReport, Usage, WorkerReport
    from batchrunner.api.budgets import BudgetReport

_ADVISED = 3  # of many batches, the newest that need something
_UNFINISHED_CALLS = {
    "output_limit": "cut at the limit",
    "context_full": "context full",
    "dropped": "dropped",
    "interrupted": "interrupted",
}
_LONG_CALL = timedelta(minutes=1)
_VIAS = {"batch": "by a Batch API"}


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
    spent = layout.money(batch.usage.cost_usd or 0)
    if _left(batch):
        forecast = layout.money(batch.forecast_usd)
        spent += f" so far, about {forecast} in all" if forecast else " so far"
    return "; ".join(filter(None, [spent, _assumed(batch.usage)]))


def _against(limit: BudgetReport) -> str:
    parts = []
    if limit.max_cost is not None:
        parts.append(f"{layout.money(limit.spent_usd)} of {layout.money(limit.max_cost)}")
    if limit.max_total_tokens is not None:
        parts.append(f"{limit.spent_tokens:,} of {count(limit.max_total_tokens, 'token')}")
    return " and ".join(parts)


def _assumed(used: Usage) -> str:
    if not used.assumed_tokens:
        return ""
    usd = used.assumed_usd
    more = layout.money(usd) if usd else count(used.assumed_tokens, "token")
    return f"budgets count {more} more, assumed for calls that reported no bill"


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
    is_capped = any(wait.kind == "budget" for batch in batches for wait in batch.waits)
    if report.this_month.cost_usd and (is_capped or not named):
        yield from ["", _calendar(report)]
    yield from (f"Cap: {_against(cap)} a {cap.scope}." for cap in report.caps)
    workers = [w for w in report.workers if not named or any(_covers(w, b) for b in batches)]
    if workers:
        yield ""
        yield Span(count(len(workers), "live worker"), "bold")
        yield from indented(_workers(workers))
    steps = _advice(shell, batches if named else batches[::-1], named=named)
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
    if batch.withdrawn:
        gone = count(batch.withdrawn, "more job is", "more jobs are")
        yield f"  {gone} withdrawn, and no longer in the input."
    if batch.oldest_call_at and (age := datetime.now(UTC) - batch.oldest_call_at) > _LONG_CALL:
        yield f"  Its oldest call has been in flight for {layout.duration(age.total_seconds())}."
    if batch.usage.calls:
        yield ""
        yield from indented(_usage(batch))
    if reused := batch.usage_by_via.get("reused"):
        yield f"  {count(reused.calls, 'reply was', 'replies were')} reused, at no cost."
    if batch.usage.assumed_usd or (batch.usage.cost_usd is not None and _left(batch)):
        yield f"  Cost: {spend(batch)}."
    elif assumed := _assumed(batch.usage):
        yield f"  {assumed.capitalize()}."
    if budget := batch.budget:
        others = ", ".join(repr(name) for name in budget.batches if name != batch.name)
        yield f"  Budget: {_against(budget)}{others and f', shared with {others}'}."
    if batch.uploads:
        yield ""
        yield from indented(_uploads(batch.uploads))


def _usage(batch: BatchReport) -> list[Line]:
    """All of it, and then each part that says something more."""
    parts = [("all", batch.usage)]
    for kind, named in (("model", batch.usage_by_model), ("server", batch.usage_by_server)):
        parts += [(f"{kind} {name}", used) for name, used in named.items() if len(named) > 1]
    for labels, named in ((_VIAS, batch.usage_by_via), (_UNFINISHED_CALLS, batch.usage_by_outcome)):
        parts += [(label, named[key]) for key, label in labels.items() if key in named]
    rows = [
        [
            label,
            f"{used.calls:,}",
            _tokens(used.input_tokens),
            _share(used.cached_tokens, used.input_tokens),
            _tokens(used.output_tokens),
            layout.money(used.cost_usd) or "?",
        ]
        for label, used in parts
    ]
    head = ["", "calls", "tokens in", "cached", "tokens out", "cost"]
    return table(rows, head=head, right=range(1, len(head)))


def _uploads(uploads: Sequence[UploadReport]) -> list[Line]:
    rows = [
        [
            upload.id or "(no id yet)",
            upload.model,
            upload.state,
            *(f"{number:,}" for number in (upload.jobs, upload.done, upload.failed)),
            _age(upload.created_at),
            f"{upload.deadline:%Y-%m-%d %H:%M} UTC" if upload.deadline else "",
        ]
        for upload in uploads
    ]
    head = ["upload", "model", "state", "jobs", "done", "failed", "age", "deadline"]
    return table(rows, head=head, right=range(3, 7))


def _calendar(report: StatusReport) -> str:
    day, month = (layout.money(used.cost_usd or 0) for used in (report.today, report.this_month))
    assumed = report.this_month.assumed_usd
    more = f", with {layout.money(assumed)} more assumed" if assumed else ""
    return f"All batches: {day} today and {month} this month (UTC){more}."


def _overview(batches: Sequence[BatchReport]) -> list[Line]:
    rows: list[list[Cell]] = [
        [
            batch.name,
            f"{batch.total:,}",
            *(
                Span(f"{batch.statuses[name]:,}", style) if batch.statuses.get(name) else ""
                for name, style in STATUSES.items()
            ),
            Span(f"{batch.withdrawn:,}", "dim") if batch.withdrawn else "",
            layout.money(batch.usage.cost_usd),
            layout.duration(batch.seconds_left) if batch.seconds_left else "",
            str(len(batch.uploads) or ""),
        ]
        for batch in batches
    ]
    head = ["batch", "jobs", *STATUSES, "withdrawn", "cost", "left", "uploads"]
    return table(rows, head=head, right=range(1, len(head)))


def _workers(workers: Sequence[WorkerReport]) -> list[Line]:
    rows = [
        [
            worker.host,
            str(worker.pid),
            _age(worker.started_at),
            layout.rate(worker.jobs_per_second),
            ", ".join(worker.batches) or "all",
        ]
        for worker in workers
    ]
    return table(rows, head=["host", "pid", "up", "rate", "batches"], right=[1, 2, 3])


def _advice(shell: Shell, batches: Sequence[BatchReport], *, named: bool) -> list[advice.Step]:
    steps: list[advice.Step] = []
    advised = 0
    for batch in batches:
        if advised == _ADVISED and not named:
            steps.append(advice.Step("For advice on an older batch, name it."))
            break
        own = [step for wait in batch.waits for step in advice.on_wait(shell, wait, batch.name)]
        own += [advice.Step(upload.warning) for upload in batch.uploads if upload.warning]
        own += advice.on_endings(shell, batch, [batch.name], left=_left(batch), cut_at=batch.cut_at)
        is_capped = any(
            wait.kind == "budget" and (wait.until or wait.lifted_by != "time")
            for wait in batch.waits
        )
        if _left(batch) and not is_capped and not batch.workers:
            why = f"{count(_left(batch), 'job has', 'jobs have')} no worker. Start one:"
            why = "Only a worker polls and collects uploads. Start one:" if batch.uploads else why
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


def _tokens(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _age(since: datetime) -> str:
    return layout.duration(max(0, (datetime.now(UTC) - since).total_seconds()))


def _share(part: int | None, whole: int | None) -> str:
    """Rounding must not turn a few failures into none, nor nearly all into all."""
    if not (part and whole):
        return ""
    percent = 100 * part / whole
    return "<1%" if percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"
