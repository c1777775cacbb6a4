"""Reading jobs, a page at a time: no read holds a transaction while its caller works."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, reduce
from operator import add
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer.history import replay
from batchrunner.core.errors import UsageError
from batchrunner.store import history, sql
from batchrunner.store.database import Database
from batchrunner.store.schema import (
    batches,
    endings,
    jobs,
    prefixes,
    queue,
    results,
)

_PAGE_ROWS = 1000
_PAGE_BYTES = 4_000_000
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
    withdrawn: bool = True  # whether those are among them

    @classmethod
    def asked(
        cls, statuses: Sequence[str] = (), reasons: Sequence[str] = (), **others: Any
    ) -> "Selection":
        """As a reader means it: withdrawn jobs only if their status or reason is named."""
        named = "cancelled" in statuses or "withdrawn" in reasons
        return cls(statuses, reasons, withdrawn=named, **others)

    def holds(self, result: Mapping[str, Any]) -> bool:
        """By status and time, for a row that no query could select."""
        ended = result["finished_at"]
        return (
            (not self.statuses or result["status"] in self.statuses)
            and (not self.since or bool(ended and ended >= self.since.astimezone()))
            and (self.withdrawn or result["reason"] != "withdrawn")
        )


def is_current(job: sa.FromClause) -> sa.ColumnElement[bool]:
    """Whether a row of `jobs`, or of an alias of it, has not been withdrawn."""
    ending = endings.alias()
    return ~sa.exists().where(ending.c.job_id == job.c.id, ending.c.reason == "withdrawn")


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


def results_in(
    database: Database, among: Sequence[Batch], which: Selection
) -> Iterator[dict[str, Any]]:
    """The selected rows of `results`, in input order."""
    for batch in among:
        for page in pages_of_ids(database, batch.id, which):
            yield from results_of(database, page, [batch])


def results_of(
    database: Database, job_ids: Sequence[int], among: Sequence[Batch] = ()
) -> Iterator[dict[str, Any]]:
    """Rows of `results`, in the order of `job_ids`. Long rows are read few at a time.

    That of a scripted conversation also has `answers`. In the batches that are given, metadata
    has the input's order, which jsonb forgets.
    """
    columns = {batch.name: batch.columns for batch in among if database.postgres}
    query = _RESULTS.where(sql.among(database.postgres, results.c.job_id))
    for page in pages_by_size(database, job_ids):
        with database.read() as connection:
            rows = {r[0]: r for r in connection.execute(query, {"ids": sql.as_json(page)}).all()}
        for job_id in page:
            if job_id in rows:
                result = dict(zip(_NAMES, rows.pop(job_id), strict=True))
                for name in _JSON_COLUMNS:
                    result[name] = msgspec.json.decode(result[name])
                if columns and len(metadata := result["metadata"]) > 1:
                    in_order = {key: None for key in columns[result["batch"]] if key in metadata}
                    result["metadata"] = in_order | metadata
                if "turns" in result["request"]:
                    result["answers"] = _answers(database, result)
                yield result


def pages_by_size(database: Database, job_ids: Sequence[int]) -> Iterator[list[int]]:
    """Runs of jobs that fit in memory together. They are measured first, as any may be huge."""
    for start in range(0, len(job_ids), _PAGE_ROWS):
        ids = list(job_ids[start : start + _PAGE_ROWS])
        with database.read() as connection:
            measured = connection.execute(_sizes(database.postgres), {"ids": sql.as_json(ids)})
            sizes: dict[int, int] = dict(msgspec.json.decode(measured.scalar_one()))
        page: list[int] = []
        filled = 0
        for job_id in filter(sizes.__contains__, ids):
            if page and filled + sizes[job_id] > _PAGE_BYTES:
                yield page
                page, filled = [], 0
            page.append(job_id)
            filled += sizes[job_id]
        if page:
            yield page


def last_submitted(connection: Connection, batch_ids: Sequence[int]) -> datetime | None:
    newest = sa.select(sa.func.max(jobs.c.submitted_at)).where(jobs.c.batch_id.in_(batch_ids))
    moment: datetime | None = connection.scalar(newest)
    return moment


def _answers(database: Database, result: dict[str, Any]) -> list[str]:
    """To each turn of a scripted conversation so far. Only the last is stored as such."""
    with database.read() as connection:
        records = history.read(connection, [result["job_id"]])
    last = [] if result["output"] is None else [result["output"]]
    return [*(text for one in records for text in replay(one.job, one.history).answers), *last]


@cache
def _sizes(postgres: bool) -> sql.Query:
    def size_of(column: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        if postgres:
            return sa.func.coalesce(sa.func.octet_length(sa.cast(column, sa.Text)), 0)
        return sa.func.coalesce(sa.func.length(sa.cast(column, sa.LargeBinary)), 0)

    answer = endings.c.output, endings.c.partial_output, endings.c.reasoning
    size = reduce(add, map(size_of, (prefixes.c.text, jobs.c.request, jobs.c.metadata, *answer)))
    return (
        sa.select(sql.Gather(jobs.c.id, size))
        .select_from(jobs)
        .outerjoin(endings, endings.c.job_id == jobs.c.id)
        .outerjoin(prefixes, prefixes.c.id == jobs.c.prefix_id)
        .where(sql.among(postgres, jobs.c.id))
    )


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
    return query if which.withdrawn else query.where(is_current(jobs))
