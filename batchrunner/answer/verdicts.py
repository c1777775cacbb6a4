"""Which verdicts a person may pass on a job, and how to tell that it changed since they read it."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from batchrunner.core.events import Verdict as Verdict
from batchrunner.core.events import VerdictKind

Row = Mapping[str, Any]  # of `results`
Kind = VerdictKind

DECIDED = ("approved", "discarded", "marked_refused")


def stamp(result: Row) -> str:
    """Changes with the answer or the ending. A letter leads, or a spreadsheet may see a number."""
    parts = [result[name] for name in ("job_id", "call_count", "status", "reason")]
    parts += result.get("answers", [])[: -1 if result["output"] else None]  # to earlier turns
    return "r" + sha256(repr([*parts, text_of(result)]).encode()).hexdigest()[:11]


def text_of(result: Row) -> str:
    return result["output"] or result["partial_output"] or ""


def obstacle(result: Row, verdict: Verdict, *, has_verdict: bool = False) -> str | None:
    """Why the job cannot take this verdict, as a clause; None if it can.

    `has_verdict` says that one stands which the reason does not show, as on an earlier turn.
    """
    status, reason = result["status"], result["reason"]
    if verdict.seen is not None and verdict.seen != stamp(result):
        return f"it has changed since it was read, and is now {_standing(result)}"
    if verdict.kind == "undo":
        stands = reason in DECIDED or (
            has_verdict and status != "running" and reason != "withdrawn"
        )
        return None if stands else f"it is {_standing(result)}, with no verdict to undo"
    if reason in DECIDED:
        if verdict.seen and verdict.text is not None:  # the person has read that verdict too
            return None
        done = reason.replace("_", " ")
        return f"it was already {done}, which `batchrunner review undo` takes back"
    # A provider's refusal stands, but a conversation can go on from a person's answer.
    answerable = "turns" in result["request"] or "looks_refused" in result["doubts"]
    stopped = status == "failed" or (status == "refused" and answerable)
    if stopped and verdict.kind == "approve":
        if verdict.text is not None or (reason == "check_failed" and text_of(result)):
            return None
        return f"it failed as {reason}, so it has no whole answer: supply one with --text"
    if verdict.kind == "refuse" and reason == "check_failed":
        return None
    return None if status == "review" else f"it is {_standing(result)}, not in review"


def _standing(result: Row) -> str:
    status, reason = result["status"], result["reason"]
    return f"{status} ({reason})" if reason and reason != status else str(status)
