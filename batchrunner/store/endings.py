"""Moving jobs from the queue to their endings."""

from collections.abc import Sequence
from functools import cache

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.job import Doubt
from batchrunner.core.steps import Ending
from batchrunner.store import sql
from batchrunner.store.schema import endings, queue


class EndingRow(Struct, omit_defaults=True, gc=False):
    job_id: int
    batch_id: int
    status: str
    reason: str
    output: str | None = None
    partial_output: str | None = None
    detail: str | None = None
    reasoning: str | None = None
    doubts: tuple[Doubt, ...] | None = None
    confidence: float | None = None


def ending_row(job_id: int, batch_id: int, ending: Ending) -> EndingRow:
    whole = ending.status == "succeeded"
    return EndingRow(
        job_id,
        batch_id,
        ending.status,
        ending.reason,
        ending.text if whole else None,
        None if whole else ending.text or None,
        ending.detail,
        ending.reasoning or None,
        ending.doubts or None,
        ending.confidence,
    )


def end(connection: Connection, rows: Sequence[EndingRow]) -> None:
    """Move jobs, whose queue rows the caller has locked, from the queue to their endings."""
    if rows:
        postgres = sql.is_postgres(connection)
        connection.execute(_add_endings(postgres), {"records": sql.as_json(rows)})
        connection.execute(_dequeue(postgres), {"ids": sql.as_json([row.job_id for row in rows])})


@cache
def _add_endings(postgres: bool) -> sa.Insert:
    names = EndingRow.__struct_fields__
    new = sql.records(postgres, **{name: endings.c[name].type for name in names})
    rows = sa.select(*new.c, sql.TimeAt(sql.Clock()))
    return endings.insert().from_select([*names, "finished_at"], rows)


@cache
def _dequeue(postgres: bool) -> sa.Delete:
    return queue.delete().where(sql.among(postgres, queue.c.job_id))
