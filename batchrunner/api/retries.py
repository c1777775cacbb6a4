"""`retry`: a new attempt for failed jobs, and an end to whatever holds their batches."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import cast

import msgspec

from batchrunner.answer import retry
from batchrunner.api.reports import Left, RetryReport
from batchrunner.api.scope import Scope
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.core.settings import Settings
from batchrunner.intake.drafting import Drafter
from batchrunner.store import lanes, reads, retries, totals
from batchrunner.store.lanes import OpenLane
from batchrunner.store.retries import NextAttempt, Which


def retry_jobs(
    scope: Scope, named: Sequence[str], given: Settings, drafter: Drafter
) -> RetryReport:
    """`named` are the reasons that were asked for, and `given` the settings in `drafter`."""

    def revise(job: Job, lane: Lane, reason: Reason | None) -> NextAttempt:
        new, new_lane = drafter.revise(job, lane)
        keeps = retry.keeps(reason, job, new, asked_again=retry.asks_again(given))
        inherits = keeps == "pieces"
        stays = "reuse" not in given and new_lane.endpoint == lane.endpoint
        if reason and stays and not inherits and retry.asks_afresh(job, new):
            new.policy = msgspec.structs.replace(new.policy, reuse=False)
        return NextAttempt(new, new_lane, keeps, inherits and retry.starts_again(reason, new))

    database, taken = scope.database, retry.reasons_taken(named, given, by_id=bool(scope.ids))
    with database.read() as connection:
        open_lanes = lanes.open_lanes(connection, [batch.name for batch in scope.batches])
    held = [where for where in open_lanes if where.hold and scope.batches]
    # Queued jobs first, or those that this retry queues would be taken a second time.
    rounds = [*_mended(scope, held, named, given), (scope, Which(taken))]
    # First without writing, so that a setting which one job cannot take changes no job.
    for _, page, which in _pages(rounds):
        with database.read() as connection:
            retries.revised(connection, page, which, revise)

    queued = inheriting = starting_again = 0
    names: dict[str, None] = {}
    for batch_id, page, which in _pages(rounds):
        with database.write() as connection:
            attempts = retries.revised(connection, page, which, revise)
            retries.start(connection, batch_id, attempts)
            going_on = [
                i for i, one in attempts.items() if one.keeps != "nothing" and not one.starts_again
            ]
            inheriting += len(retries.with_pieces(connection, going_on)) if which.reasons else 0
        queued += len(attempts)
        names |= {attempt.lane.batch: None for attempt in attempts.values()}
        starting_again += sum(one.starts_again for one in attempts.values())
    return RetryReport(
        batches=list(names),
        queued=queued,
        inheriting=inheriting,
        starting_again=starting_again,
        left=_left(scope, taken),
        resumed=_resume(scope, {where.batch_id for where in held}),
    )


def _mended(
    scope: Scope, held: Sequence[OpenLane], named: Sequence[str], given: Settings
) -> Iterator[tuple[Scope, Which]]:
    """Settings also reach what a hold has kept in the queue, so that one command mends a batch."""
    for where in () if scope.ids or not given else held:
        assert where.hold
        its_batch = replace(scope, batches=[b for b in scope.batches if b.id == where.batch_id])
        sent_elsewhere = not named and not given.keys().isdisjoint(("model", "endpoint", "via"))
        if where.hold.kind == "paused" or (where.hold.kind == "blocked" and sent_elsewhere):
            yield its_batch, Which((), [where.id])
        if where.hold.reason and not named:
            yield its_batch, Which([where.hold.reason], [where.id])


def _pages(rounds: Sequence[tuple[Scope, Which]]) -> Iterator[tuple[int, Sequence[int], Which]]:
    for scope, which in rounds:
        for batch_id, page in scope.pages([] if which.reasons else ["queued"], list(which.reasons)):
            for few in reads.pages_by_size(scope.database, page):
                yield batch_id, few, which


def _resume(scope: Scope, held: Collection[int]) -> list[str]:
    resumed = []
    for batch in scope.batches:
        pages = replace(scope, batches=[batch]).pages() if scope.ids else None
        job_ids = None if pages is None else [job_id for _, page in pages for job_id in page]
        with scope.database.write() as connection:
            waited = retries.end_waits(connection, batch.id, job_ids)
            lanes.lift_holds(connection, batch.id)
        if waited or batch.id in held:
            resumed.append(batch.name)
    return resumed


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
