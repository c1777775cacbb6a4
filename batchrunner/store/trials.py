"""The few jobs that go live before a lane's first upload. All workers share one such trial."""

from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.store import history, sql
from batchrunner.store.history import Record
from batchrunner.store.lanes import OpenLane, lane_id, open_lanes
from batchrunner.store.schema import batches, calls, endings, jobs, lanes, queue, uploads
from batchrunner.store.uploads import upload_from

SMALL_BATCH = 100
AT_A_TIME = 5
MOST_LIVE = 20

_ITS_CALLS = sa.exists().where(calls.c.job_id == jobs.c.id)
_BOUGHT = _ITS_CALLS.where(calls.c.reused_from.is_(None))


class Progress(Struct):
    state: Literal["passed", "begun", "under_way", "over"]
    ended: int = 0  # jobs of the batch on this model, by anyone at any time, but for reused ones
    tried: list[Record] = []  # if it is over


def advance(connection: Connection, where: OpenLane, ended_before: int | None) -> Progress:
    """Queue jobs from all over the lane as live ones, if the last few have proved nothing.

    They remain the lane's own, so that a retry which mends it takes those that failed.
    """
    connection.execute(sa.select(batches.c.id).filter_by(id=where.batch_id).with_for_update())
    lane = where.lane
    # Before the endings, so that a job which ends meanwhile is seen as one or the other.
    under_way = any(
        (other.lane.endpoint, other.lane.model, other.lane.via)
        == (lane.endpoint, lane.model, "live")
        for other in open_lanes(connection, [lane.batch])
    )
    alike = sa.select(lanes.c.id).filter_by(
        batch_id=where.batch_id, endpoint=lane.endpoint, model=lane.model
    )
    over = (
        sa.select(endings.c.job_id)
        .join(jobs, jobs.c.id == endings.c.job_id)
        .where(endings.c.batch_id == where.batch_id, jobs.c.lane_id.in_(alike))
        .where(endings.c.status != "cancelled")
    )
    if not _is_untried(connection, where.batch_id, alike, over):
        return Progress("passed")
    tried = over.where(_BOUGHT | ~_ITS_CALLS)  # a reused answer proves nothing
    ended = _count(connection, tried)
    if under_way:
        return Progress("under_way", ended)
    if ended_before is not None and ended - ended_before >= MOST_LIVE:
        latest = connection.scalars(tried.order_by(endings.c.finished_at.desc()).limit(MOST_LIVE))
        return Progress("over", ended, history.read(connection, latest.all()))
    waiting = queue.c.lane_id == where.id, queue.c.worker_id.is_(None)
    total = _count(connection, sa.select(queue.c.job_id).where(*waiting)) or 1
    # The more of them have been reused, the more it takes to buy a few.
    wanted = AT_A_TIME * (_count(connection, over) + AT_A_TIME) // (ended + AT_A_TIME)
    place = (sa.func.row_number().over(order_by=queue.c.rank) - 1).label("place")
    in_order = sa.select(queue.c.job_id, place).where(*waiting).subquery()
    spread = sa.select(in_order.c.job_id).where(in_order.c.place * wanted % total < wanted)
    chosen = {"ids": sql.as_json(connection.scalars(spread).all())}
    live = lane_id(connection, where.batch_id, msgspec.structs.replace(lane, via="live"))
    moving = queue.update().where(sql.among(sql.is_postgres(connection), queue.c.job_id), *waiting)
    connection.execute(moving.values(lane_id=live), chosen)
    return Progress("begun", ended)


def _count(connection: Connection, rows: sql.Query) -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(rows.subquery())) or 0


def _is_untried(connection: Connection, batch_id: int, alike: sql.Query, over: sql.Query) -> bool:
    """Whether a large batch has bought no whole answer from a model, nor staked much on it."""
    beyond = sa.select(jobs.c.id).filter_by(batch_id=batch_id).offset(SMALL_BATCH)
    answered = over.where(endings.c.status.in_(["succeeded", "review"]), _BOUGHT)
    if not connection.scalar(beyond.limit(1)) or connection.scalar(answered.limit(1)):
        return False
    rows = connection.execute(uploads.select().where(uploads.c.lane_id.in_(alike))).all()
    made = map(upload_from, rows)
    return not any(one.stage != "closed" or one.notes.size > SMALL_BATCH for one in made)
