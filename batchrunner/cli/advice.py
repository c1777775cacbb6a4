"""What to type next, drawn from how jobs ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from batchrunner.cli.layout import Line, Span, count
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import BatchReport, RunReport, Wait


class Step(NamedTuple):
    why: str
    command: str = ""


def lines(steps: Sequence[Step]) -> list[Line]:
    said: list[Line] = [""] if steps else []
    for why, command in steps:
        said += [why, Span(f"  {command}", "command")] if command else [why]
    return said


def to_run(shell: Shell, batches: Sequence[str]) -> Step:
    return Step("Run what is queued:", shell.command("run", batches))


def to_export(shell: Shell, batches: Sequence[str]) -> Step:
    stem = re.sub(r"[^\w-]+", "-", batches[0]).strip("-")[:50] if len(batches) == 1 else ""
    name = f"{stem}-results.csv".lstrip("-")
    return Step("Save the results:", shell.command("export", batches, "-o", name))


def on_wait(shell: Shell, wait: Wait, batch: str) -> Iterator[Step]:
    yield Step(wait.cause)
    for one in wait.advice:
        yield Step(one.cause, shell.spell(one.command, [batch]) if one.command else "")


def on_endings(
    shell: Shell,
    report: BatchReport | RunReport,
    batches: Sequence[str],
    *,
    left: int,
    cut_at: int | None = None,
) -> Iterator[Step]:
    from batchrunner.api.terms import CUT, MAY_PASS_UNCHANGED, REASONS

    if _is_paused(shell, report, batches):  # the pause has named the one way out
        return
    run = [] if left else ["--run"]  # or finishing one answer would set off all that is queued
    failed = report.reasons.get("failed", {})
    if cut := sum(failed.get(reason, 0) for reason in CUT):
        limit = count(cut_at, "token") if cut_at and cut == failed["output_limit"] else "the limit"
        yield Step(
            f"{count(cut, 'answer was', 'answers were')} cut at {limit}. Finish {_them(cut)}:",
            shell.command("retry", batches, "--on-length", "continue", *run),
        )
    if failed.get("continuation_limit"):
        yield Step(
            "Some were continued or expanded already. If that falls short again, raise the limit:",
            shell.command("retry", batches, "--max-tokens", "N", *run),
        )
    if passing := {reason: n for reason, n in failed.items() if reason in MAY_PASS_UNCHANGED}:
        jobs = count(sum(passing.values()), "job")
        yield Step(
            f"{jobs} failed for a reason that may pass ({', '.join(passing)}). Try again:",
            shell.command("retry", batches, *run),
        )
    for reason, number in failed.items():
        if reason not in CUT | MAY_PASS_UNCHANGED | {"discarded"}:
            yield from _by_example(shell, batches, reason, number)
    if missed := failed.get("check_failed"):
        yield Step(
            f"If the check is at fault, mend it and judge {_them(missed)} again for nothing:",
            shell.command("recheck", batches),
        )
        yield Step(
            "If the model is, show it the check's message and ask again:",
            shell.command("retry", batches, "--set", "on_check_failed=reask", *run),
        )
    if waiting := report.statuses.get("review"):
        yield Step(
            f"{count(waiting, 'answer needs', 'answers need')} a person's review:",
            shell.command("review list", batches),
        )
    doubted = report.reasons.get("review", {})
    if refusals := doubted.get("looks_refused"):
        yield Step(
            f"{count(refusals, 'of those reads', 'of those read')} like a refusal, which is never "
            "sent again. Mark one as that, or else approve it:",
            shell.command("review refuse", batches, id="ID"),
        )
    retried = {name for name, rule in REASONS.items() if rule.retry == "doubt"}
    if doubt := next((name for name in doubted if name in retried), None):
        yield Step(
            f"Or ask another model for the {doubted[doubt]:,} with {doubt}:",
            shell.command("retry", batches, "--reason", doubt, "--model", "NAME", *run),
        )
    if report.doubts:
        doubts = ", ".join(f"{number:,} {doubt}" for doubt, number in report.doubts.items())
        yield Step(f"Some answers succeeded with a doubt ({doubts}): see their `doubts` column.")


def _is_paused(shell: Shell, report: BatchReport | RunReport, batches: Sequence[str]) -> bool:
    held = shell.queue.status(batches or None).batches if report.holds else []
    return any(wait.kind == "paused" for batch in held for wait in batch.waits)


def _by_example(shell: Shell, batches: Sequence[str], reason: str, number: int) -> Iterator[Step]:
    """These reasons have no one fix: it lies in what the server or the check said."""
    if job := next(shell.queue.results(batches or None, status="failed", reason=reason), None):
        yield Step(
            f"{count(number, 'job')} failed as {reason}. See {'why' if number == 1 else 'one'}:",
            shell.command_on(job, "show"),
        )


def _them(number: int) -> str:
    return "it" if number == 1 else "them"
