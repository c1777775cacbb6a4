"""Reads for a person who is looking around: each follows an index, however large the batch.

Within a batch, job ids rise with positions, so an index in either order is in input order.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.schema import calls, endings, jobs, lanes, queue, whole_request

# Multiples of the golden ratio spread evenly, and keep step with no pattern in a batch's rows.
_GOLDEN, _CIRCLE = 10_368_889, 2**24
_ANY_HOLDER = -(2**62)  # a range, which a planner reads from the index, where NOT NULL may not be


class Place(NamedTuple):
    batch_id: int
    position: int
    job_id: int


class SampledCall(NamedTuple):
    job_id: int
    status: str
    reason: str
    kind: str
    max_tokens: int | None
    output_tokens: int | None
    started_at: datetime
    duration_ms: int | None


def places(
    connection: Connection,
    batch_id: int,
    status: str | None,
    reason: str | None,
    beyond: int | None,
    *,
    backward: bool,
    count: int,
) -> list[Place]:
    """The next jobs with this status and reason, past the position `beyond` or from the edge."""

    def nearest(query: sql.Query, key: sa.ColumnElement[int], limit: int) -> sql.Query:
        return query.order_by(key.desc() if backward else key).limit(limit)

    listed = sa.select(jobs.c.batch_id, jobs.c.position, jobs.c.id)
    ahead = listed.where(jobs.c.batch_id == batch_id)
    if beyond is not None:
        ahead = ahead.where(jobs.c.position < beyond if backward else jobs.c.position > beyond)
    if not status and not reason:
        return [Place(*row) for row in connection.execute(nearest(ahead, jobs.c.position, count))]

    first = connection.execute(nearest(ahead, jobs.c.position, 1)).first()
    if first is None:
        return []
    ids: list[int] = []
    for query, key in _indexes(connection, batch_id, status, reason):
        onward = query.where(key <= first.id if backward else key >= first.id)
        ids += connection.scalars(nearest(onward, key, count))
    ids = sorted(ids, reverse=backward)[:count]
    rows = connection.execute(*_for_jobs(connection, listed, jobs.c.id, ids))
    return sorted((Place(*row) for row in rows), reverse=backward)


def place_of(connection: Connection, job_id: int) -> Place | None:
    query = sa.select(jobs.c.batch_id, jobs.c.position, jobs.c.id).where(jobs.c.id == job_id)
    row = connection.execute(query).first()
    return Place(*row) if row else None


def texts(connection: Connection, job_ids: Sequence[int]) -> Sequence[Sequence[Any]]:
    """Each job's number, id, request, and its answer and detail as one text, in no order."""
    text = sa.func.coalesce(endings.c.output, endings.c.partial_output, "")
    answer = text + "\n" + sa.func.coalesce(endings.c.detail, "")
    # A subquery, since Postgres would rather hash a join over the whole table.
    its_answer = sa.select(answer).where(endings.c.job_id == jobs.c.id).scalar_subquery()
    query = sa.select(jobs.c.id, jobs.c.custom_id, whole_request, sa.func.coalesce(its_answer, ""))
    return connection.execute(*_for_jobs(connection, query, jobs.c.id, job_ids)).all()


def named(
    connection: Connection, batch_ids: Sequence[int], custom_id: str, count: int
) -> list[int]:
    query = sa.select(jobs.c.id).where(
        jobs.c.batch_id.in_(batch_ids), jobs.c.custom_id == custom_id
    )
    return sorted(connection.scalars(query.limit(count)))


def sample(connection: Connection, batch_id: int, size: int) -> tuple[float, list[SampledCall]]:
    """The calls, in order, of about `size` ended jobs, and the share of all that these jobs are."""
    ended = sa.select(endings.c.job_id).where(endings.c.batch_id == batch_id)
    total = connection.execute(ended.with_only_columns(sa.func.count())).scalar_one()
    share = size / max(total, size)
    chosen = ended.where(endings.c.job_id * _GOLDEN % _CIRCLE < round(share * _CIRCLE))
    ids = connection.scalars(chosen).all()

    kinds = sa.select(endings.c.job_id, endings.c.status, endings.c.reason)
    rows = connection.execute(*_for_jobs(connection, kinds, endings.c.job_id, ids))
    how_ended = {row.job_id: tuple(row) for row in rows}
    made = sa.select(calls.c.job_id, *(calls.c[name] for name in SampledCall._fields[3:]))
    made = made.where(~calls.c.late).order_by(calls.c.job_id, calls.c.seq)
    rows = connection.execute(*_for_jobs(connection, made, calls.c.job_id, list(how_ended)))
    return share, [SampledCall._make((*how_ended[row[0]], *row[1:])) for row in rows]


def _indexes(
    connection: Connection, batch_id: int, status: str | None, reason: str | None
) -> Iterator[tuple[sql.Query, sa.ColumnElement[int]]]:
    """The stretches of index that hold the wanted jobs, each with the key to read it by."""
    if status in ("queued", "running") and not reason:
        # `+ 0` keeps a planner off an index: the queued are many, and read in the order of their
        # ids; the running are few, and found through their workers.
        theirs = (queue.c.lane_id + 0).in_(sa.select(lanes.c.id).filter_by(batch_id=batch_id))
        pending = sa.select(queue.c.job_id).where(theirs)
        if status == "queued":
            yield pending.where((queue.c.worker_id + 0).is_(None)), queue.c.job_id
        else:
            yield pending.where(queue.c.worker_id > _ANY_HOLDER), queue.c.job_id + 0
        return
    for its_status in [status] if status else _distinct(connection, "status", batch_id=batch_id):
        kind = {"batch_id": batch_id, "status": its_status}
        for its_reason in [reason] if reason else _distinct(connection, "reason", **kind):
            yield sa.select(endings.c.job_id).filter_by(**kind, reason=its_reason), endings.c.job_id


def _distinct(connection: Connection, name: str, **prefix: object) -> Iterator[str]:
    """Hop along the index from each value to the next, where DISTINCT would read all of it."""
    column, value = endings.c[name], ""
    query = sa.select(column).filter_by(**prefix).order_by(column).limit(1)
    while value := connection.scalar(query.where(column > value)) or "":
        yield value


def _for_jobs(
    connection: Connection, query: sql.Query, key: sa.ColumnElement[int], ids: Sequence[int]
) -> tuple[sql.Query, dict[str, str]]:
    return query.where(sql.among(sql.is_postgres(connection), key)), {"ids": sql.as_json(list(ids))}
