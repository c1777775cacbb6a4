"""Storing what became of an upload's lines. A line's row goes with its call, so each is once."""

from collections.abc import Callable, Collection
from functools import cache

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.events import Event
from batchrunner.core.job import Job
from batchrunner.core.upload import Sent, Upload
from batchrunner.store import events, ledger, sql, uploads, writes
from batchrunner.store.claims import job_from
from batchrunner.store.schema import jobs, lines, queue, whole_request
from batchrunner.store.writes import Write

_SENT = msgspec.json.Decoder(Sent)


class Line(Struct, gc=False):
    job_id: int
    sent: Sent
    job: Job | None  # None if it has been deleted, or has another request by now
    history: list[Event]
    held: bool  # false if its job has been cancelled or deleted


def left(connection: Connection, upload_id: int, most: int) -> list[int]:
    """The first jobs whose lines are yet to be stored."""
    query = sa.select(lines.c.job_id).filter_by(upload_id=upload_id).order_by(lines.c.number)
    return list(connection.scalars(query.limit(most)))


def numbered(connection: Connection, upload_id: int, numbers: Collection[int]) -> dict[int, int]:
    """The jobs on these lines, by number."""
    query = sa.select(lines.c.number, lines.c.job_id).filter_by(upload_id=upload_id)
    rows = connection.execute(query.where(lines.c.number.in_(numbers)))
    return {row.number: row.job_id for row in rows}


def store(
    connection: Connection,
    page: ledger.Page,
    upload: Upload,
    job_ids: Collection[int],
    settle: Callable[[Line], Write],
) -> list[tuple[Line, Write]]:
    """Store what `settle` makes of those lines that are still out, and return that."""
    settled = [(line, settle(line)) for line in _take(connection, upload.id, job_ids)]
    writes.store(connection, page, -upload.id, [write for _, write in settled])
    page.post(connection)
    return settled


def _take(connection: Connection, upload_id: int, job_ids: Collection[int]) -> list[Line]:
    postgres = sql.is_postgres(connection)
    asked = {"ids": sql.as_json(list(job_ids)), "upload": upload_id}
    taken = msgspec.json.decode(connection.execute(_sent(postgres), asked).scalar_one())
    sent = {job_id: _SENT.decode(text) for job_id, text in taken}
    ids = {"ids": sql.as_json(list(sent))}
    connection.execute(lines.delete().where(sql.among(postgres, lines.c.job_id)), ids)
    holders = dict(msgspec.json.decode(connection.execute(_holders(postgres), ids).scalar_one()))
    connection.execute(uploads.to_own_lanes().where(sql.among(postgres, queue.c.job_id)), ids)
    stored = msgspec.json.decode(connection.execute(_jobs(postgres), ids).scalar_one())
    found = {i: job_from(*job) for i, first, *job in stored if sent[i].attempt >= first}
    histories = events.histories(connection, found)
    return [
        Line(i, sent[i], found.get(i), histories[i], holders.get(i) == -upload_id) for i in sent
    ]


@cache
def _sent(postgres: bool) -> sql.Query:
    ours = lines.c.upload_id + 0 == sa.bindparam("upload")  # + 0: look up by job, not upload
    return _locked(postgres, lines.c.job_id, lines.c.sent, ours)


@cache
def _holders(postgres: bool) -> sql.Query:
    return _locked(postgres, queue.c.job_id, queue.c.worker_id, sa.true())


def _locked(
    postgres: bool, job_id: sa.Column[int], value: sa.Column[int], only: sa.ColumnElement[bool]
) -> sql.Query:
    rows = sa.select(job_id, value).where(sql.among(postgres, job_id), only).order_by(job_id)
    return sa.select(sql.Gather(*rows.with_for_update().subquery().c))


@cache
def _jobs(postgres: bool) -> sql.Query:
    each = sql.Gather(jobs.c.id, jobs.c.inherits_from, whole_request, jobs.c.policy, jobs.c.attempt)
    return sa.select(each).where(sql.among(postgres, jobs.c.id))
