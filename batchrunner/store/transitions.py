"""Cancelling and deleting jobs. Each names its precondition."""

from collections.abc import Callable, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.steps import Ending
from batchrunner.store import ledger, schema, writes
from batchrunner.store.call_rows import calls_that_count
from batchrunner.store.schema import batches, calls, endings, jobs, queue


def cancel(
    connection: Connection,
    batch_id: int,
    job_ids: Sequence[int],
    ending_for: Callable[[list[Call]], Ending],
) -> int:
    pending = sa.select(queue.c.job_id).where(queue.c.job_id.in_(job_ids))
    locked = connection.scalars(pending.order_by(queue.c.job_id).with_for_update()).all()
    ledger.write_off(connection, locked)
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
    ledger.write_off(connection, job_ids)
    for table in (queue, endings, calls):  # the queue first: that ends any worker's claim
        connection.execute(table.delete().where(table.c.job_id.in_(job_ids)))
    return connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids))).rowcount


def delete_batch_if_empty(connection: Connection, batch_id: int) -> None:
    connection.execute(sa.select(batches.c.id).filter_by(id=batch_id).with_for_update())
    if connection.scalar(sa.select(jobs.c.id).filter_by(batch_id=batch_id).limit(1)) is None:
        for table in (schema.lanes, schema.prefixes):
            connection.execute(table.delete().where(table.c.batch_id == batch_id))
        connection.execute(batches.delete().where(batches.c.id == batch_id))
        ledger.forget_deleted(connection)
