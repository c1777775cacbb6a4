"""`recheck`: judge stored answers again."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import click

import batchrunner
from batchrunner.cli import flags, layout, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import Line, Span, count, indented, joined, table
from batchrunner.cli.progress import RowProgress
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import RecheckReport


@click.command(
    cls=Command,
    short_help="Judge stored answers again, with no call.",
    examples="""
        batchrunner recheck reviews
        batchrunner recheck reviews --schema stricter.json --dry-run
        batchrunner recheck reviews --set 'confidence={"field": "score", "min": 0.9}'
    """,
)
@flags.batches
@click.option("--id", type=values.NAME, multiple=True, help="This job. Repeatable.")
@flags.variant
@click.option("--schema", type=values.JSON_FILE, help="Check against this JSON schema instead.")
@click.option(
    "--set",
    "pairs",
    type=values.SETTING,
    multiple=True,
    help="New checks, confidence or review_on. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Count what would change, and change nothing.")
@click.pass_obj
def recheck(
    shell: Shell,
    batches: list[str],
    id: tuple[str, ...],
    variant: str | None,
    schema: Any,
    pairs: tuple[tuple[str, Any], ...],
    dry_run: bool,
) -> None:
    """Judge whole answers again, by mended check functions or new settings. It costs nothing.

    Jobs move both ways between succeeded, failed and review. A person's verdict stands, and a cut
    answer stays cut. Queued jobs take the new settings too.
    """
    settings = {} if schema is None else {"schema": schema}
    for key, value in pairs:
        if key in settings:
            raise click.UsageError(f"{key} is set twice: keep one.")
        if key in inspect.signature(batchrunner.Queue.recheck).parameters:
            raise click.UsageError(f"{key} is not a setting of a job, so --set cannot take it.")
        settings[key] = value
    progress = RowProgress(shell.console, "Checking")
    report = shell.queue.recheck(
        batches or None,
        id=id or None,
        variant=variant,
        dry_run=dry_run,
        progress=progress,
        **settings,
    )
    shell.console.live([])
    fields = vars(report) | {"moves": [vars(move) for move in report.moves]}
    shell.console.note("dry run" if dry_run else "rechecked", _lines(report, dry_run), **fields)


def _lines(report: RecheckReport, dry_run: bool) -> list[Line]:
    head = Span(f"Checked {count(report.checked, 'answer')}", "bold")
    lines: list[Line] = [[*joined([head, layout.statuses(report.statuses)], ": "), Span(".")]]
    if report.moves:
        rows = [[f"{m.count:,}", f"{m.before} to {m.after}", m.example or ""] for m in report.moves]
        lines += ["Would move:" if dry_run else "Moved:", *indented(table(rows, right=[0]))]
    else:
        lines.append(f"No status {'would change' if dry_run else 'changed'}.")
    if report.skipped:
        lines.append(
            "Not checked, as they changed meanwhile or their pieces now join differently: "
            f"{report.skipped:,}."
        )
    if report.verdicts:
        lines.append(f"Left as a person decided: {report.verdicts:,}.")
    if report.queued:
        took = "would take" if dry_run else "took"
        lines.append(f"{count(report.queued, 'queued job')} {took} the new settings.")
    if report.running:
        lines.append(
            f"{count(report.running, 'running job')} kept the old settings: recheck again later."
        )
    return lines
