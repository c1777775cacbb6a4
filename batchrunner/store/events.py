"""A job's history as rows: its calls in one table, and all else that happened in another."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer.reuse import as_answered
from batchrunner.core.call import (
    Call,
    Cause,
    Mark,
    Method,
    Reply,
    ToolCall,
    Usage,
)
from batchrunner.core.events import Event, Occurrence
from batchrunner.core.job import Lane
from batchrunner.store import sql
from batchrunner.store.schema import calls, events, jobs


class Notes(Struct, omit_defaults=True, gc=False):
    method: Method | None = None
    anchor: str = ""
    echoed: bool = False
    cause: Cause | None = None
    tool_calls: tuple[ToolCall, ...] | None = None
    native: Any = None
    wording: int = 0
    said: str = ""
    token: str | None = None
    unfinished: int = 0
    unbilled_usage: Usage | None = None


class CallRow(Struct, omit_defaults=True, gc=False):
    job_id: int
    attempt: int
    late: bool
    endpoint: str
    model: str
    kind: str
    outcome: str
    usage_missing: bool
    started_at: float
    finish_reason: str | None = None
    http_status: int | None = None
    request_id: str | None = None
    max_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    duration_ms: int | None = None
    error: str | None = None
    notes: str | None = None
    extra: str | None = None  # as text, or SQLite would parse it: log-probabilities are huge
    text: str | None = None
    reasoning: str | None = None
    via: str | None = None
    server: str | None = None
    request_key: str | None = None
    reused_from: str | None = None
    verdict: str | None = None
    verdict_at: float | None = None


def row_for(job_id: int, lane: Lane, call: Call, *, late: bool) -> CallRow:
    reply = call.reply
    notes = None
    of_call = call.method or call.said or call.unbilled_usage
    if of_call or reply.cause or reply.tool_calls or reply.native or reply.token:
        tool_calls = reply.tool_calls or None
        notes = sql.as_json(
            Notes(
                call.method,
                call.anchor,
                call.echoed,
                reply.cause,
                tool_calls,
                reply.native,
                call.wording,
                call.said,
                reply.token,
                reply.unfinished,
                call.unbilled_usage,
            )
        )
    return CallRow(
        job_id,
        call.attempt,
        late,
        lane.endpoint,
        lane.model,
        call.kind,
        reply.outcome,
        reply.usage_missing,
        call.started_at,
        reply.finish_reason,
        reply.http_status,
        reply.request_id,
        call.max_tokens,
        reply.input_tokens,
        reply.output_tokens,
        reply.cached_tokens,
        reply.reasoning_tokens,
        reply.cost_usd,
        call.duration_ms,
        reply.error,
        notes,
        None if reply.extra is None else sql.as_json(reply.extra),
        reply.text or None,
        reply.reasoning or None,
        None if call.via == "live" else call.via,
        call.server,
        call.request_key,
        call.reused_from,
        sql.as_json(call.verdict) if call.verdict else None,
        call.verdict.at if call.verdict else None,
    )


def call_from(row: sa.Row[*tuple[Any, ...]]) -> Call:
    """The Call in a row of `READABLE`."""
    notes = msgspec.json.decode(row.notes or "{}", type=Notes)
    reply = Reply(
        row.outcome,
        row.text or "",
        row.finish_reason,
        row.reasoning or "",
        notes.tool_calls or (),
        row.http_status,
        row.input_tokens,
        row.output_tokens,
        row.cached_tokens,
        row.reasoning_tokens,
        row.cost_usd,
        row.extra and msgspec.json.decode(row.extra),
        notes.native,
        row.request_id,
        row.error,
        cause=notes.cause,
        token=notes.token,
        unfinished=notes.unfinished,
    )
    return Call(
        reply,
        row.kind,
        row.attempt,
        row.max_tokens,
        notes.method,
        notes.anchor,
        notes.echoed,
        row.started_at.timestamp(),
        row.duration_ms,
        notes.wording,
        notes.said,
        row.server,
        row.via or "live",
        row.request_key,
        row.reused_from,
        notes.unbilled_usage,
        row.verdict and msgspec.json.decode(row.verdict, type=Mark),
    )


READABLE = [sa.cast(c, sa.Text).label(c.name) if c.name == "extra" else c for c in calls.c]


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
