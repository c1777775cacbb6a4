"""A person's verdicts on answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from sqlalchemy.engine import Connection

from batchrunner.answer.chain import replay
from batchrunner.answer.reasons import CORRECTED, REASONS, detail
from batchrunner.answer.verdicts import DECIDED, Kind, Row, Verdict, obstacle, stamp, text_of
from batchrunner.api.scope import Scope
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Reason
from batchrunner.core.text import storable
from batchrunner.store import reads, reuse_verdicts, verdicts

__all__ = ["Kind", "Verdict", "apply", "corrected_from", "decide", "obstacle", "stamp"]


def decide(scope: Scope, verdict: Verdict) -> int:
    """Pass one verdict on the jobs in scope that can take it. Return how many did.

    A failed job is approved, and a correction undone, only where an id names that job alone.
    """
    if verdict.text is not None and not verdict.text.strip():
        raise UsageError("The corrected text is empty: discard the answer instead.")
    named = _named(scope)
    pages = scope.pages(reasons=DECIDED) if verdict.kind == "undo" else scope.pages(["review"])
    others = ([job_id for job_id in page if job_id not in named] for _, page in pages)
    chosen: Iterator[list[int]] = (
        page for some in ([list(named)], others) for page in some if page
    )
    if verdict.text is not None:
        first = list(islice(chosen, 2))
        if sum(map(len, first)) > 1:
            raise UsageError("A corrected text is for one job: name its id, and its --variant.")
        chosen = iter(first)
    count = 0
    for page in chosen:
        with scope.database.write() as connection:
            if verdict.kind == "undo":
                page = _undoable(connection, page, named)
            count += len(apply(connection, dict.fromkeys(page, verdict)))
    return count


def apply(connection: Connection, wanted: Mapping[int, Verdict]) -> list[int]:
    """In the caller's transaction, pass each verdict that its job can take. Return those jobs."""
    alike: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for row in verdicts.lock(connection, list(wanted)):
        verdict = wanted[row["job_id"]]
        if not obstacle(row, verdict):
            text = None if verdict.text in (None, text_of(row)) else storable(verdict.text or "")
            alike[verdict.kind, text].append(row["job_id"])
    for (kind, text), job_ids in alike.items():
        if kind == "approve":
            verdicts.approve(connection, job_ids, CORRECTED if text else detail("approved"), text)
        elif kind == "discard":
            verdicts.discard(connection, job_ids, detail("discarded"))
        else:
            verdicts.undo(connection, job_ids)
    passed = [job_id for job_ids in alike.values() for job_id in job_ids]
    reuse_verdicts.keep(connection, passed)
    return passed


def corrected_from(connection: Connection, result: Row) -> str | None:
    """The model's own text, if a person's has taken its place."""
    if result["reason"] != "approved":
        return None
    kept, text = verdicts.corrected_from(connection, result["job_id"])
    if kept:
        return text
    job, calls, _ = reads.history(connection, result["job_id"])
    own = replay(job, calls).settle().answer
    return None if own == result["output"] or calls[-1].reply.tool_calls else own


def _named(scope: Scope) -> set[int]:
    found = (
        [job_id for _, page in replace(scope, ids=[custom_id]).pages() for job_id in page]
        for custom_id in scope.ids
    )
    return {job_ids[0] for job_ids in found if len(job_ids) == 1}


def _undoable(connection: Connection, job_ids: list[int], named: set[int]) -> list[int]:
    rows = [row for row in verdicts.lock(connection, job_ids) if row["reason"] in DECIDED]
    for row in rows:
        if row["prior_status"] is None:  # a verdict that was reused, or is from format 0001
            row["corrected_from"] = text = corrected_from(connection, row)
            reason = _reason_before(connection, row["job_id"])
            before = REASONS[reason].status, reason, detail(reason)
            verdicts.keep_prior(connection, row["job_id"], before, text)
    return [r["job_id"] for r in rows if r["corrected_from"] is None or r["job_id"] in named]


def _reason_before(connection: Connection, job_id: int) -> Reason:
    job, calls, _ = reads.history(connection, job_id)
    if (kept := calls[-1].verdict) and kept.reason:
        return kept.reason
    doubts = verdicts.doubts(connection, job_id)  # in format 0001, all came from review
    return next((one for one in doubts if one in job.policy.review_on), doubts[0])
