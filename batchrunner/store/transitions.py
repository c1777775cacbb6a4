"""Deleting jobs and batches."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import history, ledger, prefixes, schema
from batchrunner.store.schema import batches, calls, endings, jobs, queue


def ended_before(connection: Connection, job_ids: Sequence[int], cutoff: datetime) -> Sequence[int]:
    """Those that wait for nobody, and whose end and latest submit were both before `cutoff`."""
    old = (
        sa.select(endings.c.job_id)
        .join_from(endings, jobs, jobs.c.id == endings.c.job_id)
        .join(batches, batches.c.id == jobs.c.batch_id)
        .where(endings.c.job_id.in_(job_ids), endings.c.status != "review")
        .where(endings.c.finished_at < cutoff, _before(jobs.c.seen_at, cutoff))
        .where(_before(batches.c.seen_at, cutoff) | (endings.c.reason == "withdrawn"))
    )
    return connection.scalars(old.with_for_update(of=endings)).all()


def _before(time: sa.Column[datetime], cutoff: datetime) -> sa.ColumnElement[bool]:
    return time.is_(None) | (time < cutoff)


def delete(connection: Connection, job_ids: Sequence[int]) -> int:
    history.lock_rows(connection, job_ids)  # or an ending that is being made anew would stay
    # The queue first: that ends any worker's claim.
    for table in (queue, endings, calls, schema.events, schema.candidates):
        connection.execute(table.delete().where(table.c.job_id.in_(job_ids)))
    return connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids))).rowcount


def delete_batch_if_empty(connection: Connection, batch_id: int) -> None:
    connection.execute(sa.select(batches.c.id).filter_by(id=batch_id).with_for_update())
    prefixes.prune(connection, batch_id)
    if connection.scalar(sa.select(jobs.c.id).filter_by(batch_id=batch_id).limit(1)) is None:
        for table in (schema.lanes, schema.holds, schema.escalations):
            connection.execute(table.delete().where(table.c.batch_id == batch_id))
        name = sa.select(batches.c.name).filter_by(id=batch_id).scalar_subquery()
        connection.execute(schema.budgets.delete().where(schema.budgets.c.batch == name))
        connection.execute(batches.delete().where(batches.c.id == batch_id))
        ledger.forget_deleted(connection)
