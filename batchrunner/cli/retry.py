"""`retry`: a new attempt for jobs that failed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import advice, flags, run, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import Line, Span, count, indented, table
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import RetryReport


@click.command(
    cls=Command,
    short_help="Try failed jobs again, or finish cut answers.",
    examples="""
        batchrunner retry reviews --run
        batchrunner retry reviews --on-length continue --run
        batchrunner retry reviews --reason context_full --model larger
    """,
)
@flags.batches
@click.option("--reason", type=values.NAME, multiple=True, help="Jobs that ended so. Repeatable.")
@click.option("--id", type=values.NAME, multiple=True, help="This job. Repeatable.")
@flags.variant
@flags.settings
@run.then_run
@click.pass_obj
def retry(
    shell: Shell,
    batches: list[str],
    reason: tuple[str, ...],
    id: tuple[str, ...],
    variant: str | None,
    settings: dict[str, Any],
    plan: run.Plan,
) -> None:
    """Queue a new attempt for failed jobs. Settings given here beat the job's own.

    By itself it takes the jobs that may pass unchanged: dropped, server_error, busy, worker_lost
    and unanswered. With --on-length or --max-tokens it takes the cut answers instead. --reason and
    --id name any others. A refusal is never sent again.

    It also ends a batch's wait. It ends a pause if it has no settings, or some that could mend it,
    and then gives them to the queued jobs too.
    """
    if key := next((key for key, value in settings.items() if value is None), None):
        raise click.UsageError(
            f"retry cannot remove {key}: give it another value, as in --set 'stop=[]', or submit "
            "the jobs again without it, with --on-conflict update."
        )
    for key in ("model", "endpoint"):
        if isinstance(settings.get(key), list):
            raise click.UsageError(f"A retry takes one --{key}. To compare several, use `submit`.")
    reasons = [one.lower() for one in reason]
    report = shell.queue.retry(
        batches or None, reason=reasons, id=id or None, variant=variant, **settings
    )
    # Never every batch: others may be held back on purpose.
    batches = batches or list(dict.fromkeys(report.batches + report.resumed))
    lines = _lines(report)
    if (report.queued or report.resumed) and not plan.runs:
        lines += advice.lines([advice.to_run(shell, batches)])
    shell.console.note("retried", lines, **vars(report))
    if plan.runs and batches:
        run.work(shell, batches, plan)


def _lines(report: RetryReport) -> list[Line]:
    nothing = "No failed job to retry" if report.resumed else "Nothing to retry"
    head = f"Queued {count(report.queued, 'job')} again" if report.queued else nothing
    kept = f"; {report.inheriting:,} will go on from stored calls" if report.inheriting else ""
    lines: list[Line] = [[Span(head, "bold"), f"{kept}."]]
    if report.starting_again:
        lines.append(
            f"{count(report.starting_again, 'answer')} will be asked again from the start, with a "
            "higher limit. Most servers cannot continue JSON, and `expand` never continues."
        )
    lines += [f"Batch {name!r} is no longer held back." for name in report.resumed]
    if report.left:
        rows = [[f"{left.count:,}", left.reason, left.why] for left in report.left]
        lines += ["Left alone:", *indented(table(rows, right=[0]))]
    return lines
