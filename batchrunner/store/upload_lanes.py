"""Moving jobs from a lane of uploads to its live twin. A retry moves them back."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.job import Lane
from batchrunner.store import lanes, schema
from batchrunner.store.lanes import OpenLane
from batchrunner.store.schema import endings, jobs, queue, uploads


def is_untried(connection: Connection, batch_id: int, larger_than: int) -> bool:
    """Whether a large batch has had no upload, and has yet to give a whole answer."""
    its_lanes = sa.select(schema.lanes.c.id).filter_by(batch_id=batch_id)
    whole = endings.c.status.in_(["succeeded", "review"])
    answered = sa.select(endings.c.job_id).filter_by(batch_id=batch_id).where(whole)
    uploaded = sa.select(uploads.c.id).where(uploads.c.lane_id.in_(its_lanes))
    beyond = sa.select(jobs.c.id).filter_by(batch_id=batch_id).offset(larger_than)
    found = (
        connection.scalar(query.limit(1)) is not None for query in (answered, uploaded, beyond)
    )
    return tuple(found) == (False, False, True)


def try_live(connection: Connection, where: OpenLane, count: int) -> int:
    """Move jobs from all over the lane, unless another worker has just done so."""
    connection.execute(
        sa.select(schema.batches.c.id).filter_by(id=where.batch_id).with_for_update()
    )
    twin = msgspec.structs.replace(where.lane, via="live")
    if any(other.lane == twin for other in lanes.open_lanes(connection, [where.lane.batch])):
        return 0
    waiting = queue.c.lane_id == where.id, queue.c.worker_id.is_(None)
    total = connection.scalar(sa.select(sa.func.count()).where(*waiting)) or 0
    in_order = sa.select(queue.c.job_id).where(*waiting).order_by(queue.c.rank).limit(1)
    chosen = {connection.scalar(in_order.offset(total * n // count)) for n in range(count)}
    return move_live(connection, where.batch_id, where.lane, [i for i in chosen if i])


def move_live(connection: Connection, batch_id: int, lane: Lane, job_ids: Collection[int]) -> int:
    """Move those of the lane's jobs that are waiting. Return how many."""
    ours = sa.select(schema.lanes.c.id).filter_by(batch_id=batch_id, via="batch", model=lane.model)
    waiting = sa.select(queue.c.job_id).where(
        queue.c.job_id.in_(job_ids), queue.c.worker_id.is_(None), (queue.c.lane_id + 0).in_(ours)
    )
    if moved := connection.scalars(waiting.with_for_update()).all():
        twin = lanes.lane_id(connection, batch_id, msgspec.structs.replace(lane, via="live"))
        connection.execute(queue.update().where(queue.c.job_id.in_(moved)).values(lane_id=twin))
        connection.execute(jobs.update().where(jobs.c.id.in_(moved)).values(lane_id=twin))
    return len(moved)
