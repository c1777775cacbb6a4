"""What follows a piece of an answer: one more call, or the reason why there is none.

The ladder: the provider's token, prefill, a prompt in two wordings, and then an expansion. Where a
model has shown that prompts seldom work, the expansion comes first.
"""

import zlib
from collections.abc import Sequence

from batchrunner.answer import limits, seams, wordings
from batchrunner.answer.chain import Chain
from batchrunner.answer.doubts import MIN_TELLING_LIMIT
from batchrunner.answer.limits import own_limit
from batchrunner.core.call import Call, Kind
from batchrunner.core.conversation import prompt_of
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy, Reason, wants_json
from batchrunner.core.steps import Send, Turn
from batchrunner.core.text import estimate_tokens

_OFTEN = 0.2  # a model that fails so many prompted chains also writes on past an answer's end
_STILL_TRY = 12  # one job in so many, in case the model does better with other prompts


def begin(
    job: Job,
    traits: Traits,
    chain: Chain | None = None,
    kind: Kind = "first",
    turns: Sequence[Turn] = (),
    limit: int | None = None,
) -> Send:
    """The call that begins an answer. A token must be asked for before it is needed."""
    resumable = (
        _asks_for_tokens(job, traits)
        and not (chain and chain.used.failed_tokens)
        and not (turns and turns[-1].reply.outcome == "paused")  # which would need a token itself
    )
    return Send(kind, limit or own_limit(job, traits), tuple(turns), resumable=resumable)


def resumes_stumps(job: Job, traits: Traits) -> bool:
    return traits.method == "prefill" and (traits.resumes_json or not wants_json(job.request))


def of_stump(job: Job, chain: Chain, traits: Traits) -> Send | None:
    """The call that finishes what a broken-off one wrote, if there is such text and a way."""
    if not chain.stump or chain.prefill_rejected or not resumes_stumps(job, traits):
        return None
    limit = chain.stump.opened_by.max_tokens
    # Never so little that a stop at the limit would go undoubted.
    rest = limit and max(min(limit, MIN_TELLING_LIMIT), limit - chain.stump.tokens)
    partial = Turn(str(chain.stump.text), chain.stump.reply)
    return Send("continuation", rest, chain.turns, partial, "prefill")


