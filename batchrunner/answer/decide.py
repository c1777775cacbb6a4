"""The decision: a job's next step is a function of its stored calls.

A first call, a continuation, a restart after a crash and next week's `retry` all come here.
"""

from collections.abc import Sequence

import msgspec

from batchrunner.answer import seams
from batchrunner.answer.chain import Chain, replay
from batchrunner.answer.details import check_detail, detail, review_detail
from batchrunner.answer.doubts import MIN_TELLING_LIMIT, doubts_about
from batchrunner.core.call import NATURAL, Call
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Status, wants_json
from batchrunner.core.steps import Ending, Send, Step, Turn, UseTools
from batchrunner.core.text import estimate_tokens

MAX_DROPS = 20
MAX_PASSED_OVER = 20  # then to the back of the queue, and after as many again, failed
MAX_WORKERS_LOST = 5


def decide(job: Job, calls: Sequence[Call], traits: Traits) -> Step:
    if not calls:
        return Send("first", _own_limit(job, traits))
    resumes = traits.method == "prefill" and (traits.resumes_json or not wants_json(job.request))
    chain = replay(job, calls, resumes=resumes)
    if chain.prefill_rejected:
        traits, resumes = msgspec.structs.replace(traits, method="prompt"), False

    step = _follow(job, chain, traits)
    if isinstance(step, Ending):
        return step
    if reason := _worn_out(job, chain, calls[-1]):
        return _end(chain, "failed", reason, calls[-1])
    if resumes and chain.stump:
        limit = chain.stump.opened_by.max_tokens
        # Never so little that a stop at the limit would go undoubted.
        rest = limit and max(min(limit, MIN_TELLING_LIMIT), limit - chain.stump.tokens)
        return Send("continuation", rest, chain.turns, chain.stump.turn, "prefill")
    return step


def given_up(job: Job, calls: Sequence[Call], status: Status, reason: str) -> Ending:
    """An ending for a cause outside the job's calls. It keeps the text so far."""
    return _end(replay(job, calls), status, reason, None)


def _follow(job: Job, chain: Chain, traits: Traits) -> Step:
    """The step after the latest call that the server saw through."""
    last = chain.last
    if last is None:
        return Send("first", _own_limit(job, traits))
    outcome = last.reply.outcome
    if outcome == "refused":
        return _end(chain, "refused", outcome, last)
    if outcome == "paused" or (outcome == "tool_use" and job.policy.use_tools):
        return _go_round(job, chain, last, traits)
    if outcome not in NATURAL and outcome != "output_limit":
        return _end(chain, "failed", outcome, last)
    if chain.stalled:
        return _end(chain, "failed", "no_progress", last)
    if chain.stopped:
        return _succeed(job, chain, last, "stop_sequence")
    if outcome == "output_limit":
        return _after_cut(job, chain, last, traits)
    return _succeed(job, chain, last, outcome)


def _worn_out(job: Job, chain: Chain, latest: Call) -> str | None:
    used = chain.used
    if used.workers_lost >= MAX_WORKERS_LOST:
        return "worker_lost"
    if used.drops_in_a_row > job.policy.max_retries or used.drops >= MAX_DROPS:
        return "dropped"
    just_busy = latest.reply.outcome == "busy" and latest.attempt == job.attempt
    if just_busy and (job.policy.on_busy == "fail" or used.passed_over >= 2 * MAX_PASSED_OVER):
        return "busy"
    return None


def _go_round(job: Job, chain: Chain, last: Call, traits: Traits) -> Step:
    pending = last.reply.outcome == "tool_use" and last.tool_results is None
    if chain.used.turns + pending > job.policy.max_turns:
        return _end(chain, "failed", "turn_limit", last)
    if pending:
        return UseTools(last.reply.tool_calls)
    return Send("turn", _own_limit(job, traits), chain.turns)


def _after_cut(job: Job, chain: Chain, last: Call, traits: Traits) -> Step:
    policy = job.policy
    if policy.on_length == "fail":
        return _end(chain, "failed", "output_limit", last)
    if policy.on_length == "continue" and _can_continue(job, chain, last, traits):
        if chain.used.continuations < policy.max_continuations:
            return _continuation(job, chain, last, traits)
    elif chain.used.expansions < policy.max_expansions:
        reached = chain.limit or last.reply.output_tokens or max(estimate_tokens(chain.text), 256)
        limit = _capped(max(2 * reached, _own_limit(job, traits) or 0), traits)
        if limit > reached:
            return Send("expansion", limit, chain.turns)
    return _end(chain, "failed", "continuation_limit", last)


def _can_continue(job: Job, chain: Chain, last: Call, traits: Traits) -> bool:
    reply = last.reply
    return (
        bool(seams.stem(chain.text))
        and not reply.tool_calls
        and bool(reply.text or not reply.reasoning)
        and (traits.resumes_json or not wants_json(job.request))
    )


def _continuation(job: Job, chain: Chain, last: Call, traits: Traits) -> Send:
    anchor = seams.choose_anchor(chain.text) if traits.method == "prompt" else ""
    limit = _own_limit(job, traits)
    if chain.used.expansions:
        limit = chain.limit  # the job's own has proved too small
    if limit:
        limit = _capped(limit + max(estimate_tokens(anchor), len(anchor.encode()) // 3), traits)
    partial = Turn(chain.text, last.reply)
    return Send("continuation", limit, chain.turns, partial, traits.method, anchor)


def _succeed(job: Job, chain: Chain, last: Call, reason: str) -> Ending:
    ending = _end(chain, "succeeded", reason, last)
    if reason == "tool_use":
        tool_calls = last.reply.tool_calls
        ending.text = msgspec.json.encode([call.in_chat_form() for call in tool_calls]).decode()
        if not last.reply.arguments_parse:
            ending.status, ending.reason = "failed", "check_failed"
            ending.detail = check_detail("a tool call's arguments are not JSON")
            return ending
    elif not ending.text or ending.text.isspace():
        return _end(chain, "failed", "empty", last)
    ending.doubts += doubts_about(job.request, last, ending.text)
    for doubt in ending.doubts:
        if doubt in job.policy.review_on:
            ending.status, ending.reason, ending.detail = "review", doubt, review_detail(doubt)
            break
    return ending


def _end(chain: Chain, status: Status, reason: str, call: Call | None) -> Ending:
    explained = None if reason == "finished" else detail(reason, call)
    return Ending(status, reason, chain.answer, explained, chain.reasoning, chain.doubts)


def _own_limit(job: Job, traits: Traits) -> int | None:
    return job.request.get("max_tokens") or traits.default_limit


def _capped(limit: int, traits: Traits) -> int:
    return min(limit, traits.max_output_tokens or limit)
