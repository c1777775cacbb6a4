"""Reading jobs, a page at a time: no read holds a transaction while its caller works."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job
from batchrunner.store import sql
from batchrunner.store.call_rows import READABLE, call_from, calls_that_count
from batchrunner.store.claims import job_from
from batchrunner.store.database import Database
from batchrunner.store.schema import batches, calls, endings, jobs, queue, results, whole_request

_PAGE_ROWS = 1000
_PAGE_CHARACTERS = 4_000_000
_JSON_COLUMNS = ("doubts", "request", "metadata")
_RESULTS = sa.select(
    *(sa.cast(c, sa.Text).label(c.name) if c.name in _JSON_COLUMNS else c for c in results.c)
)
_NAMES = [column.name for column in results.c]


class Batch(Struct):
    id: int
    name: str
    columns: list[str]
    created_at: datetime


class Selection(Struct, frozen=True):
    """Which of a batch's jobs. An empty field selects all."""

    statuses: Sequence[str] = ()
    reasons: Sequence[str] = ()
    ids: Sequence[str] = ()
    variant: str | None = None
    since: datetime | None = None


class StoredCall(Struct):
    seq: int
    late: bool
    endpoint: str
    model: str
    call: Call


def batches_named(
    connection: Connection, names: Sequence[str], *, missing_ok: bool = False
) -> list[Batch]:
    """The named batches, or all of them, oldest first."""
    query = sa.select(batches).order_by(batches.c.id)
    found = [
        Batch(row.id, row.name, msgspec.json.decode(row.columns), row.created_at)
        for row in connection.execute(query.where(batches.c.name.in_(names)) if names else query)
    ]
    for name in () if missing_ok else set(names) - {batch.name for batch in found}:
        latest = connection.scalars(
            sa.select(batches.c.name).order_by(batches.c.id.desc()).limit(10)
        )
        known = ", ".join(latest) or "none"
        raise UsageError(f"There is no batch {name!r}. The latest batches: {known}.")
    return found


def pages_of_ids(database: Database, batch_id: int, which: Selection) -> Iterator[list[int]]:
    """The selected jobs, in input order."""
    # With ids, + 0 makes the planner look them up rather than walk the batch in order.
    position = jobs.c.position + 0 if which.ids else jobs.c.position
    query = _selected(batch_id, which).order_by(position).limit(_PAGE_ROWS)
    after = 0
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(position > after)).all()
        if rows:
            yield [row.id for row in rows]
        if len(rows) < _PAGE_ROWS:
            return
        after = rows[-1].position


def results_of(database: Database, job_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Rows of `results`, in the order of `job_ids`. Long rows are read few at a time."""
    query = _RESULTS.where(sql.among(database.postgres, results.c.job_id))
    start, count = 0, 50
    while page := job_ids[start : start + count]:
        with database.read() as connection:
            rows = connection.execute(query, {"ids": sql.as_json(list(page))}).all()
        size = sum(len(row.request) + len(row.output or row.partial_output or "") for row in rows)
        start += len(page)
        count = max(1, min(_PAGE_ROWS, _PAGE_CHARACTERS * len(page) // (size + 1)))
        by_id = {row[0]: row for row in rows}
        for job_id in page:
            if row := by_id.get(job_id):
                result = dict(zip(_NAMES, row, strict=True))
                for name in _JSON_COLUMNS:
                    result[name] = msgspec.json.decode(result[name])
                yield result


def history(connection: Connection, job_id: int) -> tuple[Job, list[Call], list[StoredCall]]:
    """The job, the calls that its state follows from, and every call that it ever made."""
    job = sa.select(whole_request, jobs.c.policy, jobs.c.attempt).where(jobs.c.id == job_id)
    row = connection.execute(job).one()
    rows = connection.execute(sa.select(*READABLE).filter_by(job_id=job_id).order_by(calls.c.seq))
    stored = [StoredCall(r.seq, r.late, r.endpoint, r.model, call_from(r)) for r in rows]
    counting = calls_that_count(connection, [job_id])[job_id]
    return job_from(*row), counting, stored


def _selected(batch_id: int, which: Selection) -> sql.Query:
    query = sa.select(jobs.c.id, jobs.c.position).where(jobs.c.batch_id == batch_id)
    if which.ids:
        query = query.where(jobs.c.custom_id.in_(which.ids))
    if which.variant is not None:
        query = query.where(jobs.c.variant == which.variant)
    if which.statuses or which.reasons or which.since:
        query = query.outerjoin(endings, endings.c.job_id == jobs.c.id)
    if which.statuses:
        pending = sa.case((queue.c.worker_id.is_(None), "queued"), else_="running")
        query = query.outerjoin(queue, queue.c.job_id == jobs.c.id)
        query = query.where(sa.func.coalesce(endings.c.status, pending).in_(which.statuses))
    if which.reasons:
        query = query.where(endings.c.reason.in_(which.reasons))
    if which.since:
        query = query.where(endings.c.finished_at >= which.since)
    return query
