"""The decision: a job's next step is a function of its history.

A first call, a continuation, a restart after a crash, a verdict and next week's `retry` all come
here, and every ending is made here.
"""

from msgspec.structs import replace

from batchrunner.answer import checks, continuation, room, waits
from batchrunner.answer.chain import Chain
from batchrunner.answer.history import replay
from batchrunner.answer.reasons import FROM_THE_START, REASONS, advise, give_reason
from batchrunner.core.call import NATURAL, Call
from batchrunner.core.endpoint import Traits
from batchrunner.core.events import GivenUp, History
from batchrunner.core.hold import Advice
from batchrunner.core.job import Doubt, Job, Reason, offers_tools
from batchrunner.core.steps import Ending, Judge, Send, Step, UseTools

REASK = "That answer failed a check: {miss}\n\nWrite the whole answer again, corrected."


def decide(job: Job, history: History, traits: Traits, *, waited: bool = True) -> Step:
    """`waited` is false straight after a call: one that got no answer is followed by a Wait."""
    if not history:
        return continuation.begin(job, traits)
    chain = replay(job, history, resumes=continuation.resumes_stumps(job, traits))
    if chain.closed:
        policy = replace(job.policy, max_continuations=0, max_expansions=0, max_reasks=0)
        job = replace(job, policy=policy)

    step = _follow(job, chain, traits)
    if chain.withdrawal:
        return _set_aside(job, chain, step, GivenUp("withdrawn"))
    if chain.given_up:
        return _set_aside(job, chain, step, chain.given_up)
    if isinstance(step, Ending):
        return _with_room(job, chain, step, traits)
    if not (latest := chain.latest):
        return step
    if reason := waits.worn_out(job, chain.used, latest):
        return _end(chain, reason, latest)
    if not waited and (wait := waits.after(latest.reply, chain.used)):
        return wait
    return (isinstance(step, Send) and continuation.of_stump(job, chain, traits)) or step


def _set_aside(job: Job, chain: Chain, step: Step, why: GivenUp) -> Ending:
    """It keeps the text and the doubts. A cancel must not hide a refusal from a later `retry`."""
    ending = _end(chain, why.reason, None, why.note)
    if not isinstance(step, Ending):
        ending.doubts = tuple(dict.fromkeys(ending.doubts + chain.all_doubts(job)))
    elif step.status == "refused" and why.reason == "cancelled":
        return step
    else:
        ending.text, ending.doubts, ending.confidence = step.text, step.doubts, step.confidence
    return ending


def _with_room(job: Job, chain: Chain, ending: Ending, traits: Traits) -> Ending:
    if ending.reason in ("context_full", "prompt_cut") and (last := chain.last):
        window = traits.context_window or room.window_shown(last.reply)
        if how := room.how_to_split(job.request, window, last.max_tokens):
            advise(ending, (Advice(how), *ending.advice))
    return ending


def _follow(job: Job, chain: Chain, traits: Traits) -> Step:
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
    if outcome == "output_limit" and (refusal := _cut_refusal(job, chain)):
        return refusal
    step = continuation.after_piece(job, chain, last, traits)
    if isinstance(step, Send):
        return step
    if REASONS[step].status != "succeeded":
        if chain.unproven:
            return _follow(job, chain.settle(), traits)
        ending = _end(chain, step, last)
        if step == "output_limit" and continuation.must_start_again(job, chain, last, traits):
            advise(ending, FROM_THE_START)
        return ending
    if step == "tool_use":
        return _tool_calls_as_output(job, chain, last)
    if not chain.answer.strip():
        return _end(chain, "empty", last)
    if unsaid := job.request.get("turns", ())[len(chain.earlier) :]:
        return continuation.begin(job, traits, chain, "follow_up", chain.then(unsaid[0]))
    return _checked(job, chain, _whole(job, chain, step, last), traits)


def _go_round(job: Job, chain: Chain, last: Call, traits: Traits) -> Step:
    pending = not chain.is_answered(last.reply)
    if chain.used.turns + pending > job.policy.max_turns:
        return _end(chain, "turn_limit", last)
    if pending:
        return UseTools(last.reply.tool_calls)
    return continuation.begin(job, traits, chain, "turn", chain.turns)


