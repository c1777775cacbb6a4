"""One job, turn by turn and call by call."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise, zip_longest
from typing import Any

from batchrunner.answer.chain import replay
from batchrunner.api.reports import Result
from batchrunner.api.review import corrected_from
from batchrunner.store import reads
from batchrunner.store.database import Database


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    name: str
    arguments: str
    result: str | None  # None until the tool has run
    is_error: bool


@dataclass(frozen=True, kw_only=True)
class CallReport:
    """A row of `calls`, with how it continued the answer and the tools that it asked for."""

    seq: int
    attempt: int
    late: bool
    endpoint: str
    model: str
    kind: str
    method: str | None
    outcome: str
    finish_reason: str | None
    http_status: int | None
    request_id: str | None
    text: str
    reasoning: str
    tools: list[ToolUse]
    extra: dict[str, Any]
    error: str | None
    max_tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    started_at: datetime
    duration_ms: int | None
    via: str = "live"  # or batch, or reused
    server: str | None = None
    said: str = ""  # the user's message that this call added: a re-ask, or a scripted turn
    miss: str | None = None  # how the answer, as it stood after this call, failed a check
    score: float | None = None  # its confidence
    reused_from: str | None = None  # the job that bought the reply, as BATCH/ID
    missed: bool = False  # a continuation that could not be joined with proof


@dataclass(frozen=True, kw_only=True)
class JobReport:
    result: Result
    calls: list[CallReport]
    pieces: list[str]  # the answer so far, parted at its seams
    corrected_from: str | None = None  # the model's own text, if the output is a person's
    # Since the request and before this answer: each earlier answer, and the user's reply to it.
    exchanges: list[tuple[str, str]] = field(default_factory=list)


def job_report(database: Database, result: Result) -> JobReport:
    with database.read() as connection:
        job, counting, stored = reads.history(connection, result["job_id"])
        own = corrected_from(connection, result)
    chain = replay(job, counting)
    if result["status"] in ("review", "succeeded"):
        chain.settle()
    text = result["output"] or result["partial_output"] or chain.answer
    # A person's correction, or a list of tool calls, is no longer the joined text.
    seams = chain.seams if text == chain.answer else ()
    pieces = [text[start:end] for start, end in pairwise([0, *seams, len(text)]) if start < end]
    calls = [_call_report(call) for call in stored]
    exchanges = [(turn.text, turn.said) for turn in chain.turns if turn.said]
    return JobReport(
        result=result, calls=calls, pieces=pieces, corrected_from=own, exchanges=exchanges
    )


def _call_report(stored: reads.StoredCall) -> CallReport:
    call, reply = stored.call, stored.call.reply
    tools = [
        ToolUse(
            name=asked.name,
            arguments=asked.arguments,
            result=result.content if result else None,
            is_error=bool(result and result.is_error),
        )
        for asked, result in zip_longest(reply.tool_calls, call.tool_results or ())
        if asked
    ]
    return CallReport(
        seq=stored.seq,
        attempt=call.attempt,
        late=stored.late,
        endpoint=stored.endpoint,
        model=stored.model,
        kind=call.kind,
        method=call.method,
        outcome=reply.outcome,
        finish_reason=reply.finish_reason,
        http_status=reply.http_status,
        request_id=reply.request_id,
        text=reply.text,
        reasoning=reply.reasoning,
        tools=tools,
        extra=reply.extra or {},
        error=reply.error,
        max_tokens=call.max_tokens,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        cached_tokens=reply.cached_tokens,
        reasoning_tokens=reply.reasoning_tokens,
        cost_usd=reply.cost_usd,
        started_at=datetime.fromtimestamp(call.started_at, UTC),
        duration_ms=call.duration_ms,
        via=call.via,
        missed=reply.cause == "missed",
        server=call.server,
        reused_from=call.reused_from,
        said=call.said,
        miss=call.judgement.miss if call.judgement else None,
        score=call.judgement.score if call.judgement else None,
    )
