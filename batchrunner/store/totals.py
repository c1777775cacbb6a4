"""Counts and sums for a batch, from indexes and the ledger alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.ledger import IS_OUT, SUMS, is_known_spent
from batchrunner.store.schema import calls, endings, lanes, ledger, queue

_LIMIT_SAMPLE = 1000
# The comparison says "not null" in a way that lets SQLite use the partial index.
STATES = {"queued": queue.c.worker_id.is_(None), "running": queue.c.worker_id > -(2**62)}


def pending(connection: Connection, batch_id: int) -> int:
    return sum(count for _, _, count in connection.execute(sa.union_all(*_pending(batch_id))))


def counts(connection: Connection, batch_id: int) -> dict[tuple[str, str], int]:
    """Jobs by status and reason, which is empty until they end. One statement, so they add up."""
    kinds = (endings.c.status, endings.c.reason)
    ended = sa.select(*kinds, sa.func.count()).filter_by(batch_id=batch_id).group_by(*kinds)
    rows: Iterable[Any] = connection.execute(sa.union_all(ended, *_pending(batch_id)))
    return {(status, reason): count for status, reason, count in rows if count}


def any_flawed(connection: Connection, batch_id: int) -> bool:
    flawed = endings.c.status.in_(["failed", "review"])
    query = sa.select(endings.c.job_id).where(endings.c.batch_id == batch_id, flawed)
    return connection.scalar(query.limit(1)) is not None


def doubts(connection: Connection, batch_id: int) -> Counter[str]:
    """The doubts on succeeded jobs."""
    listed = sa.cast(endings.c.doubts, sa.Text)
    query = (
        sa.select(listed, sa.func.count())
        .where(endings.c.batch_id == batch_id, endings.c.doubts.is_not(None))
        .where(endings.c.status + "" == "succeeded")  # + "": prefer the small index of doubts
        .where(endings.c.reason != "approved")
        .group_by(listed)
    )
    counts: Counter[str] = Counter()
    for names, count in connection.execute(query):
        counts.update(dict.fromkeys(msgspec.json.decode(names), count))
    return counts


def usage(connection: Connection, batch_id: int) -> Sequence[Mapping[Any, Any]]:
    """The ledger's sums, for each model, server, via and outcome."""
    outcome = sa.case((IS_OUT, sa.literal_column("'interrupted'")), else_=ledger.c.outcome)
    kinds = (ledger.c.model, ledger.c.server, ledger.c.via, outcome)
    query = sa.select(*kinds[:3], outcome.label("outcome"), *_sums())
    query = query.where(ledger.c.batch_id == batch_id, is_known_spent(connection))
    return connection.execute(query.group_by(*kinds).order_by(*kinds)).mappings().all()


def usage_since(connection: Connection, day: date) -> Mapping[Any, Any]:
    """The ledger's sums over every batch, deleted ones too."""
    query = sa.select(*_sums()).where(ledger.c.day >= day.isoformat(), ledger.c.via != "reused")
    return connection.execute(query.where(is_known_spent(connection))).mappings().one()


def usual_cut(connection: Connection, batch_id: int) -> int | None:
    """The limit at which the batch's cut answers were cut, if a sample of them all share one."""
    cut = sa.select(endings.c.job_id).filter_by(
        batch_id=batch_id, status="failed", reason="output_limit"
    )
    limits = connection.scalars(
        sa.select(calls.c.max_tokens)
        .where(calls.c.job_id.in_(cut.limit(_LIMIT_SAMPLE)), calls.c.outcome == "output_limit")
        .distinct()
    ).all()
    return limits[0] if len(limits) == 1 else None


def _pending(batch_id: int) -> list[sql.Query]:
    theirs = _queued_by(batch_id)
    return [
        sa.select(sa.literal(status), sa.literal(""), sa.func.count()).where(theirs, held)
        for status, held in STATES.items()
    ]


def _queued_by(batch_id: int) -> sa.ColumnElement[bool]:
    return queue.c.lane_id.in_(sa.select(lanes.c.id).where(lanes.c.batch_id == batch_id))


def _sums() -> list[sa.Label[Any]]:
    return [
        sa.cast(sa.func.coalesce(sa.func.sum(column), 0), column.type).label(column.name)
        for column in SUMS
    ]
