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
from batchrunner.store import events, history, ledger, sql, uploads, writes
from batchrunner.store.claims import job_from
from batchrunner.store.schema import calls, jobs, lines, queue, whole_request
from batchrunner.store.writes import Write

_SENT = msgspec.json.Decoder(Sent)


class Line(Struct, gc=False):
    job_id: int
    sent: Sent
    job: Job | None  # None if it has been deleted
    history: list[Event]
    held: bool  # false if it has been cancelled or deleted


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
    upload: Upload,
    job_ids: Collection[int],
    settle: Callable[[Line], Write],
    *,
    lost: bool,
) -> list[Write]:
    """Store what `settle` makes of those lines that are still out, and return that.

    Lines whose results are `lost` may have been billed, so budgets go on counting them.
    """
    out = _take(connection, upload.id, job_ids)
    settled = [settle(line) for line in out]
    writes.store(connection, upload.worker_id, settled, holder=-upload.id)
    if lost:
        entries = ledger.Entries(upload.worker_id)
        for reserved in filter(None, (line.sent.reserved for line in out)):
            entry = entries.under((upload.batch_id, upload.lane.model, "", "batch", "busy"))
            entry.assume(reserved)
        entries.post(connection)
    for line, write in zip(out, settled, strict=True):
        if line.job and write.call and not line.held:
            _keep_for_retry(connection, line.job_id)
    return settled


def _take(connection: Connection, upload_id: int, job_ids: Collection[int]) -> list[Line]:
    postgres = sql.is_postgres(connection)
    asked = {"ids": sql.as_json(list(job_ids)), "upload": upload_id}
    sent = msgspec.json.decode(connection.execute(_sent(postgres), asked).scalar_one())
    ids = {"ids": sql.as_json([job_id for job_id, _ in sent])}
    connection.execute(lines.delete().where(sql.among(postgres, lines.c.job_id)), ids)
    holders = dict(msgspec.json.decode(connection.execute(_holders(postgres), ids).scalar_one()))
    connection.execute(uploads.to_own_lanes().where(sql.among(postgres, queue.c.job_id)), ids)
    found = {
        job_id: job_from(*job)
        for job_id, *job in msgspec.json.decode(
            connection.execute(_jobs(postgres), ids).scalar_one()
        )
    }
    histories = events.histories(connection, found)
    return [
        Line(i, _SENT.decode(text), found.get(i), histories[i], holders.get(i) == -upload_id)
        for i, text in sent
    ]


def _keep_for_retry(connection: Connection, job_id: int) -> None:
    """A cancelled job stays cancelled, but its paid line is no late call: a retry inherits it."""
    latest = connection.scalar(sa.select(sa.func.max(calls.c.seq)).filter_by(job_id=job_id))
    connection.execute(calls.update().filter_by(job_id=job_id, seq=latest).values(late=False))
    history.write(connection, history.lock(connection, [job_id]))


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
    each = sql.Gather(jobs.c.id, whole_request, jobs.c.policy, jobs.c.attempt)
    return sa.select(each).where(sql.among(postgres, jobs.c.id))
