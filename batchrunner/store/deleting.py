"""Deleting jobs and batches, and giving back the disk that they took."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import history, ledger, prefixes, schema
from batchrunner.store.database import Database
from batchrunner.store.schema import batches, calls, endings, jobs, metadata, queue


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


def unused(database: Database) -> int:
    """The bytes that are known to be free inside the database. Postgres keeps no such count."""
    if database.postgres:
        return 0
    with database.read() as connection:
        return _pragma(connection, "freelist_count") * _pragma(connection, "page_size")


def shrink(database: Database) -> int:
    """Write the tables afresh, and return how many bytes that saved."""
    with database.alone() as connection:
        before = _size(database, connection)
        if database.postgres:
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(metadata.tables)}")
        else:
            connection.exec_driver_sql("VACUUM")
            # Until this, the new copy is in the write-ahead log, beside the old file.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        return max(0, before - _size(database, connection))


def _size(database: Database, connection: Connection) -> int:
    if path := database.path:
        return sum(
            f.stat().st_size for f in (path, path.with_name(f"{path.name}-wal")) if f.exists()
        )
    sizes = (sa.func.pg_total_relation_size(name) for name in metadata.tables)
    return sum(connection.execute(sa.select(*sizes)).one())


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
