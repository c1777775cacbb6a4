"""Reads for a person who is looking around: each follows an index, however large the batch.

A whole batch is listed by position. A filtered list follows its index, by job id, which is the
order in which the jobs were first queued.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.events import Notes
from batchrunner.store.schema import calls, endings, jobs, lanes, queue, whole_request

# Multiples of the golden ratio spread evenly, and keep step with no pattern in a batch's rows.
_GOLDEN, _CIRCLE = 10_368_889, 2**24
_ANY_HOLDER = -(2**62)  # a range, which a planner reads from the index, where NOT NULL may not be


class Place(NamedTuple):
    batch_id: int
    rank: int  # what the list is ordered by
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
    """The next jobs with this status and reason, past the rank `beyond` or from the edge."""

    def nearest(query: sql.Query, rank: sa.ColumnElement[int]) -> sql.Query:
        if beyond is not None:
            query = query.where(rank < beyond if backward else rank > beyond)
        return query.order_by(rank.desc() if backward else rank).limit(count)

    if not status and not reason:
        listed = sa.select(jobs.c.position, jobs.c.id).where(jobs.c.batch_id == batch_id)
        return [
            Place(batch_id, *row) for row in connection.execute(nearest(listed, jobs.c.position))
        ]
    ids: list[int] = []
    for query, key in _indexes(connection, batch_id, status, reason):
        ids += connection.scalars(nearest(query, key))
    return [Place(batch_id, job_id, job_id) for job_id in sorted(ids, reverse=backward)[:count]]


def place_of(connection: Connection, job_id: int, *, filtered: bool) -> Place | None:
    """Where the job stands, or would stand, in a list."""
    query = sa.select(jobs.c.batch_id, jobs.c.position).where(jobs.c.id == job_id)
    row = connection.execute(query).first()
    return Place(row.batch_id, job_id if filtered else row.position, job_id) if row else None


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
    made = made.add_columns(sa.case((calls.c.via == "reused", calls.c.notes)))
    made = made.where(~calls.c.late).order_by(calls.c.job_id, calls.c.seq)
    rows = connection.execute(*_for_jobs(connection, made, calls.c.job_id, list(how_ended)))
    return share, [
        _at_its_own_length(SampledCall._make((*how_ended[job_id], *columns)), notes)
        for job_id, *columns, notes in rows
    ]


def _at_its_own_length(call: SampledCall, notes: str | None) -> SampledCall:
    """A reused reply is billed no tokens, and its notes have those that it took to write."""
    if notes and (usage := msgspec.json.decode(notes, type=Notes).unbilled_usage):
        _, output_tokens, _ = usage
        return call._replace(output_tokens=output_tokens)
    return call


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
