"""Starting the next attempt of jobs that have ended, or that wait in a held lane."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.answer.retry import repeats_a_refusal
from batchrunner.core.events import Keeps, Retry
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.store import events, history, lanes, prefixes, schema, sql
from batchrunner.store.claims import job_from
from batchrunner.store.schema import batches, calls, endings, jobs, queue, whole_request


class NextAttempt(NamedTuple):
    job: Job
    lane: Lane
    keeps: Keeps
    starts_again: bool = False  # it inherits the knowledge of a cut, but none of the text


class Attempt(NamedTuple):
    """The same, as it is stored."""

    job_id: int
    lane_id: int
    request: str
    policy: str
    keeps: Keeps = "nothing"


class Which(NamedTuple):
    """Among some jobs, those to take."""

    reasons: Collection[str]  # that ended for one of these; with none, that are queued
    lane_ids: Collection[int] | None = None


# From a job, its lane and why it ended, if it has.
Revise = Callable[[Job, Lane, Reason | None], NextAttempt]


def revised(
    connection: Connection, job_ids: Sequence[int], which: Which, revise: Revise
) -> dict[int, NextAttempt]:
    """Lock the jobs that are still as `which` says, and work out their next attempts."""
    state = endings if which.reasons else queue
    reason = endings.c.reason if which.reasons else sa.null()
    doubts = sa.cast(endings.c.doubts, sa.Text) if which.reasons else sa.null()
    query = (
        sa.select(jobs.c.id, reason, doubts, whole_request, jobs.c.policy, jobs.c.attempt)
        .add_columns(*lanes.DESCRIPTION)
        .join_from(jobs, state, state.c.job_id == jobs.c.id)
        .join(schema.lanes, schema.lanes.c.id == jobs.c.lane_id)
        .join(batches, batches.c.id == jobs.c.batch_id)
        .where(jobs.c.id.in_(job_ids))
        .where(reason.in_(which.reasons) if which.reasons else queue.c.worker_id.is_(None))
        .where(sa.true() if which.lane_ids is None else jobs.c.lane_id.in_(which.lane_ids))
        .with_for_update(of=state)
    )
    found = {}
    for job_id, why, listed, request, policy, attempt, *lane in connection.execute(query):
        one = revise(job_from(request, policy, attempt), Lane(*lane), why)
        if not repeats_a_refusal(why, msgspec.json.decode(listed or "[]"), one.keeps):
            found[job_id] = one
    return found


def start(connection: Connection, batch_id: int, next_attempts: dict[int, NextAttempt]) -> None:
    """Queue what `revised` returned in this same transaction."""
    if not next_attempts:
        return
    lane_ids = lanes.ids_of(connection, batch_id, (one.lane for one in next_attempts.values()))
    attempts = [
        Attempt(i, lane_ids[lane], sql.as_json(job.request), sql.as_json(job.policy), keeps)
        for i, (job, lane, keeps, _) in next_attempts.items()
    ]
    for table in (queue, endings):
        connection.execute(table.delete().where(table.c.job_id.in_(list(next_attempts))))
    restart(connection, attempts)


def restart(connection: Connection, attempts: Sequence[Attempt]) -> None:
    """Queue the next attempt of a batch's jobs, whose queue rows or endings are removed."""
    job_ids = [attempt.job_id for attempt in attempts]
    batch = connection.scalar(sa.select(jobs.c.batch_id).filter_by(id=job_ids[0]))
    requests = [attempt.request for attempt in attempts]
    splits = prefixes.share(connection, batch, requests, jobs.c.id.in_(job_ids))
    records = [
        attempt._asdict() | {"prefix_id": prefix_id, "request": rest}
        for attempt, (prefix_id, rest) in zip(attempts, splits, strict=True)
    ]
    connection.execute(_next_attempt(), records)
    events.append(connection, {attempt.job_id: [Retry(attempt.keeps)] for attempt in attempts})
    history.enqueue(connection, job_ids)


def with_pieces(connection: Connection, job_ids: Collection[int]) -> set[int]:
    """Those of the jobs whose current attempt has text or a round of tools to go on from."""
    found = (
        sa.select(jobs.c.id)
        .join_from(jobs, calls, calls.c.job_id == jobs.c.id)
        .where(jobs.c.id.in_(job_ids), calls.c.attempt >= jobs.c.inherits_from, ~calls.c.late)
        .where(calls.c.text.is_not(None) | (calls.c.outcome == "tool_use"))
    )
    return set(connection.scalars(found))


def end_waits(connection: Connection, batch_id: int, job_ids: Sequence[int] | None) -> int:
    """Let a batch's waiting jobs, or these of them, go at once. Return how many were waiting."""
    theirs = sa.select(schema.lanes.c.id).where(schema.lanes.c.batch_id == batch_id)
    waiting = queue.update().where(
        queue.c.lane_id.in_(theirs), queue.c.worker_id.is_(None), queue.c.not_before > sql.Clock()
    )
    if job_ids is not None:
        waiting = waiting.where(queue.c.job_id.in_(job_ids))
    return connection.execute(waiting.values(not_before=0.0)).rowcount


@cache
def _next_attempt() -> sa.Update:
    """Row by row: as one JSON value, a photo would be in memory several times more."""
    afresh = sa.bindparam("keeps", type_=sa.Text) == "nothing"
    first_that_counts = sa.case((afresh, jobs.c.attempt + 1), else_=jobs.c.inherits_from)
    chosen = jobs.update().where(jobs.c.id == sa.bindparam("job_id"))
    return chosen.values(attempt=jobs.c.attempt + 1, inherits_from=first_that_counts)
