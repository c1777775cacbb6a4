"""Lanes: the groups that jobs are claimed by."""

import math
from collections.abc import Collection, Iterable, Sequence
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
_ADD = lanes.insert().returning(lanes.c.id)
_MOST_COUNTED = 5_000


class OpenLane(Struct):
    """A lane with jobs queued or running."""

    id: int
    batch_id: int
    lane: Lane
    ready: bool  # whether one could be claimed now
    wait: float  # if not, the seconds until one could
    in_hand: bool  # whether a worker, and not an upload, holds any


def ids_of(connection: Connection, batch_id: int, wanted: Iterable[Lane]) -> dict[Lane, int]:
    """Find or add the batch's lanes. A race can only add a twin, which does no harm."""
    keys = {lane: tuple(getattr(lane, key) for key in _KEYS) for lane in wanted}
    there = sa.select(lanes.c.id, *DESCRIPTION[1:]).where(
        lanes.c.batch_id == batch_id, lanes.c.priority.in_({lane.priority for lane in keys})
    )
    ids = {tuple(key): i for i, *key in connection.execute(there.order_by(lanes.c.id.desc()))}
    for key in keys.values():
        if key not in ids:
            values = dict(zip(_KEYS, key, strict=True), batch_id=batch_id)
            ids[key] = connection.execute(_ADD, values).scalar_one()
    return {lane: ids[key] for lane, key in keys.items()}


def lane_id(connection: Connection, batch_id: int, lane: Lane) -> int:
    return ids_of(connection, batch_id, [lane])[lane]


def open_lanes(connection: Connection, names: Sequence[str]) -> list[OpenLane]:
    return [
        OpenLane(
            row.id,
            row.batch_id,
            Lane(*row[: len(DESCRIPTION)]),
            row.wait == 0,
            row.wait or 0.0,
            bool(row.in_hand),
        )
        for row in connection.execute(_open_lanes(tuple(names)))
    ]


def waiting(connection: Connection, lane_ids: Collection[int]) -> dict[int, float]:
    """Each lane's unclaimed jobs; or infinity for all, if they are too many to count quickly."""
    if not lane_ids:
        return {}
    found = sa.select(queue.c.lane_id).where(
        queue.c.lane_id.in_(lane_ids), queue.c.worker_id.is_(None)
    )
    (lane,) = found.limit(_MOST_COUNTED).subquery().c
    counts = dict(connection.execute(sa.select(lane, sa.func.count()).group_by(lane)).all())
    few = sum(counts.values()) < _MOST_COUNTED
    return {each: counts.get(each, 0) if few else math.inf for each in lane_ids}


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
    soonest = first.with_only_columns(sa.func.min(queue.c.not_before)).order_by(None)
    wait = sa.case((ready, 0.0), else_=soonest.scalar_subquery() - sql.Clock())
    running = sa.select(queue.c.lane_id).where(queue.c.worker_id.is_not(None))
    return (
        sa.select(
            *DESCRIPTION,
            lanes.c.id,
            lanes.c.batch_id,
            wait.label("wait"),
            lanes.c.id.in_(running.where(queue.c.worker_id > 0)).label("in_hand"),
        )
        .join_from(lanes, batches, batches.c.id == lanes.c.batch_id)
        .where(batches.c.name.in_(names) if names else sa.true())
        .where(first.scalar_subquery().is_not(None) | lanes.c.id.in_(running))
        .order_by(lanes.c.id)
    )
