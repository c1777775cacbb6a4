"""Which stored reply an equal request may take, and the copy that it gets."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from batchrunner.answer import fallbacks
from batchrunner.answer.history import replay
from batchrunner.core.call import BROKEN_OFF, NATURAL, PASSED, Call, Mark
from batchrunner.core.events import History, Verdict, VerdictKind
from batchrunner.core.job import Job, Reason
from batchrunner.core.steps import Ending, Send, Step

# The model had its say. A fault of the server may not come again, so it is never reused.
ANSWERED = PASSED | {"refused"}
_MARKS: dict[Reason | None, VerdictKind] = {
    "approved": "approve",
    "discarded": "discard",
    "marked_refused": "refuse",
}


class Stored(Struct, gc=False):
    """A call that was made for the same request."""

    job_id: int
    label: str  # of the job that bought it
    succeeded: bool  # how its job stands now
    call: Call


def choose(
    found: Iterable[Stored], job_id: int, held: Sequence[Call], *, resumes: bool
) -> Stored | None:
    """The best reply that the job does not hold yet. `resumes`: a stump could be finished."""
    found = sorted(found, key=lambda one: one.call.verdict.at if one.call.verdict else 0)
    # A verdict is on the answer, whichever copy of it the person read, and the latest stands.
    verdicts = {_identity(one.call): one.call.verdict for one in found}
    taken = {_identity(call) for call in held}
    usable = []
    for one in found:
        verdict = verdicts[identity := _identity(one.call)]
        if identity not in taken and _is_usable(one.call, verdict, resumes):
            kept = verdict if verdict and verdict.kind != "undo" else None
            usable.append(replace(one, call=replace(one.call, verdict=kept)))
    return max(usable, key=lambda one: _merit(one, job_id), default=None)


def copy(stored: Stored, job: Job, send: Send, now: float) -> Call:
    """The job runs its own tools, meets its own checks and judges a seam by its own `review_on`."""
    call = stored.call
    if send.partial and call.method == "prompt":
        call = replace(call, reply=fallbacks.judge_seam(job, send.partial, call))
    outcome = "interrupted" if call.reply.outcome in BROKEN_OFF else call.reply.outcome
    return replace(
        call,
        reply=replace(call.reply, outcome=outcome, request_id=None, cost_usd=0.0),
        kind=send.kind,
        attempt=job.attempt,
        started_at=now,
        duration_ms=None,
        via="reused",
        reused_from=stored.label,
    )


def verdicts_on(job: Job, history: History, copy: Call) -> tuple[Verdict, ...]:
    """A verdict comes with the copy that ends `history`, unless this job goes on from it."""
    if not (mark := copy.verdict):
        return ()
    if mark.kind == "refuse":
        return (Verdict("refuse"),)
    unsaid = job.request.get("turns", ())[len(replay(job, history).earlier) :]
    goes_on = unsaid or (copy.reply.tool_calls and job.policy.use_tools)
    return () if mark.text is None or goes_on else (Verdict("approve", mark.text, miss=mark.miss),)


def marks_for(job: Job, history: History, ending: Step, now: float) -> tuple[Mark, Mark]:
    """For the job's calls after a verdict: the mark on its last, and that on the others."""
    reason = ending.reason if isinstance(ending, Ending) else None
    mark = last = Mark(_MARKS.get(reason, "undo"), now)
    chain = replay(job, history)
    if isinstance(ending, Ending) and reason == "approved":
        last = replace(mark, text=ending.text, miss=chain.approval and chain.approval.miss)
    elif mark.kind == "refuse":  # the other turns of a conversation may be good answers
        mark = Mark("undo", now)
        last = mark if chain.earlier and not chain.looks_refused(job) else last
    return last, mark


def as_billed(call: Call) -> Call:
    """A copy as it is stored. Its reply's usage is set aside, since decisions still read that."""
    reply = call.reply
    free = replace(reply, input_tokens=0, output_tokens=0, cached_tokens=0, reasoning_tokens=0)
    usage = reply.input_tokens, reply.output_tokens, reply.reasoning_tokens
    return replace(call, reply=free, unbilled_usage=usage)


def as_answered(call: Call) -> Call:
    """The reverse of `as_billed`."""
    if call.unbilled_usage:
        reply = call.reply
        reply.input_tokens, reply.output_tokens, reply.reasoning_tokens = call.unbilled_usage
    return call


def _identity(call: Call) -> tuple[object, ...]:
    reply = call.reply
    outcome = reply.outcome if reply.outcome in ANSWERED else None
    tool_calls = tuple((one.name, one.arguments) for one in reply.tool_calls)
    return call.request_key, call.wording, outcome, reply.text, tool_calls


def _is_usable(call: Call, verdict: Mark | None, resumes: bool) -> bool:
    if verdict and verdict.kind == "discard":
        return False
    reply = call.reply
    if reply.outcome in ANSWERED or (verdict and verdict.text is not None):
        return True
    is_stump = reply.outcome in BROKEN_OFF and call.method in (None, "prefill")
    return is_stump and resumes and bool(reply.text) and not reply.tool_calls


def _merit(one: Stored, job_id: int) -> tuple[object, ...]:
    call = one.call
    return (
        call.verdict.at if call.verdict else 0,
        call.reply.outcome in ANSWERED and call.reply.cause not in ("missed", "token"),
        one.job_id == job_id,  # so that undoing an edit gives the same answer back
        one.succeeded,
        call.reply.outcome in NATURAL,
        call.started_at,
    )