def _cut_refusal(job: Job, chain: Chain) -> Ending | None:
    """It is neither continued nor expanded, until a person says that it is no refusal."""
    if chain.is_no_refusal or not chain.looks_refused(job):
        return None
    if "looks_refused" in job.policy.review_on:
        ending = _end(chain, "looks_refused", None, "it was also cut")
    else:
        ending = _end(chain, "refused", None, "in prose, and then it was cut")
    _doubt(job, ending, "looks_refused", waived=True)
    return ending


def _tool_calls_as_output(job: Job, chain: Chain, last: Call) -> Ending:
    ending = _whole(job, chain, "tool_use", last)
    if not offers_tools(job.request):
        ending = _end(chain, "unexpected_tool_use", last)
    elif not last.reply.arguments_parse and not chain.approval:
        ending = _end(chain, "check_failed", last, "a tool call's arguments are not JSON")
    ending.text = chain.tool_calls or "[]"
    return ending


def _whole(job: Job, chain: Chain, reason: Reason, last: Call) -> Ending:
    ending = _end(chain, reason, last)
    ending.text = checks.as_output(job.request, job.policy, ending.text)
    if chain.approval or any(answer.approval for answer in chain.earlier):
        own = "" if chain.corrected_from is None else "in their own words; `calls` has the model's"
        give_reason(ending, "approved", note=own)
    for number, answer in enumerate(chain.earlier, 1):
        for doubt in answer.doubts:
            _doubt(job, ending, doubt, f"at turn {number}", waived=bool(answer.approval))
    for doubt in chain.all_doubts(job):
        waived = chain.approval or (chain.is_no_refusal and doubt == "looks_refused")
        _doubt(job, ending, doubt, waived=bool(waived))
    return ending


def _checked(job: Job, chain: Chain, ending: Ending, traits: Traits) -> Step:
    """What becomes of a whole answer, once its checks and its confidence have had their say."""
    policy, judgement, approval = job.policy, chain.judgement, chain.approval
    own_checks = checks.checks_of(job.request, policy)
    rule = None if approval else policy.confidence
    if judgement is None:
        return Judge(ending.text, own_checks, rule) if own_checks or rule else ending
    ending.confidence, miss = judgement.score, judgement.miss
    if not miss or (approval and approval.miss == miss):
        if rule and (note := checks.shortfall(rule, judgement)):
            _doubt(job, ending, "low_confidence", note)
        return ending
    if approval:
        return give_reason(ending, "check_failed", note=miss)
    if "looks_refused" in chain.all_doubts(job) and not chain.is_no_refusal:
        reason: Reason = "looks_refused" if judgement.broken else "refused"
        return give_reason(ending, reason, note=f"in prose; it also failed a check: {miss}")
    if ending.status == "review":  # the doubt may be why it missed, so a person still looks
        return give_reason(ending, ending.reason, note=f"it also failed a check: {miss}")
    if chain.used.reasks < policy.reasks and not judgement.broken:
        return continuation.begin(job, traits, chain, "reask", chain.then(REASK.format(miss=miss)))
    return give_reason(ending, "check_failed", note=miss)


def _doubt(job: Job, ending: Ending, doubt: Doubt, note: str = "", *, waived: bool = False) -> None:
    """Every doubt is listed. Of those in `review_on` the reason is a refusal, or else the first."""
    if doubt not in ending.doubts:
        ending.doubts += (doubt,)
    leads = ending.status == "succeeded" or doubt == "looks_refused" != ending.reason
    if leads and not waived and doubt in job.policy.review_on:
        give_reason(ending, doubt, note=note)


def _end(chain: Chain, reason: Reason, call: Call | None, note: str = "") -> Ending:
    status, text = REASONS[reason].status, chain.answer
    if status in ("failed", "cancelled"):
        text = max(text, chain.given_way, key=len)
    open_doubts = [doubt for one in chain.earlier if not one.approval for doubt in one.doubts]
    doubts = tuple(dict.fromkeys([*open_doubts, *chain.doubts]))
    ending = Ending(status, reason, text, None, "".join(chain.reasoning), doubts)
    return give_reason(ending, reason, call, note)
