"""What `submit` reads of a batch's jobs, to tell which of its drafts they are."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.origin import Draft, request_in
from batchrunner.store import sql
from batchrunner.store.database import Database
from batchrunner.store.schema import calls, endings, jobs, lanes

_PAGE = 2000

_ENDING = (endings.c.job_id == jobs.c.id) & (endings.c.reason == "withdrawn")
_WITHDRAWN = endings.c.job_id.is_not(None)


class Known(Struct, array_like=True, gc=False):
    """A stored job, beside the draft at `index`."""

    index: int
    job_id: int
    variant: str
    position: int
    fingerprint: str
    recipe: str | None
    source_id: int | None
    parts: str | None
    metadata: str | None
    withdrawn: int | bool
    unasked: int | bool | None  # of one that is withdrawn: whether it never made a call

    def asks_the_same_as(self, draft: Draft) -> bool:
        mine, theirs = self.fingerprint, draft.fingerprint
        return mine == theirs or request_in(mine) == request_in(theirs)

    def has_the_metadata_of(self, draft: Draft) -> bool:
        mine, theirs = self.metadata or "null", draft.metadata or "null"
        return mine == theirs or msgspec.json.decode(mine) == msgspec.json.decode(theirs)


class Other(Struct, array_like=True, gc=False):
    """A stored job, with what tells whether a submit that does not name it has a say over it."""

    job_id: int
    custom_id: str
    variant: str
    fingerprint: str
    endpoint: str
    recipe: str | None
    source_id: int | None
    source_batch: int | None  # None if the source was deleted
    withdrawn: int | bool


def named(connection: Connection, batch: int, drafts: Sequence[Draft]) -> list[Known]:
    """The jobs that have the drafts' ids and variants."""
    keys = [{"at": at, "id": d.custom_id, "variant": d.variant} for at, d in enumerate(drafts)]
    return _known(connection, _named(sql.is_postgres(connection)), keys, batch=batch)


def numbered(connection: Connection, job_ids: Mapping[int, int]) -> list[Known]:
    """The jobs with these ids, which are given by the index of a draft."""
    keys = [{"at": at, "id": job_id} for at, job_id in job_ids.items()]
    return _known(connection, _numbered(sql.is_postgres(connection)), keys) if keys else []


def pages(database: Database, batch: int) -> Iterator[list[int]]:
    """The ids of all the batch's jobs."""
    after = 0
    page = sa.select(jobs.c.position, jobs.c.id).filter_by(batch_id=batch).order_by(jobs.c.position)
    while True:
        rows = page.where(jobs.c.position > after).limit(_PAGE).subquery()
        with database.read() as connection:
            found = msgspec.json.decode(connection.scalar(sa.select(sql.Gather(*rows.c))))
        if not found:
            return
        yield [job_id for _, job_id in found]
        after = max(found)[0]


def others(connection: Connection, job_ids: Sequence[int]) -> list[Other]:
    query = _others().where(sql.among(sql.is_postgres(connection), jobs.c.id))
    found = connection.execute(query, {"ids": sql.as_json(job_ids)})
    return msgspec.json.decode(found.scalar_one(), type=list[Other])


def variants_of(connection: Connection, batch: int, custom_ids: Collection[str]) -> list[Other]:
    query = _others().where(jobs.c.batch_id == batch, jobs.c.custom_id.in_(custom_ids))
    return msgspec.json.decode(connection.execute(query).scalar_one(), type=list[Other])


def ids_among(connection: Connection, batch: int, names: Collection[str]) -> set[str]:
    """Those of the names that are the id of one of the batch's jobs, or of a job's parent."""
    found: set[str] = set()
    for column in (jobs.c.custom_id, jobs.c.parent):
        keys = sql.records(sql.is_postgres(connection), id=sa.Text())
        there = sa.exists().where(jobs.c.batch_id == batch, column == keys.c.id)
        records = sql.as_json([{"id": name} for name in names])
        found.update(connection.scalars(sa.select(keys.c.id).where(there), {"records": records}))
    return found


def _known(connection: Connection, query: sql.Query, keys: list[Any], **more: int) -> list[Known]:
    found = connection.execute(query, {"records": sql.as_json(keys), **more}).scalar_one()
    return sorted(msgspec.json.decode(found, type=list[Known]), key=lambda job: job.index)


@cache
def _named(postgres: bool) -> sql.Query:
    keys = sql.records(postgres, at=sa.Integer(), id=sa.Text(), variant=sa.Text())
    # A subquery for each key leaves the planner no choice but the index.
    same = jobs.alias()
    job_id = sa.select(same.c.id).where(
        same.c.batch_id == sa.bindparam("batch"),
        same.c.custom_id == keys.c.id,
        same.c.variant == keys.c.variant,
    )
    return _beside(keys, job_id.scalar_subquery())


@cache
def _numbered(postgres: bool) -> sql.Query:
    keys = sql.records(postgres, at=sa.Integer(), id=sa.BigInteger())
    return _beside(keys, keys.c.id)


def _beside(keys: sa.FromClause, job_id: sa.ColumnElement[Any]) -> sql.Query:
    # || makes it plain text: SQLite would nest a value that it remembers to be JSON.
    texts = jobs.c.parts + "", sa.cast(jobs.c.metadata, sa.Text) + ""
    unasked = sa.case((_WITHDRAWN, ~sa.exists().where(calls.c.job_id == jobs.c.id)))
    own = jobs.c["id", "variant", "position", "fingerprint", "recipe", "source_id"]
    return (
        sa.select(sql.Gather(keys.c.at, *own, *texts, _WITHDRAWN, unasked))
        .join_from(keys, jobs, jobs.c.id == job_id)
        .outerjoin(endings, _ENDING)
    )


@cache
def _others() -> sql.Query:
    source = jobs.alias()
    its_batch = sa.select(source.c.batch_id).where(source.c.id == jobs.c.source_id)
    return (
        sa.select(
            sql.Gather(
                *jobs.c["id", "custom_id", "variant", "fingerprint"],
                lanes.c.endpoint,
                *jobs.c["recipe", "source_id"],
                its_batch.scalar_subquery(),
                _WITHDRAWN,
            )
        )
        .join_from(jobs, lanes, lanes.c.id == jobs.c.lane_id)
        .outerjoin(endings, _ENDING)
    )
