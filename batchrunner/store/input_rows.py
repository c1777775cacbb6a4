"""From jobs back to the input's rows: a document's parts, and a DataFrame's labels."""

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import eq
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.origin import Part
from batchrunner.store import sql
from batchrunner.store.database import Database
from batchrunner.store.reads import is_current
from batchrunner.store.schema import batches, jobs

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
