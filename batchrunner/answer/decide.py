"""The decision: a job's next step is a function of its stored calls.

A first call, a continuation, a restart after a crash and next week's `retry` all come here, and
every ending is made here.
"""

from collections.abc import Sequence

import msgspec

from batchrunner.answer import checks, continuation, waits
from batchrunner.answer.chain import Chain, replay
from batchrunner.answer.doubts import doubts_about
from batchrunner.answer.reasons import CORRECTED, REASONS, detail
from batchrunner.core.call import NATURAL, Call, Judgement
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Doubt, Job, Reason, offers_tools
from batchrunner.core.steps import Ending, Judge, Send, Step, UseTools

REASK = "That answer failed a check: {miss}\n\nWrite the whole answer again, corrected."


def decide(job: Job, calls: Sequence[Call], traits: Traits, *, waited: bool = True) -> Step:
    """`waited` is false straight after a call: one that got no answer is followed by a Wait."""
    if not calls:
        return continuation.begin(job, traits)
    chain = replay(job, calls, resumes=continuation.resumes_stumps(job, traits))
    latest = calls[-1]
    judgement = latest.judgement
    if judgement and judgement.attempt != job.attempt:
        judgement = None  # a retry may have changed the checks

    step = _approved(job, chain, calls, judgement) or _follow(job, chain, traits, judgement)
    if isinstance(step, Ending):
        return step
    if reason := waits.worn_out(job, chain.used, latest):
        return _end(chain, reason, latest)
    if not waited and (wait := waits.after(latest.reply, chain.used)):
        return wait
    return (isinstance(step, Send) and continuation.of_stump(job, chain, traits)) or step


def given_up(job: Job, calls: Sequence[Call], reason: Reason, note: str = "") -> Ending:
    """An ending for a cause outside the job's calls. It keeps the text so far."""
    return _end(replay(job, calls), reason, None, note)


def _approved(
    job: Job, chain: Chain, calls: Sequence[Call], judgement: Judgement | None
) -> Judge | Ending | None:
    """The step after a reused answer that a person approved, unless this job goes on from it."""
    copy = next((call for call in reversed(calls) if call.reply.cause != "worker_lost"), calls[-1])
    verdict = copy.verdict
    if not verdict or verdict.text is None or job.request.get("turns", ())[len(chain.answers) :]:
        return None
    if copy.reply.tool_calls and job.policy.use_tools:
        return None
    text, own_checks = verdict.text, checks.checks_of(job.request, job.policy)
    if own_checks and not judgement:
        return Judge(text, own_checks, None)
    if judgement and (miss := judgement.miss) and miss != verdict.miss:
        return Ending("failed", "check_failed", text, detail("check_failed", note=miss))
    said = detail("approved") if text == chain.settle().answer else CORRECTED
    return Ending("succeeded", "approved", text, said, "".join(chain.reasoning), verdict.doubts)


def _follow(job: Job, chain: Chain, traits: Traits, judgement: Judgement | None) -> Step:
    """The step after the latest call that the server saw through."""
    last = chain.last
    if last is None:
        return continuation.begin(job, traits, chain, chain.opening, chain.turns)
    outcome = last.reply.outcome
    if outcome == "paused" or (outcome == "tool_use" and job.policy.use_tools):
        return _go_round(job, chain, last, traits)
    if outcome not in NATURAL and outcome != "output_limit":
        assert outcome in REASONS
        return _end(chain, outcome, last)
    step = continuation.after_piece(job, chain, last, traits)
    if isinstance(step, Send):
        return step
    if REASONS[step].status != "succeeded":
        if chain.unproven:
            return _follow(job, chain.settle(), traits, judgement)
        ending = _end(chain, step, last)
        if step == "output_limit" and continuation.must_start_again(job, chain, last, traits):
            ending.detail = detail(step, last, restarts=True)
        return ending
    if step == "tool_use":
        return _tool_calls_as_output(job, chain, last)
    if not chain.answer.strip():
        return _end(chain, "empty", last)
    if unsaid := job.request.get("turns", ())[len(chain.answers) :]:
        return continuation.begin(job, traits, chain, "follow_up", chain.then(unsaid[0]))
    return _checked(job, chain, _whole(job, chain, step, last), traits, judgement)


def _go_round(job: Job, chain: Chain, last: Call, traits: Traits) -> Step:
    pending = last.reply.outcome == "tool_use" and last.tool_results is None
    if chain.used.turns + pending > job.policy.max_turns:
        return _end(chain, "turn_limit", last)
    if pending:
        return UseTools(last.reply.tool_calls)
    return continuation.begin(job, traits, chain, "turn", chain.turns)


def _tool_calls_as_output(job: Job, chain: Chain, last: Call) -> Ending:
    if not offers_tools(job.request):
        ending = _end(chain, "unexpected_tool_use", last)
    elif not last.reply.arguments_parse:
        ending = _end(chain, "check_failed", last, "a tool call's arguments are not JSON")
    else:
        ending = _whole(job, chain, "tool_use", last)
    ending.text = msgspec.json.encode([c.in_chat_form() for c in last.reply.tool_calls]).decode()
    return ending


def _whole(job: Job, chain: Chain, reason: Reason, last: Call) -> Ending:
    ending = _end(chain, reason, last)
    for doubt in (
        *chain.earlier_doubts,
        *chain.doubts,
        *doubts_about(job.request, last, ending.text),
    ):
        _doubt(job, ending, doubt)
    return ending


def _checked(
    job: Job, chain: Chain, ending: Ending, traits: Traits, judgement: Judgement | None
) -> Step:
    """What becomes of a whole answer, once its checks and its confidence have had their say."""
    policy = job.policy
    own_checks = checks.checks_of(job.request, policy)
    if not own_checks and not policy.confidence:
        return ending
    if judgement is None:
        return Judge(ending.text, own_checks, policy.confidence)
    if miss := judgement.miss:
        if ending.status == "review":  # the doubt may be why it missed, so a person still looks
            ending.detail = detail(ending.reason, note=f"it also failed a check: {miss}")
        elif chain.used.reasks < policy.reasks and not judgement.broken:
            said = REASK.format(miss=miss)
            return continuation.begin(job, traits, chain, "reask", chain.then(said))
        else:
            ending.status, ending.reason = "failed", "check_failed"
            ending.detail = detail("check_failed", note=miss)
    elif policy.confidence and (note := checks.shortfall(policy.confidence, judgement)):
        _doubt(job, ending, "low_confidence", note)
    return ending


def _doubt(job: Job, ending: Ending, doubt: Doubt, note: str = "") -> None:
    """Every doubt is listed, and the first that the job's `review_on` names is the reason."""
    if doubt not in ending.doubts:
        ending.doubts += (doubt,)
    if ending.status == "succeeded" and doubt in job.policy.review_on:
        ending.status, ending.reason, ending.detail = "review", doubt, detail(doubt, note=note)


def _end(chain: Chain, reason: Reason, call: Call | None, note: str = "") -> Ending:
    said = None if reason == "finished" else detail(reason, call, note)
    reasoning = "".join(chain.reasoning)
    return Ending(REASONS[reason].status, reason, chain.answer, said, reasoning, chain.doubts)
