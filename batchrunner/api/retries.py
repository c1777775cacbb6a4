"""`retry`: a new attempt for failed jobs, and an end to the holds that it may have mended."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import msgspec

from batchrunner.answer import retry
from batchrunner.answer.reasons import CUT
from batchrunner.api.reports import Left, RetryReport
from batchrunner.api.scope import Scope
from batchrunner.api.status import standing_holds
from batchrunner.core.hold import Hold
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.core.settings import Settings
from batchrunner.intake.drafting import Drafter
from batchrunner.store import holds, reads, retries, starts, totals
from batchrunner.store.retries import NextAttempt, Which

_ELSEWHERE = "model", "endpoint", "via"
# The pauses that a setting could mend, where it leaves the request as it is. Any other could
# mend them all.
_ONLY_MENDS: dict[str, Collection[str]] = {
    **dict.fromkeys(["on_length", "max_continuations", "max_expansions"], CUT),
    **dict.fromkeys(["checks", "on_check_failed", "max_reasks"], ("check_failed",)),
    **dict.fromkeys(["priority", "reuse", "review_on", "confidence", "on_busy"], ()),
    "max_retries": ("dropped",),
    "max_turns": ("turn_limit",),
}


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
        standing = standing_holds(connection, [batch.name for batch in scope.batches])
    # Only these are lifted, at the end: a hold that begins meanwhile has had nothing mended.
    held = {
        h: ids for h, ids in standing.items() if scope.batches and _lifts(h, scope, named, given)
    }
    # Queued jobs first, or those that this retry queues would be taken a second time.
    rounds = [*_mended(scope, held, named, given), (scope, Which(taken))]
    # First without writing, so that a setting which one job cannot take changes no job.
    for _, page, which in _pages(rounds):
        with database.read() as connection:
            retries.revised(connection, page, which, revise)

    queued = inheriting = starting_again = 0
    names: dict[str, None] = {}
    by_batch: Counter[int] = Counter()
    for batch_id, page, which in _pages(rounds):
        with database.write() as connection:
            attempts = retries.revised(connection, page, which, revise)
            retries.start(connection, batch_id, attempts)
            going_on = [
                i for i, one in attempts.items() if one.keeps != "nothing" and not one.starts_again
            ]
            inheriting += len(retries.with_pieces(connection, going_on)) if which.reasons else 0
        queued += len(attempts)
        by_batch[batch_id] += len(attempts)
        names |= {attempt.lane.batch: None for attempt in attempts.values()}
        starting_again += sum(one.starts_again for one in attempts.values())
    for batch_id, count in by_batch.items():
        starts.gather(database, batch_id, count)
    return RetryReport(
        batches=list(names),
        queued=queued,
        inheriting=inheriting,
        starting_again=starting_again,
        left=_left(scope, taken),
        resumed=_resume(scope, held),
    )


def _lifts(hold: Hold, scope: Scope, named: Sequence[str], given: Settings) -> bool:
    """Trying a block again is free. A pause is lifted only by what could mend it, or if asked."""
    if hold.kind != "paused":
        sent_elsewhere = hold.kind == "blocked" and not given.keys().isdisjoint(_ELSEWHERE)
        return hold.lifted_by == "retry" or sent_elsewhere
    if scope.ids or named:
        return not scope.ids and hold.reason in named
    return not given or any(hold.reason in _ONLY_MENDS.get(key, [hold.reason]) for key in given)


def _mended(
    scope: Scope, held: Mapping[Hold, list[int]], named: Sequence[str], given: Settings
) -> Iterator[tuple[Scope, Which]]:
    """Settings also reach what a hold has kept in the queue, so that one command mends a batch."""
    sent_elsewhere = not named and not given.keys().isdisjoint(_ELSEWHERE)
    queued: dict[str, set[int]] = defaultdict(set)
    for hold, lane_ids in () if scope.ids or not given else held.items():
        is_block = hold.kind == "blocked" and not hold.scope.server
        if hold.kind == "paused" or (is_block and sent_elsewhere):
            queued[hold.scope.batch].update(lane_ids)
    for batch in (batch for batch in scope.batches if batch.name in queued):
        its_batch = replace(scope, batches=[batch])
        yield its_batch, Which((), queued[batch.name])
        for hold, lane_ids in () if named else held.items():
            if hold.reason and hold.scope.batch == batch.name:
                yield its_batch, Which([hold.reason], lane_ids)


def _pages(rounds: Sequence[tuple[Scope, Which]]) -> Iterator[tuple[int, Sequence[int], Which]]:
    for scope, which in rounds:
        for batch_id, page in scope.pages([] if which.reasons else ["queued"], list(which.reasons)):
            for few in reads.pages_by_size(scope.database, page):
                yield batch_id, few, which


def _resume(scope: Scope, held: Collection[Hold]) -> list[str]:
    resumed, lifted = [], {(hold.scope, hold.kind) for hold in held}
    for batch in scope.batches:
        pages = replace(scope, batches=[batch]).pages() if scope.ids else None
        job_ids = None if pages is None else [job_id for _, page in pages for job_id in page]
        with scope.database.write() as connection:
            waited = retries.end_waits(connection, batch.id, job_ids)
            holds.lift(connection, batch.id, lambda hold: (hold.scope, hold.kind) in lifted)
        if waited or any(hold.scope.batch == batch.name for hold in held):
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
        if reason and reason not in taken
        if scope.ids or not (status == "succeeded" or reason == "withdrawn")
    ]
