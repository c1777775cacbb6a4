"""A Call as a row, and back."""

from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from batchrunner.core.call import (
    Call,
    Cause,
    Mark,
    Method,
    Reply,
    ToolCall,
    Usage,
)
from batchrunner.core.job import Lane
from batchrunner.store import sql
from batchrunner.store.schema import calls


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
