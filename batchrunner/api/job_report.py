"""One job, turn by turn and call by call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import pairwise, takewhile, zip_longest
from typing import Any

from batchrunner.answer.chain import Answer, Chain
from batchrunner.answer.history import replay
from batchrunner.api.reports import Result
from batchrunner.core.conversation import prompt_of
from batchrunner.core.events import Judgement, ToolResults, Verdict
from batchrunner.core.hold import Advice
from batchrunner.core.job import Job
from batchrunner.core.settings import without
from batchrunner.core.steps import Ending
from batchrunner.store import events, history, origins
from batchrunner.store.database import Database
from batchrunner.store.events import StoredCall, StoredEvent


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
class TurnReport:
    """What the user says at one turn of a job, and its answer so far."""

    number: int  # from 1
    said: str
    asked: bool = False
    answer: str = ""
    pieces: list[str] = field(default_factory=list)  # the answer, parted at its seams
    doubts: list[str] = field(default_factory=list)
    approved: bool = False
    corrected_from: str | None = None  # the model's own text, if the answer is a person's
    exchanges: list[tuple[str, str]] = field(default_factory=list)  # earlier tries, and re-asks


@dataclass(frozen=True, kw_only=True)
class VerdictReport:
    kind: str  # approve, discard or refuse
    text: str | None
    turn: int | None
    at: datetime
    overruled: str | None  # the failed check
    undone: bool = False


@dataclass(frozen=True, kw_only=True)
class JobReport:
    result: Result
    calls: list[CallReport]
    pieces: list[str]  # the answer so far, parted at its seams
    corrected_from: str | None = None  # the model's own text, if the output is a person's
    # Since the request and before this answer: each earlier answer, and the user's reply to it.
    exchanges: list[tuple[str, str]] = field(default_factory=list)
    turns: list[TurnReport] = field(default_factory=list)  # one, unless it is a conversation
    turn: int = 1  # the one that it is in review for, or else the last that it reached
    verdicts: list[VerdictReport] = field(default_factory=list)  # oldest first
    cause: str = ""  # `detail` is this, and then the advice
    advice: list[Advice] = field(default_factory=list)
    source_id: int | None = None  # the job whose answer gave its row
    part: tuple[str, int, int] | None = None  # of which row, its number, and how many there are


def job_report(database: Database, result: Result) -> JobReport:
    with database.read() as connection:
        (record,) = history.read(connection, [result["job_id"]])
        origin = origins.origins_of(connection, [record.id])[record.id]
        stored, happened = events.everything(connection, record.id)
    chain = replay(record.job, record.history)
    if result["status"] in ("review", "succeeded"):
        chain.settle()
    turns = list(_turns(record.job, chain, result))
    last = turns[len(chain.earlier)]
    doubted = (turn for turn in turns if result["reason"] in turn.doubts and not turn.approved)
    ending = record.decide()
    if not isinstance(ending, Ending) or ending.detail != result["detail"]:
        # It took a server's limits to end it so, or an earlier release's words.
        ending = Ending("failed", "finished", cause=result["detail"] or "")
    return JobReport(
        result=result,
        calls=[_call_report(call, happened) for call in stored],
        pieces=last.pieces,
        corrected_from=last.corrected_from,
        exchanges=[(turn.text, turn.said) for turn in chain.turns if turn.said],
        turns=turns,
        turn=next(doubted, last).number,
        verdicts=_verdicts(happened),
        cause=ending.cause,
        advice=list(ending.advice),
        source_id=origin.source_id,
        part=next(((one.parent, one.number, one.count) for one in reversed(origin.parts)), None),
    )


def _turns(job: Job, chain: Chain, result: Result) -> Iterator[TurnReport]:
    said = [prompt_of(without(job.request, "turns")), *job.request.get("turns", ())]
    text = result["output"] or result["partial_output"] or chain.answer
    doubts: list[str] = [*chain.all_doubts(job)]
    if not chain.earlier:
        doubts = result["doubts"]
    elif "low_confidence" in result["doubts"]:
        doubts.append("low_confidence")
    # A list of tool calls, or JSON out of its fence, is no longer the joined text.
    seams = chain.seams if text == chain.answer else []
    last = Answer(text, (), seams, len(chain.turns), chain.approval, chain.corrected_from)
    begins = 0
    for number, answer in enumerate([*chain.earlier, last], 1):
        places = pairwise([0, *answer.seams, len(answer.text)])
        yield TurnReport(
            number=number,
            said=said[number - 1],
            asked=chain.latest is not None,
            answer=answer.text,
            pieces=[answer.text[start:end] for start, end in places if start < end],
            doubts=list(dict.fromkeys(doubts if answer is last else answer.doubts)),
            approved=answer.approval is not None,
            corrected_from=answer.corrected_from,
            exchanges=[(t.text, t.said) for t in chain.turns[begins : answer.at] if t.said],
        )
        begins = answer.at + 1
    for number in range(len(chain.earlier) + 1, len(said)):
        yield TurnReport(number=number + 1, said=said[number])


def _verdicts(happened: Sequence[StoredEvent]) -> list[VerdictReport]:
    reports: list[VerdictReport] = []
    for one in happened:
        match one.event:
            case Verdict(kind="undo"):
                at = max(at for at, report in enumerate(reports) if not report.undone)
                reports[at] = replace(reports[at], undone=True)
            case Verdict(kind=kind, text=text, turn=turn, miss=miss):
                reports.append(
                    VerdictReport(kind=kind, text=text, turn=turn, at=one.at, overruled=miss)
                )
    return reports


def _call_report(stored: StoredCall, happened: Sequence[StoredEvent]) -> CallReport:
    call, reply = stored.call, stored.call.reply
    since = [
        one.event
        for one in happened
        if one.after_call >= stored.seq and one.attempt >= call.attempt
    ]
    results = next((event.results for event in since if isinstance(event, ToolResults)), ())
    # What was judged after a verdict is the person's text, not this call's.
    own = takewhile(
        lambda event: not isinstance(event, Verdict),
        (one.event for one in happened if one.after_call == stored.seq),
    )
    judgement = next((e for e in reversed([*own]) if isinstance(e, Judgement)), Judgement())
    tools = [
        ToolUse(
            name=asked.name,
            arguments=asked.arguments,
            result=result.content if result else None,
            is_error=bool(result and result.is_error),
        )
        for asked, result in zip_longest(reply.tool_calls, results)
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
        miss=judgement.miss,
        score=judgement.score,
    )
