"""`export`: results to a file or to standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import flags, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import STATUSES, count
from batchrunner.cli.progress import RowProgress
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import ExportReport


@click.command(
    cls=Command,
    short_help="Write the results out, in input order.",
    examples="""
        batchrunner export reviews -o rated.xlsx --expand-json
        batchrunner export docs -o translated/
        batchrunner export --status failed --since 2h | jq .detail
    """,
)
@flags.batches
@click.option("-o", "--output", type=values.PATH, help="The file; its name gives the format.")
@click.option(
    "--format",
    type=values.choice("jsonl csv xlsx parquet openai chat files"),
    help="The format. openai is OpenAI's batch output, chat is for fine-tuning, and files "
    "is a file for each answer.",
)
@click.option(
    "--status",
    type=values.choice(" ".join(STATUSES)),
    multiple=True,
    help="Only jobs with this status. Repeatable.",
)
@click.option(
    "--since", type=values.MOMENT, help="Only jobs that ended since 2030-01-31T09:00, or 2h ago."
)
@click.option("--expand-json", is_flag=True, help="Give a JSON answer's fields their own columns.")
@click.option(
    "--parts", is_flag=True, help="A row for each part of a split document, not one for all."
)
@click.pass_obj
def export(shell: Shell, /, batches: list[str], output: str | None, **options: Any) -> None:
    """Write the results of the named batches, or of all: JSONL on standard output by default.

    Every job has a row, so the output lines up with the input; chat and files hold only answers.
    """
    if output and output != "-":
        to_file(shell, output, batches, **options)
    else:
        # Whatever reads the pipe may write to this terminal, so progress is only for a file.
        is_file = sys.stdout.seekable() and not sys.stdout.isatty()
        progress = RowProgress(shell.console, "Exporting") if is_file else None
        _export(shell, sys.stdout.buffer, batches, progress=progress, **options)


def to_file(shell: Shell, path: str, batches: Sequence[str], **options: Any) -> None:
    from batchrunner.api.export import output_name

    path, progress = output_name(path), RowProgress(shell.console, "Exporting")
    report = _export(shell, path, batches, progress=progress, **options)
    noun = "file" if os.path.isdir(path) else "row"
    line = f"Wrote {count(report.rows, noun)} to {click.format_filename(path)}."
    shell.console.note("exported", [line], rows=report.rows, unfinished=report.unfinished)


def _export(shell: Shell, to: Any, batches: Sequence[str], **options: Any) -> ExportReport:
    report = shell.queue.export(to, batches or None, **options)
    shell.console.live([])
    for warning in report.warnings:
        shell.console.warn(warning)
    return report
