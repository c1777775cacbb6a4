"""A job's history as rows: its calls in one table, and all else that happened in another."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer.reuse import as_answered
from batchrunner.core.call import Call
from batchrunner.core.events import Event, Occurrence
from batchrunner.store import sql
from batchrunner.store.call_rows import READABLE, call_from
from batchrunner.store.schema import calls, events, jobs

_decode = msgspec.json.Decoder(Occurrence).decode
_VERDICT = '{"type":"verdict"'
_UNDO = f'{_VERDICT},"kind":"undo"'


class StoredCall(Struct):
    seq: int
    late: bool
    endpoint: str
    model: str
    call: Call


class StoredEvent(Struct):
    after_call: int
    attempt: int
    at: datetime
    event: Occurrence


def histories(connection: Connection, job_ids: Collection[int]) -> dict[int, list[Event]]:
    """What each job's state follows from: not a late call, nor an attempt that was left behind."""
    placed: list[tuple[int, int, int, Event]] = []
    if job_ids:
        postgres, ids = sql.is_postgres(connection), {"ids": sql.as_json(list(job_ids))}
        for row in connection.execute(_counting(postgres, calls), ids):
            placed.append((row.job_id, row.seq, 0, as_answered(call_from(row))))
        for row in connection.execute(_counting(postgres, events), ids):
            placed.append((row.job_id, row.after_call, row.seq, _decode(row.body)))
    found: dict[int, list[Event]] = defaultdict(list)
    for job_id, _, _, event in sorted(placed, key=lambda one: one[:3]):
        found[job_id].append(event)
    return found


def everything(connection: Connection, job_id: int) -> tuple[list[StoredCall], list[StoredEvent]]:
    """Of all attempts, for a person to read."""
    made = connection.execute(sa.select(*READABLE).filter_by(job_id=job_id).order_by(calls.c.seq))
    its_calls = [StoredCall(r.seq, r.late, r.endpoint, r.model, call_from(r)) for r in made]
    rest = connection.execute(events.select().filter_by(job_id=job_id).order_by(events.c.seq))
    return its_calls, [StoredEvent(r.after_call, r.attempt, r.at, _decode(r.body)) for r in rest]


def append(connection: Connection, happened: Mapping[int, Sequence[Occurrence]]) -> None:
    """After each job's stored calls, in its present attempt. The caller has locked the jobs."""
    rows = [
        {"job_id": job_id, "nth": nth, "body": sql.as_json(event)}
        for job_id, its in happened.items()
        for nth, event in enumerate(its, 1)
    ]
    if rows:
        connection.execute(_append(sql.is_postgres(connection)), {"records": sql.as_json(rows)})


def has_history(job_id: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    return _latest(calls, job_id) + _latest(events, job_id) > 0


def _latest(table: sa.Table, job_id: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    latest = sa.select(sa.func.max(table.c.seq)).where(table.c.job_id == job_id)
    return sa.func.coalesce(latest.scalar_subquery(), 0)


@cache
def _counting(postgres: bool, table: sa.Table) -> sql.Query:
    rows = sa.select(*READABLE).where(~calls.c.late) if table is calls else events.select()
    return rows.join_from(table, jobs, jobs.c.id == table.c.job_id).where(
        sql.among(postgres, table.c.job_id), table.c.attempt >= jobs.c.inherits_from
    )


@cache
def _append(postgres: bool) -> sa.Insert:
    new = sql.records(postgres, job_id=sa.BigInteger(), nth=sa.Integer(), body=sa.Text())
    attempt = sa.select(jobs.c.attempt).where(jobs.c.id == new.c.job_id).scalar_subquery()
    seq, after = _latest(events, new.c.job_id) + new.c.nth, _latest(calls, new.c.job_id)
    rows = sa.select(new.c.job_id, seq, after, attempt, sql.TimeAt(sql.Clock()), new.c.body)
    return events.insert().from_select(events.c.keys(), rows)


def has_verdict() -> sa.ColumnElement[bool]:
    """Whether a person's verdict stands on the job, or on one of its turns."""
    weight = sa.case((events.c.body.startswith(_UNDO), -1), else_=1)
    its = events.c.job_id == jobs.c.id, events.c.attempt >= jobs.c.inherits_from
    standing = sa.select(sa.func.sum(weight)).where(*its, events.c.body.startswith(_VERDICT))
    return sa.func.coalesce(standing.scalar_subquery(), 0) > 0