def after_piece(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | Reason:
    """`last` was cut or stopped naturally. A reason that succeeds says that the text is whole."""
    if chain.stalled:
        return "no_progress"
    if chain.stopped:
        return "stop_sequence"
    match last.reply.outcome:
        case "finished" | "stop_sequence" | "tool_use" as natural:
            return natural
    if send := _within_the_limit(job, chain, last, traits):
        return send
    if job.policy.on_length == "fail":
        return "output_limit"
    return _past_the_cut(job, chain, last, traits) or _why_not(job, chain, traits)


def must_start_again(job: Job, chain: Chain, last: Call, traits: Traits) -> bool:
    """Whether `continue` could do no better than to expand."""
    return _continuation(job, chain, last, traits, None) is None


def may_continue(policy: Policy, continuations: int) -> bool:
    return policy.on_length == "continue" and continuations < policy.max_continuations


def may_expand(policy: Policy, expansions: int) -> bool:
    return policy.on_length != "fail" and expansions < policy.max_expansions


def prompts_mostly_fail(traits: Traits) -> bool:
    return traits.failed_chains > 0.5


def _within_the_limit(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | None:
    """A provider's cap on one request is not the job's limit, whatever `on_length` says."""
    if last.reply.cause != "request_cap":
        return None
    rest = last.max_tokens and last.max_tokens - limits.written_by(last)
    if rest is not None and rest <= 0:
        return None
    send = _continuation(job, chain, last, traits, rest)
    bounded = rest and send and send.method == "token"
    return send if bounded or chain.used.continuations < job.policy.max_continuations else None


def _past_the_cut(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | None:
    policy, used = job.policy, chain.used
    # After an expansion, the job's own limit has proved too small.
    limit = chain.limit if used.expansions else own_limit(job, traits)
    expansion = _expansion(job, chain, last, traits)
    if policy.on_length == "continue" and (send := _continuation(job, chain, last, traits, limit)):
        if may_continue(policy, used.continuations):
            return (_likely_in_vain(job, last, send, traits) and expansion) or send
        may_have_overrun = send.method == "prompt" and traits.failed_chains > _OFTEN
        if not (used.misses or may_have_overrun):  # then it is merely longer than the job allows
            return None
    return expansion


def _expansion(job: Job, chain: Chain, last: Call, traits: Traits) -> Send | None:
    """The answer again, at once at the highest limit: only what is written is billed."""
    if not may_expand(job.policy, chain.used.expansions):
        return None
    reached = chain.limit or last.reply.output_tokens or max(estimate_tokens(chain.answer), 256)
    begun_at = max(own_limit(job, traits) or 0, 0 if chain.used.expansions else reached)
    limit = limits.highest(begun_at, job.policy, traits)
    if traits.context_window and last.method is None:  # some servers reject what cannot fit
        limit = min(limit, traits.context_window - (last.reply.input_tokens or 0))
    if (limit := chain.cap.under(limit)) <= reached:
        return None
    send = begin(job, traits, chain, "expansion", chain.turns, limit)
    send.lower = limits.steps_down(reached, limit)
    return send


def _likely_in_vain(job: Job, last: Call, send: Send, traits: Traits) -> bool:
    """Whether to spare this answer a prompted chain. One that has made a join is seen through."""
    if send.method != "prompt" or last.method or not prompts_mostly_fail(traits):
        return False
    lot = zlib.crc32((prompt_of(job.request) + last.reply.text).encode(errors="replace"))
    return lot % _STILL_TRY != 0


def _continuation(
    job: Job, chain: Chain, last: Call, traits: Traits, limit: int | None
) -> Send | None:
    """The next piece by the best method that is left, if any is."""
    reply, text = last.reply, str(chain.text)
    send = Send("continuation", None, chain.turns, Turn(text, reply))
    sent, quote = seams.stem(text), ""
    prefills = traits.method == "prefill" and not chain.prefill_rejected
    restarts = wants_json(job.request) and not (prefills and traits.resumes_json)
    if chain.token and traits.resumption != "never":
        send.method, send.token, send.written = "token", chain.token, chain.written
        send.resumable = traits.resumption == "on_request"
    elif not sent or reply.tool_calls or chain.only_reasoned or restarts:
        return None
    elif prefills:
        send.method = "prefill"
    elif _may_prompt(job, chain):
        send.method, send.wording = "prompt", wordings.choose_wording(sent, chain.misses)
        send.anchor = wordings.choose_anchor(wordings.held_back(sent), limit)
        quote = wordings.quote(seams.shown(text, send.anchor), send.anchor, limit)
        send.instruction = wordings.WORDINGS[send.wording].format(quote=quote)
    else:
        return None
    send.max_tokens = limit and limits.continued(limit, quote, traits, chain.cap)
    return send


def _may_prompt(job: Job, chain: Chain) -> bool:
    """After text that goes round in a loop, a piece is sure to be a miss."""
    if chain.misses >= wordings.TRIES:
        return False
    needs_proof = "unverified_seam" in job.policy.review_on
    return not needs_proof or wordings.can_prove_a_join(seams.stem(str(chain.text)), chain.limit)


def _why_not(job: Job, chain: Chain, traits: Traits) -> Reason:
    prompts = chain.misses or (job.policy.on_length == "continue" and traits.method == "prompt")
    return "no_progress" if prompts and not _may_prompt(job, chain) else "continuation_limit"


def _asks_for_tokens(job: Job, traits: Traits) -> bool:
    return (
        traits.resumption == "on_request"
        and job.policy.on_length == "continue"
        and job.policy.via == "live"
        and "resumption" not in traits.unwanted
    )
