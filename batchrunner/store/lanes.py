"""Lanes: the groups that jobs are claimed by."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.job import Lane
from batchrunner.store import sql
from batchrunner.store.schema import batches, lanes, queue

DESCRIPTION = (
    batches.c.name,
    lanes.c.endpoint,
    lanes.c.model,
    lanes.c.priority,
    lanes.c.functions,
    lanes.c.limited,
    lanes.c.via,
)
_KEYS = [column.name for column in DESCRIPTION[1:]]


class OpenLane(Struct):
    """A lane with jobs queued or running."""

    id: int
    batch_id: int
    lane: Lane
    hold: str | None
    ready: bool  # whether one could be claimed now


def lane_id(connection: Connection, batch_id: int, lane: Lane) -> int:
    """Find or add the lane. A race can only add a twin, which does no harm."""
    values = {"batch_id": batch_id} | {key: getattr(lane, key) for key in _KEYS}
    found = connection.scalar(sa.select(lanes.c.id).filter_by(**values).order_by(lanes.c.id))
    return int(
        found or connection.execute(lanes.insert().returning(lanes.c.id), values).scalar_one()
    )


def open_lanes(connection: Connection, names: Sequence[str]) -> list[OpenLane]:
    return [
        OpenLane(row.id, row.batch_id, Lane(*row[: len(DESCRIPTION)]), row.hold, bool(row.ready))
        for row in connection.execute(_open_lanes(tuple(names)))
    ]


def set_holds(connection: Connection, holds: Mapping[int, str | None]) -> None:
    for held_id in sorted(holds):  # in one order, so that two workers cannot deadlock
        connection.execute(lanes.update().where(lanes.c.id == held_id).values(hold=holds[held_id]))


@lru_cache(maxsize=16)
def _open_lanes(names: tuple[str, ...]) -> sql.Query:
    # ORDER BY and LIMIT, where EXISTS would do, keep Postgres on the partial index.
    first = (
        sa.select(queue.c.rank)
        .where(queue.c.lane_id == lanes.c.id, queue.c.worker_id.is_(None))
        .order_by(queue.c.rank)
        .limit(1)
    )
    ready = first.where(queue.c.not_before <= sql.Clock()).scalar_subquery().is_not(None)
    running = sa.select(queue.c.lane_id).where(queue.c.worker_id.is_not(None))
    return (
        sa.select(*DESCRIPTION, lanes.c.id, lanes.c.batch_id, lanes.c.hold, ready.label("ready"))
        .join_from(lanes, batches, batches.c.id == lanes.c.batch_id)
        .where(batches.c.name.in_(names) if names else sa.true())
        .where(first.scalar_subquery().is_not(None) | lanes.c.id.in_(running))
        .order_by(lanes.c.id)
    )
