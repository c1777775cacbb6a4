"""What follows a piece of an answer: one more call, or the reason why there is none."""

from batchrunner.answer import seams
from batchrunner.answer.chain import Chain
from batchrunner.answer.doubts import MIN_TELLING_LIMIT
from batchrunner.core.call import Call
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy, Reason, wants_json
from batchrunner.core.steps import Send, Turn
from batchrunner.core.text import estimate_tokens

INSTRUCTION = (
    "Your answer was cut off. It ends with the text between these tags:\n\n"
    "<anchor>{anchor}</anchor>\n\n"
    "Begin your reply by repeating that text exactly, without the tags, and carry "
    "straight on to the end of the answer. Add no introduction and no new code fence."
)


def own_limit(job: Job, traits: Traits) -> int | None:
    return job.request.get("max_tokens") or traits.default_limit


def resumes_stumps(job: Job, traits: Traits) -> bool:
    return traits.method == "prefill" and (traits.resumes_json or not wants_json(job.request))


def of_stump(job: Job, chain: Chain, traits: Traits) -> Send | None:
    """The call that finishes what a broken-off one wrote, if there is such text and a way."""
    if not chain.stump or chain.prefill_rejected or not resumes_stumps(job, traits):
        return None
    limit = chain.stump.opened_by.max_tokens
    # Never so little that a stop at the limit would go undoubted.
    rest = limit and max(min(limit, MIN_TELLING_LIMIT), limit - chain.stump.tokens)
    return Send("continuation", rest, chain.turns, chain.stump.turn, "prefill")


def after_piece(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | Reason:
    """`last` was cut or stopped naturally. A reason that succeeds says that the text is whole."""
    if chain.stalled:
        return "no_progress"
    if chain.stopped:
        return "stop_sequence"
    match last.reply.outcome:
        case "finished" | "stop_sequence" | "tool_use" as natural:
            return natural
    if job.policy.on_length == "fail":
        return "output_limit"
    return _past_the_cut(job, chain, last, traits) or "continuation_limit"


def may_continue(policy: Policy, continuations: int) -> bool:
    return policy.on_length == "continue" and continuations < policy.max_continuations


def expanded_limit(job: Job, expansions: int, reached: int, traits: Traits) -> int | None:
    """The limit at which to ask again from the start, if one more such call is allowed."""
    if job.policy.on_length == "fail" or expansions >= job.policy.max_expansions:
        return None
    limit = _capped(max(2 * reached, own_limit(job, traits) or 0), traits)
    return limit if limit > reached else None


def continued_limit(limit: int, anchor: str, traits: Traits) -> int:
    return _capped(limit + max(estimate_tokens(anchor), len(anchor.encode()) // 3), traits)


def _past_the_cut(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | None:
    if job.policy.on_length == "continue" and _can_continue(job, chain, last, traits):
        allowed = may_continue(job.policy, chain.used.continuations)
        return _continuation(job, chain, last, traits) if allowed else None
    reached = chain.limit or last.reply.output_tokens or max(estimate_tokens(chain.text), 256)
    limit = expanded_limit(job, chain.used.expansions, reached, traits)
    return Send("expansion", limit, chain.turns) if limit else None


def _can_continue(job: Job, chain: Chain, last: Call, traits: Traits) -> bool:
    reply = last.reply
    return (
        bool(seams.stem(chain.text))
        and not reply.tool_calls
        and bool(reply.text or not reply.reasoning)
        and ((traits.resumes_json and not chain.prefill_rejected) or not wants_json(job.request))
    )


def _continuation(job: Job, chain: Chain, last: Call, traits: Traits) -> Send:
    method = "prompt" if chain.prefill_rejected else traits.method
    anchor = seams.choose_anchor(chain.text) if method == "prompt" else ""
    # After an expansion, the job's own limit has proved too small.
    limit = chain.limit if chain.used.expansions else own_limit(job, traits)
    return Send(
        "continuation",
        limit and continued_limit(limit, anchor, traits),
        chain.turns,
        Turn(chain.text, last.reply),
        method,
        anchor,
        anchor and INSTRUCTION.format(anchor=anchor),
    )


def _capped(limit: int, traits: Traits) -> int:
    return min(limit, traits.max_output_tokens or limit)
