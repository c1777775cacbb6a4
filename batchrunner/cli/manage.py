"""`cancel`, `delete` and `db`."""

import sys
from datetime import datetime

import click

from batchrunner import UsageError
from batchrunner.cli import advice, flags, values
from batchrunner.cli.command import Command, Group
from batchrunner.cli.layout import Line, count
from batchrunner.cli.shell import Shell

_WORTH_SHRINKING = 1_000_000  # bytes


@click.command(
    cls=Command,
    short_help="Cancel queued and running jobs.",
    examples="""
        batchrunner cancel reviews
        batchrunner cancel --id a1 --id a2
    """,
)
@flags.batches
@click.option("--id", type=values.NAME, multiple=True, help="Only this job. Repeatable.")
@flags.variant
@click.option("--all", is_flag=True, help="The jobs of every batch.")
@click.pass_obj
def cancel(
    shell: Shell, batches: list[str], id: tuple[str, ...], variant: str | None, all: bool
) -> None:
    """Cancel jobs that have not ended, and their calls in flight. Answers are kept."""
    if bool(batches or id) == all:
        raise click.UsageError("Name a batch or an --id, or give --all, but not both.")
    number = shell.queue.cancel(batches or None, id=id or None, variant=variant)
    lines: list[Line] = ["Nothing to cancel: these jobs have ended."]
    if number:
        which = [word for one in id for word in ("--id", one)]
        which += [] if variant is None else ["--variant", variant]
        undo = shell.command("retry", batches, *which, "--reason", "cancelled")
        lines = [f"Cancelled {count(number, 'job')}.", *advice.lines([advice.Step("Undo:", undo)])]
    shell.console.note("cancelled", lines, jobs=number)


@click.command(
    cls=Command,
    short_help="Delete a batch, or old jobs, for good.",
    examples="""
        batchrunner delete reviews
        batchrunner delete --older-than 30d --yes
    """,
)
@flags.batches
@click.option("--older-than", type=values.AGE, help="Only jobs that ended this long ago: 12h, 30d.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.pass_obj
def delete(shell: Shell, batches: list[str], older_than: datetime | None, yes: bool) -> None:
    """Delete jobs with their answers and calls. It asks first, and cannot be undone."""
    number = 0
    if yes or _confirmed(shell, batches, older_than):
        number = shell.queue.delete(batches or None, before=older_than)
    lines: list[Line] = [f"Deleted {count(number, 'job')}."]
    if (unused := shell.queue.shrink(dry_run=True)) >= _WORTH_SHRINKING:
        why = f"To give back {_megabytes(unused)} of disk:"
        lines += advice.lines([advice.Step(why, shell.command("db shrink"))])
    shell.console.note("deleted", lines, jobs=number)


def _confirmed(shell: Shell, batches: list[str], before: datetime | None) -> bool:
    """False if there is nothing to delete. Any answer but yes ends the command."""
    if number := shell.queue.delete(batches or None, before=before, dry_run=True):
        where = ", ".join(map(repr, batches)) or "all batches"
        doomed = f"{count(number, 'job')} from {where}, answers included"
        if not (sys.stdin and sys.stdin.isatty()):
            raise UsageError(f"This would delete {doomed}. With no terminal to ask, give --yes.")
        if not click.confirm(f"Delete {doomed}?", err=True):
            shell.console.note("deleted", ["Nothing was deleted."], jobs=0)
            raise click.exceptions.Exit(1)
    return bool(number)


@click.group(cls=Group, short_help="Look after the database.", examples="batchrunner db upgrade")
def db() -> None:
    """Look after the database."""


@db.command(examples="batchrunner db upgrade --db postgresql://db.example.com/jobs")
@click.pass_obj
def upgrade(shell: Shell) -> None:
    """Create the tables, or bring them up to date."""
    shell.queue.upgrade()
    shell.console.note("upgraded", [f"The database {shell.queue} is up to date."])


@db.command(examples="batchrunner db shrink")
@click.pass_obj
def shrink(shell: Shell) -> None:
    """Give back the disk that deleted jobs took.

    It writes the tables afresh, so it needs room for a copy of what is left, and no live worker.
    """
    saved = shell.queue.shrink()
    shell.console.note("shrunk", [f"Gave back {_megabytes(saved)} of disk."], bytes=saved)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
