"""Retry, cancel and delete, a page of jobs to each transaction."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import cast

from batchrunner.answer import retry
from batchrunner.answer.decide import given_up
from batchrunner.api.reports import Left, RetryReport
from batchrunner.api.scope import Scope
from batchrunner.core.call import Call
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.core.steps import Ending
from batchrunner.intake.drafting import Drafter
from batchrunner.store import reads, totals, transitions


def retry_jobs(scope: Scope, reasons: Collection[str], drafter: Drafter) -> RetryReport:
    def revise(job: Job, lane: Lane, reason: Reason) -> tuple[Job, Lane, bool]:
        new, new_lane = drafter.revise(job, lane)
        return new, new_lane, retry.inherits(reason, job, new)

    database, left = scope.database, _left(scope, reasons)
    # First without writing, so that a setting which one job cannot take changes no job.
    for _, page in scope.pages(reasons=list(reasons)):
        with database.read() as connection:
            transitions.revised(connection, page, reasons, revise)
    queued = inheriting = 0
    names: dict[str, None] = {}
    for batch_id, page in scope.pages(reasons=list(reasons)):
        with database.write() as connection:
            attempts = transitions.revised(connection, page, reasons, revise)
            transitions.retry(connection, batch_id, attempts)
        queued += len(attempts)
        names |= {lane.batch: None for _, _, lane, _ in attempts}
        inheriting += sum(inherits for *_, inherits in attempts)
    return RetryReport(batches=list(names), queued=queued, inheriting=inheriting, left=left)


def cancel(scope: Scope) -> int:
    def ending_for(calls: list[Call]) -> Ending:
        return given_up(Job({}), calls, "cancelled")

    count = 0
    for batch_id, page in scope.pages(["queued", "running"]):
        with scope.database.write() as connection:
            count += transitions.cancel(connection, batch_id, page, ending_for)
    return count


def delete(scope: Scope, before: datetime | None, *, dry_run: bool) -> int:
    count = 0
    transaction = scope.database.read if dry_run else scope.database.write
    for _, page in scope.pages():
        with transaction() as connection:
            doomed = transitions.ended_before(connection, page, before) if before else page
            count += len(doomed) if dry_run else transitions.delete(connection, doomed)
    for batch in () if dry_run else scope.batches:
        with transaction() as connection:
            transitions.delete_batch_if_empty(connection, batch.id)
    return count


def _left(scope: Scope, taken: Collection[str]) -> list[Left]:
    counts: Counter[tuple[str, str]] = Counter()
    if scope.ids or scope.variant is not None:
        for _, page in scope.pages():
            results = reads.results_of(scope.database, page)
            counts.update((r["status"], r["reason"]) for r in results if r["reason"])
    else:
        with scope.database.read() as connection:
            for batch in scope.batches:
                counts.update(totals.counts(connection, batch.id))
    return [
        Left(reason=reason, count=count, why=retry.why_left(cast(Reason, reason)))
        for (status, reason), count in counts.most_common()
        if reason and reason not in taken and (status != "succeeded" or scope.ids)
    ]
