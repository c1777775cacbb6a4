"""From jobs back to where they came from: a source, a document's parts, a DataFrame's index."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from operator import eq
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.origin import Origin, Part
from batchrunner.store import sql
from batchrunner.store.database import Database
from batchrunner.store.reads import is_current
from batchrunner.store.schema import batches, endings, jobs

_PAGE = 200

_parts_in = msgspec.json.Decoder(tuple[Part, ...]).decode


class Member(NamedTuple):
    """A job that is a part of something."""

    job_id: int
    variant: str
    parts: tuple[Part, ...]
    reason: str | None  # for its ending
    succeeded: bool


def origins_of(connection: Connection, job_ids: Sequence[int]) -> dict[int, Origin]:
    query = sa.select(jobs.c.id, jobs.c.source_id, jobs.c.parts)
    query = query.where(sql.among(sql.is_postgres(connection), jobs.c.id))
    rows = connection.execute(query, {"ids": sql.as_json(job_ids)})
    return {row.id: Origin(row.source_id, _parts_in(row.parts or "[]")) for row in rows}


def members(connection: Connection, batch: int, parents: Collection[str]) -> list[Member]:
    """The jobs that are parts of these parents, withdrawn ones too."""
    query = (
        sa.select(jobs.c.id, jobs.c.variant, jobs.c.parts, endings.c.reason, endings.c.status)
        .outerjoin_from(jobs, endings, endings.c.job_id == jobs.c.id)
        .where(jobs.c.batch_id == batch, jobs.c.parent.in_(parents))
    )
    return [
        Member(row.id, row.variant, _parts_in(row.parts), row.reason, row.status == "succeeded")
        for row in connection.execute(query)
    ]


def families(database: Database, batch: int) -> Iterator[list[list[Member]]]:
    """Pages of the batch's parents in order, each as its current jobs of one variant."""
    earlier = jobs.alias()
    follows = sa.exists().where(
        *(earlier.c[name] == jobs.c[name] for name in ("batch_id", "parent")),
        earlier.c.variant + "" == jobs.c.variant,  # these two are kept from choosing the index
        earlier.c.position + 0 < jobs.c.position,
        is_current(earlier),
    )
    firsts = sa.select(jobs.c.position, jobs.c.parent, jobs.c.variant).where(
        jobs.c.batch_id == batch, (jobs.c.parent + "").is_not(None), is_current(jobs), ~follows
    )
    for rows in _pages(database, firsts):
        found: dict[tuple[str, str], list[Member]] = {(r.parent, r.variant): [] for r in rows}
        with database.read() as connection:
            for member in members(connection, batch, {row.parent for row in rows}):
                if member.reason != "withdrawn":
                    found.get((member.parts[-1].parent, member.variant), []).append(member)
        yield [family for family in found.values() if family]


def every_part(database: Database, batch: int) -> Iterator[Part]:
    query = sa.select(jobs.c.position, jobs.c.parts).where(
        jobs.c.batch_id == batch, jobs.c.parts.is_not(None)
    )
    return (_parts_in(row.parts)[-1] for rows in _pages(database, query) for row in rows)


def count_whole(connection: Connection, batch: int) -> int:
    """The batch's current jobs that are no part of anything."""
    whole = jobs.c.batch_id == batch, jobs.c.parent.is_(None), is_current(jobs)
    return connection.execute(sa.select(sa.func.count()).where(*whole)).scalar_one()


def field_of(connection: Connection, job_ids: Sequence[int], name: str) -> dict[int, Any]:
    """One key of each job's metadata."""
    query = sa.select(jobs.c.id, sa.cast(jobs.c.metadata, sa.Text))
    query = query.where(sql.among(sql.is_postgres(connection), jobs.c.id))
    rows = connection.execute(query, {"ids": sql.as_json(job_ids)})
    return {job_id: msgspec.json.decode(text or "{}").get(name) for job_id, text in rows}


def _pages(database: Database, query: sql.Query) -> Iterator[Sequence[Any]]:
    after, query = 0, query.order_by(jobs.c.position).limit(_PAGE)
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(jobs.c.position > after)).all()
        if not rows:
            return
        yield rows
        after = rows[-1].position


_LABELS_AT_ONCE = 5000
_decode_parts = msgspec.json.Decoder(list[Part]).decode

Document = dict[int, Part]  # the current jobs that are the parts of one row, in order


def has_parts(connection: Connection, batch_id: int) -> bool:
    parts = sa.exists().where(jobs.c.batch_id == batch_id, jobs.c.parent.is_not(None))
    return bool(connection.scalar(sa.select(parts)))


def documents_of(connection: Connection, job_ids: Sequence[int]) -> dict[int, Document]:
    """The document that each job is a part of, if it is."""
    key = jobs.c.batch_id, jobs.c.parent, jobs.c.variant
    theirs = sa.select(*key).where(jobs.c.id.in_(job_ids), jobs.c.parent.is_not(None))
    parents = theirs.distinct().subquery()
    fellows = sa.select(jobs.c.id, jobs.c.parts, *key).where(is_current(jobs))
    fellows = fellows.join_from(parents, jobs, sa.and_(*map(eq, key, parents.c)))
    found: dict[int, Document] = {}
    documents: dict[tuple[Any, ...], Document] = {}
    for job_id, parts, *values in connection.execute(fellows.order_by(jobs.c.position + 0)):
        if (part := _decode_parts(parts)[-1]).split is not None:
            found[job_id] = documents.setdefault(tuple(values), {})
            found[job_id][job_id] = part
    return found


def split_from(connection: Connection, job_ids: Sequence[int]) -> dict[int, str]:
    """The id of the document that each job is or was a part of, if any."""
    query = sa.select(jobs.c.id, jobs.c.parts).where(jobs.c.id.in_(job_ids))
    rows = connection.execute(query.where(jobs.c.parent.is_not(None)))
    lasts = ((job_id, _decode_parts(parts)[-1]) for job_id, parts in rows)
    return {job_id: part.parent for job_id, part in lasts if part.split is not None}


def label(database: Database, batch: str, layout: str, labels: Iterable[tuple[int, str]]) -> None:
    new = sql.records(database.postgres, id=sa.BigInteger(), label=sa.Text())
    changed = jobs.c.id == new.c.id, jobs.c.label.is_distinct_from(new.c.label)
    relabel = jobs.update().where(*changed).values(label=new.c.label)
    records = ({"id": job_id, "label": text} for job_id, text in labels)
    while page := list(islice(records, _LABELS_AT_ONCE)):
        with database.write() as connection:
            connection.execute(relabel, {"records": sql.as_json(page)})
    with database.write() as connection:
        connection.execute(batches.update().filter_by(name=batch).values(frame=layout))


def labels(connection: Connection, batch_id: int) -> tuple[str | None, dict[int, str]]:
    """What `label` stored: the layout, if the batch has had a frame, and each job's label."""
    layout = connection.scalar(sa.select(batches.c.frame).filter_by(id=batch_id))
    query = sa.select(jobs.c.id, jobs.c.label).filter_by(batch_id=batch_id)
    return layout, {row.id: row.label for row in connection.execute(query)} if layout else {}
