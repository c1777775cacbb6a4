"""Retry, review, cancel and delete, a page of jobs to each transaction."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from batchrunner.api.drafting import Drafter
from batchrunner.api.reports import Left, RetryReport
from batchrunner.core import retry
from batchrunner.core.call import Call
from batchrunner.core.decide import given_up
from batchrunner.core.details import detail
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Lane, Status
from batchrunner.core.steps import Ending
from batchrunner.core.text import storable
from batchrunner.store import reads, totals, transitions
from batchrunner.store.database import Database
from batchrunner.store.reads import Selection


@dataclass(frozen=True)
class Scope:
    """The jobs that a command names: by batch, by id, or all."""

    database: Database
    batches: Sequence[reads.Batch]
    ids: Sequence[str] = ()
    variant: str | None = None

    def pages(
        self, statuses: Sequence[str] = (), reasons: Sequence[str] = ()
    ) -> Iterator[tuple[int, list[int]]]:
        which = Selection(statuses, reasons, self.ids, self.variant)
        for batch in self.batches:
            for page in reads.pages_of_ids(self.database, batch.id, which):
                yield batch.id, page

    def check_ids(self) -> None:
        """An id must name jobs in exactly one batch."""
        for custom_id in self.ids:
            which = Selection(ids=[custom_id], variant=self.variant)
            names = [
                b.name for b in self.batches if any(reads.pages_of_ids(self.database, b.id, which))
            ]
            if not names:
                job = repr(custom_id) + (
                    f" with the variant {self.variant!r}" if self.variant else ""
                )
                raise UsageError(f"There is no job {job}: `batchrunner export` lists them all.")
            if len(names) > 1:
                raise UsageError(
                    f"Several batches have a job {custom_id!r} ({', '.join(names[-5:])}): "
                    "name one with --batch."
                )


def retry_jobs(scope: Scope, reasons: Collection[str], drafter: Drafter) -> RetryReport:
    def revise(job: Job, lane: Lane, reason: str) -> tuple[Job, Lane, bool]:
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


def approve(scope: Scope, text: str | None) -> int:
    if text is not None:
        if not text.strip():
            raise UsageError("The corrected text is empty: discard the answer instead.")
        if sum(len(page) for _, page in scope.pages(["review"])) > 1:
            raise UsageError("A corrected text is for one job: name its id, and its --variant.")
    count = 0
    for _, page in scope.pages(["review"]):
        with scope.database.write() as connection:
            count += transitions.approve(
                connection, page, detail("approved"), text and storable(text)
            )
    return count


def discard(scope: Scope) -> int:
    count = 0
    for _, page in scope.pages(["review"]):
        with scope.database.write() as connection:
            count += transitions.discard(connection, page, detail("discarded"))
    return count


def cancel(scope: Scope) -> int:
    def ending_for(calls: list[Call]) -> Ending:
        return given_up(Job({}), calls, "cancelled", "cancelled")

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
        Left(reason=reason, count=count, why=retry.why_left(cast(Status, status), reason))
        for (status, reason), count in counts.most_common()
        if reason and reason not in taken and (status != "succeeded" or scope.ids)
    ]
