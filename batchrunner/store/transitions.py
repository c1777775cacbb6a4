"""What people do to jobs: retry, cancel and delete. Each names its precondition."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.core.steps import Ending
from batchrunner.store import intake, lanes, schema, sql, writes
from batchrunner.store.call_rows import calls_that_count
from batchrunner.store.claims import job_from
from batchrunner.store.schema import batches, calls, endings, jobs, ledger, queue, whole_request

# From a job, its lane and why it ended: its next attempt, lane, and whether it inherits.
Revise = Callable[[Job, Lane, Reason], tuple[Job, Lane, bool]]


def revised(
    connection: Connection, job_ids: Sequence[int], reasons: Collection[str], revise: Revise
) -> list[tuple[int, Job, Lane, bool]]:
    """The next attempt of each of these jobs that ended for one of `reasons`."""
    query = (
        sa.select(
            *lanes.DESCRIPTION,
            jobs.c.id,
            whole_request,
            jobs.c.policy,
            jobs.c.attempt,
            endings.c.reason,
        )
        .join_from(jobs, endings, endings.c.job_id == jobs.c.id)
        .join(schema.lanes, schema.lanes.c.id == jobs.c.lane_id)
        .join(batches, batches.c.id == jobs.c.batch_id)
        .where(jobs.c.id.in_(job_ids), endings.c.reason.in_(reasons))
        .with_for_update(of=endings)
    )
    return [
        (
            row.id,
            *revise(
                job_from(row.request, row.policy, row.attempt),
                Lane(*row[: len(lanes.DESCRIPTION)]),
                row.reason,
            ),
        )
        for row in connection.execute(query)
    ]


def retry(
    connection: Connection, batch_id: int, next_attempts: Sequence[tuple[int, Job, Lane, bool]]
) -> None:
    """Queue what `revised` returned in this same transaction."""
    if not next_attempts:
        return
    used = dict.fromkeys(lane for _, _, lane, _ in next_attempts)
    lane_ids = {lane: lanes.lane_id(connection, batch_id, lane) for lane in used}
    attempts = [
        intake.Attempt(
            i, lane_ids[lane], sql.as_json(job.request), sql.as_json(job.policy), inherit
        )
        for i, job, lane, inherit in next_attempts
    ]
    connection.execute(endings.delete().where(endings.c.job_id.in_([a.job_id for a in attempts])))
    intake.restart(connection, attempts)


def cancel(
    connection: Connection,
    batch_id: int,
    job_ids: Sequence[int],
    ending_for: Callable[[list[Call]], Ending],
) -> int:
    pending = sa.select(queue.c.job_id).where(queue.c.job_id.in_(job_ids))
    locked = connection.scalars(pending.order_by(queue.c.job_id).with_for_update()).all()
    history = calls_that_count(connection, locked)
    writes.end(connection, [writes.ending_row(i, batch_id, ending_for(history[i])) for i in locked])
    return len(locked)


def ended_before(connection: Connection, job_ids: Sequence[int], cutoff: datetime) -> Sequence[int]:
    """Those of the jobs that ended before `cutoff` and wait for nobody."""
    old = sa.select(endings.c.job_id).where(
        endings.c.job_id.in_(job_ids), endings.c.finished_at < cutoff, endings.c.status != "review"
    )
    return connection.scalars(old.with_for_update()).all()


def delete(connection: Connection, job_ids: Sequence[int]) -> int:
    for table in (queue, endings, calls):  # the queue first: that ends any worker's claim
        connection.execute(table.delete().where(table.c.job_id.in_(job_ids)))
    return connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids))).rowcount


def delete_batch_if_empty(connection: Connection, batch_id: int) -> None:
    connection.execute(sa.select(batches.c.id).filter_by(id=batch_id).with_for_update())
    if connection.scalar(sa.select(jobs.c.id).filter_by(batch_id=batch_id).limit(1)) is None:
        for table in (ledger, schema.lanes, schema.prefixes):
            connection.execute(table.delete().where(table.c.batch_id == batch_id))
        connection.execute(batches.delete().where(batches.c.id == batch_id))
