"""`review`: a person's verdicts on doubtful answers, one by one or from a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from batchrunner import UsageError
from batchrunner.cli import advice, flags, values
from batchrunner.cli.command import Command, Group, given
from batchrunner.cli.layout import Line, Span, count, joined
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import Result
    from batchrunner.api.review import Kind

_TAIL = 200
_DONE = {
    "approve": ("approved", "Approved", "answer"),
    "discard": ("discarded", "Discarded", "answer"),
    "refuse": ("marked", "Marked as refused", "answer"),
    "undo": ("undone", "Undid", "verdict"),
}


@click.group(
    cls=Group,
    short_help="Approve, correct or discard doubtful answers.",
    examples="""
        batchrunner review list
        batchrunner review approve a1 a2
        batchrunner review import doubts.xlsx
    """,
)
def review() -> None:
    """Judge the answers that may not be whole. Until then they have no `output`."""


def _chosen(ids: tuple[str, ...] = (), all: bool = False, **scope: str) -> dict[str, Any]:
    if bool(ids) == all:
        raise click.UsageError("Name the jobs by their ids, or give --all, but not both.")
    return {"id": ids or None, **scope}


_jobs = flags.gathered(
    "jobs",
    _chosen,
    click.Argument(["ids"], nargs=-1, metavar="[ID]...", type=values.NAME),
    click.Option(["--all"], is_flag=True, help="Every job that applies, or those in --batch."),
    flags.batch_option("Only in this batch."),
    click.Option(["--variant"], help="Only this variant of a job."),
)


@review.command("list", examples="batchrunner review list reviews")
@flags.batches
@click.pass_obj
def list_(shell: Shell, batches: list[str]) -> None:
    """List the answers in review, each with its doubt and the ends of its prompt and text."""
    results = shell.queue.results(batches or None, status="review")
    if (first := next(results, None)) is None:
        shell.console.note("review", ["No answer is in review."])
        return
    shell.console.data(_listing(shell, chain([first], results)))
    steps = [
        advice.Step("Read one in full:", shell.command_on(first, "show")),
        advice.Step("Then approve it:", shell.command_on(first, "review approve")),
        advice.Step("Or discard it:", shell.command_on(first, "review discard")),
        advice.Step("If it is a refusal:", shell.command_on(first, "review refuse")),
    ]
    shell.console.note("review", advice.lines(steps))


@review.command(
    examples="""
        batchrunner review approve a1 --text 'The answer, corrected.'
        batchrunner review approve --all --batch reviews
    """
)
@_jobs
@click.option("--text", help="The corrected answer, for one job.")
@click.option("--text-file", type=values.TEXT_FILE, help="The same, from a file.")
@click.option("--turn", type=int, metavar="N", help="Of a conversation, only this turn's answer.")
@click.option(
    "--later",
    type=values.choice("ask keep"),
    help="After a corrected turn: ask the later ones again (the default), or keep them.",
)
@click.option("--overrule", is_flag=True, help="Approve it even if it fails a check.")
@click.pass_obj
def approve(
    shell: Shell, /, jobs: dict[str, Any], text: str | None, text_file: str | None, **how: Any
) -> None:
    """Accept answers as whole, as they are or corrected.

    By its id, a job that failed a check can be approved too, and with --text any failed job but
    a discarded one. --all takes only the answers in review. A correction must pass the checks.
    """
    text = flags.either("--text", text, text_file)
    _tell(shell, jobs, "approve", shell.queue.approve(**jobs, text=text, **given(how)), text)


@review.command(examples="batchrunner review discard a1 a2")
@_jobs
@click.pass_obj
def discard(shell: Shell, jobs: dict[str, Any]) -> None:
    """Fail answers. `retry --reason discarded` asks again."""
    _tell(shell, jobs, "discard", shell.queue.discard(**jobs))


@review.command(examples="batchrunner review refuse a1 a2")
@_jobs
@click.pass_obj
def refuse(shell: Shell, jobs: dict[str, Any]) -> None:
    """Mark answers as refusals, which are never sent again."""
    _tell(shell, jobs, "refuse", shell.queue.refuse(**jobs))


@review.command(examples="batchrunner review undo a1")
@_jobs
@click.pass_obj
def undo(shell: Shell, jobs: dict[str, Any]) -> None:
    """Take verdicts back, leaving each job as it was before. --all leaves corrections alone."""
    _tell(shell, jobs, "undo", shell.queue.undo(**jobs))


def _listing(shell: Shell, results: Iterable[Result]) -> Iterator[Line]:
    for result in results:
        name: list[Line] = [
            Span(result["custom_id"], "bold"),
            result["variant"],
            f"in {result['batch']}",
        ]
        yield joined([joined(name, " "), Span(", ".join(result["doubts"]), "doubt")], ": ")
        job = shell.queue.job(result["custom_id"], batch=result["batch"], variant=result["variant"])
        turn = job.turns[job.turn - 1]
        yield Span(f"  {job.cause}", "dim")
        yield f"  prompt: {_tail(turn.said)}"
        yield f"  answer: {_tail(turn.answer)}"


def _tail(text: str) -> str:
    return ("..." if len(text) > _TAIL else "") + " ".join(text[-_TAIL:].split())


def _tell(
    shell: Shell, jobs: dict[str, Any], kind: Kind, number: int, text: str | None = None
) -> None:
    event, done, what = _DONE[kind]
    if jobs["id"] and not number:
        raise UsageError(f"Nothing was {event}. {_why_not(shell, jobs, kind, text)}")
    shell.console.note(event, [f"{done} {count(number, what)}."], jobs=number)
    if jobs["id"] and number < len(set(jobs["id"])):
        shell.console.warn(f"Some of these jobs could not be {event}, and are as they were.")


def _why_not(shell: Shell, jobs: dict[str, Any], kind: Kind, text: str | None) -> str:
    from batchrunner.api.review import Verdict, obstacle

    first, *_ = jobs["id"]
    try:
        result = shell.queue.job(**jobs | {"id": first}).result
    except UsageError as several_variants:
        return str(several_variants)
    return f"Job {first!r}: {obstacle(result, Verdict(kind, text)) or 'it changed just now'}."


@click.command(
    "import",
    cls=Command,
    short_help="Read verdicts and corrections from a spreadsheet.",
    examples="""
        batchrunner export reviews --status review --expand-json -o doubts.xlsx
        batchrunner review import doubts.xlsx
    """,
)
@click.argument("file", type=values.PATH)
@click.option("--encoding", help="That of a CSV file, if it is not UTF-8.")
@click.option("--overrule", is_flag=True, help="Approve even answers that fail a check.")
@click.pass_obj
def import_(shell: Shell, file: str, encoding: str | None, overrule: bool) -> None:
    """Read back an export of the answers in review, as CSV or xlsx.

    Write approve, discard or refuse under review_verdict. To correct an answer, edit
    partial_output or its fields and approve it, or write it under output. One bad row imports
    nothing.
    """
    report = shell.queue.import_verdicts(file, encoding=encoding, overrule=overrule)
    lines = [
        f"Approved {count(report.approved, 'answer')}, corrected {report.corrected:,} and "
        f"discarded {report.discarded:,}."
    ]
    lines += [f"Marked as refused: {report.refused:,}."] if report.refused else []
    others = {"no verdict": report.blank, "a verdict that was already stored": report.already}
    lines += [f"Rows with {what}: {number:,}." for what, number in others.items() if number]
    shell.console.note("imported", lines, **vars(report))
    if report.overtaken:
        shell.console.warn(
            f"Jobs that changed meanwhile are left so: {report.overtaken:,}. "
            "Import the file again to see which."
        )
