"""`submit`: queue the rows of files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import advice, flags, layout, run, values
from batchrunner.cli.command import Command, Flag, given, prints_json
from batchrunner.cli.layout import Line, Span, count
from batchrunner.cli.progress import RowProgress
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import SubmitReport

_KEYS_LISTED = 12
_NOT_LOGGED = ("first_request", "job_ids", "row_numbers")


def _flag(*names: str, **attributes: Any) -> Flag:
    return Flag(names, heading="Reading", **attributes)


def _reading(
    template: str | None = None,
    template_file: str | None = None,
    setting_columns: str | None = None,
    **others: Any,
) -> dict[str, Any]:
    template = flags.either("--template", template, template_file)
    return given({"template": template, "settings": setting_columns}) | others


@click.command(
    cls=Command,
    short_help="Queue jobs from files, or from earlier answers.",
    examples="""
        batchrunner submit jobs.jsonl --on-length continue --run
        batchrunner submit reviews.csv --template 'Rate this: {{ text }}' --dry-run
        batchrunner submit manual/ --split 6000 --template 'Translate: {{ text }}' --run -o fr/
        batchrunner submit jobs.jsonl --model small --model large --repeat 3
        batchrunner submit --from answers --batch graded --template 'Grade: {{ output }}'
    """,
)
@click.argument("files", nargs=-1, type=values.PATH, metavar="[FILE]...")
@click.option(
    "--batch",
    type=values.NAME,
    shell_complete=flags.complete_batch,
    help="The batch, by default each file's stem. {date} and {time} are filled in.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    callback=prints_json,
    help="Queue nothing: estimate, and print a request.",
)
@click.option(
    "--sync",
    is_flag=True,
    help="Make the batch equal to the input: ask changed rows again, withdraw missing ones.",
)
@click.option("--sample", type=int, metavar="N", help="Queue only a spread of N rows, as a trial.")
@click.option("--allow-empty", is_flag=True, help="Take an input with no rows as no error.")
@click.option("--override", is_flag=True, help="Let the job settings here beat the rows' own.")
@click.option("--skip-invalid", is_flag=True, help="Queue the good rows though some are bad.")
@click.option(
    "--on-conflict",
    type=values.choice("error skip update replace"),
    default="error",
    help="For a known id with another request: stop (the default), keep the old, update it if "
    "it has no answer yet, or ask again.",
)
@flags.gathered(
    "reading",
    _reading,
    _flag(
        "--from",
        "from_batch",
        type=values.NAME,
        metavar="BATCH",
        shell_complete=flags.complete_batch,
        help="Make a row of each answer in this batch.",
    ),
    _flag("--query", type=values.NAME, metavar="SQL", help="Take the rows of a read-only query."),
    _flag("--each", type=values.NAME, metavar="FIELD", help="Make a row of each item of a list."),
    _flag("--split", type=int, metavar="N", help="Ask in parts of at most N characters."),
    _flag(
        "--split-field",
        type=values.NAME,
        metavar="FIELD",
        help="What to split: text by default, or output with --from.",
    ),
    _flag("--gather", is_flag=True, help="With --from, undo the last --split or --each."),
    _flag("--where", metavar="EXPR", help="Keep the rows for which a template expression is true."),
    _flag("--template", help="Make each prompt from a row's fields. It is Jinja."),
    _flag("--template-file", type=values.TEXT_FILE, help="The same, from a file."),
    _flag("--id-field", type=values.NAME, help="The field that holds a row's id."),
    _flag(
        "--attach-field",
        type=values.NAME,
        multiple=True,
        help="A field that names an image or a PDF to send.",
    ),
    _flag("--turns-field", type=values.NAME, help="A list of the user's turns, to ask one by one."),
    _flag("--messages-field", type=values.NAME, help="A field that holds a conversation."),
    _flag("--drop-last-answer", is_flag=True, help="Leave off a conversation's last answer."),
    _flag("--repeat", type=int, metavar="N", help="Ask each row N times."),
    _flag(
        "--format",
        type=values.choice("jsonl json csv tsv xlsx parquet lines"),
        help="The files' format, if their names do not tell.",
    ),
    _flag(
        "--columns",
        type=values.NAME,
        metavar="NAMES",
        help="Name the columns of a table that has no header.",
    ),
    _flag(
        "--settings",
        "setting_columns",
        type=values.NAME,
        metavar="NAMES",
        help="Which columns such as model, user or temperature are settings, or none.",
    ),
    _flag("--as-text", is_flag=True, help="Send the text of PDFs and HTML, not the files."),
    _flag("--encoding", type=values.NAME, help="Their encoding, if not UTF-8."),
)
@flags.settings
@run.then_run_or_not
@click.pass_obj
def submit(
    shell: Shell,
    /,
    files: tuple[str, ...],
    reading: dict[str, Any],
    settings: dict[str, Any],
    plan: run.Plan,
    **how: Any,
) -> None:
    """Queue a job for each row of each FILE (- is standard input), or each file in a folder.

    If a row is bad, nothing is queued. Submitting again is safe: only new rows are added. A
    row's own settings beat these flags.
    """
    if plan.output:
        _keep_apart(plan.output, files)
    console = shell.console
    progress = RowProgress(console, "Submitting")
    how |= {"progress": progress, "track": bool(plan.output)}
    how |= {name: plan.options.get(name) for name in ("max_cost", "max_total_tokens")}
    report = shell.queue.submit(files or None, **how, **reading, **settings)
    console.live([])
    for warning in report.warnings:
        console.warn(warning)
    if report.invalid:
        console.alert("rows skipped", _skipped(report), invalid=report.invalid)
    lines = _counts(report, dry_run=how["dry_run"])
    if how["dry_run"]:
        lines += _estimate(report)
    elif not plan.runs:
        fresh = report.added or report.overwritten or report.restored
        look = advice.Step("See where they stand:", shell.command("status", report.batches))
        lines += advice.lines([advice.to_run(shell, report.batches) if fresh else look])
    fields = {key: value for key, value in vars(report).items() if key not in _NOT_LOGGED}
    console.note("dry run" if how["dry_run"] else "submitted", lines, **fields)
    if report.first_request:
        console.json(report.first_request)
    if plan.runs and not how["dry_run"]:
        run.work(shell, report.batches, plan, report.job_ids if plan.output else None)


def _keep_apart(output: str, files: Sequence[str]) -> None:
    written = Path(os.path.realpath(os.path.expanduser(output)))
    for name in files:
        read = Path(os.path.realpath(os.path.expanduser(name)))
        if written == read:
            raise click.UsageError(f"-o would overwrite the input {output}: choose another name.")
        within = written.relative_to(read).parts if written.is_relative_to(read) else ()
        if within and not any(part.startswith(".") for part in within):  # those are never read
            raise click.UsageError(
                f"-o {output} is inside {name}, so the next submit would ask about the answers: "
                "choose a place outside it."
            )


def _skipped(report: SubmitReport) -> list[Line]:
    more = report.invalid - len(report.problems)
    listed = [*report.problems, *([f"... and {more:,} more"] if more else [])]
    return [Span(f"Skipped {count(report.invalid, 'bad row')}:", "doubt"), *layout.indented(listed)]


def _counts(report: SubmitReport, *, dry_run: bool) -> list[Line]:
    head = f"{'Would add' if dry_run else 'Added'} {count(report.added, 'job')}"
    where = "batch" if len(report.batches) == 1 else "batches"
    counts = f"; {report.known:,} known, {report.changed:,} changed"
    counts += f", {report.withdrawn:,} {'to withdraw' if dry_run else 'withdrawn'}" * bool(
        report.withdrawn
    )
    again = counts if report.known or report.changed or report.withdrawn else ""
    names = _listed([repr(name) for name in report.batches])
    lines: list[Line] = [[Span(head, "bold"), f" to {where} {names}{again}."]]
    if kept := report.changed - report.overwritten:
        be = "would be " * dry_run
        lines.append(
            f"Changed jobs: {report.overwritten:,} {be}updated, {kept:,} left as they were."
        )
    if report.restored:
        come = "would come" if dry_run else "came"
        lines.append(f"{count(report.restored, 'withdrawn job')} {come} back with the input.")
    elif report.known and not (report.added or report.changed or report.withdrawn):
        lines.append("Known jobs are not asked again; a new --batch runs them afresh.")
    if report.metadata_keys:
        lines.append(f"Kept beside the results as metadata: {_listed(report.metadata_keys)}.")
    return [*lines, *report.notes]


def _estimate(report: SubmitReport) -> list[Line]:
    most, cost = report.max_output_tokens, layout.money(report.max_cost_usd)
    missing = (
        "an output limit (--max-tokens)" if most is None else "a price ([prices] in the config)"
    )
    tokens = report.estimated_input_tokens
    rows = [
        ["input", "unknown" if tokens is None else f"about {count(tokens, 'token')}"],
        ["output", "no limit" if most is None else f"at most {count(most, 'token')}"],
        ["cost", f"at most {cost}" if cost else f"unknown without {missing}"],
    ]
    for via, usd in (report.max_cost_usd_by_via or {}).items():
        if usd != report.max_cost_usd:
            rows.append([f"--via {via}", f"at most {layout.money(usd)}"])
    first = " The first request:" if report.first_request else ""
    return [*layout.indented(layout.table(rows)), f"Nothing was queued.{first}"]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _KEYS_LISTED
    return ", ".join(names[:_KEYS_LISTED]) + (f" and {more:,} more" if more > 0 else "")
