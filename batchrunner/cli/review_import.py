"""`review import`: verdicts from a spreadsheet."""

import click

from batchrunner.cli import values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import count
from batchrunner.cli.shell import Shell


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
