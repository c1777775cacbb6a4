"""Replaying a job's history: what each kind of event does to its chain."""

from typing import assert_never

from batchrunner.answer import checks
from batchrunner.answer.chain import Chain, Counters, add_call
from batchrunner.answer.pieces import LongText
from batchrunner.core.call import NATURAL, Call, Reply
from batchrunner.core.events import (
    Event,
    GivenUp,
    History,
    Judgement,
    Recheck,
    Retry,
    Return,
    ToolResults,
    Verdict,
    Withdrawal,
)
from batchrunner.core.job import Job
from batchrunner.core.steps import Turn


def replay(job: Job, history: History, *, resumes: bool = False) -> Chain:
    """`resumes` says whether a stump would be kept by prefill."""
    chain = Chain(Counters())
    for event in standing(history):
        match event:
            case Call():
                add_call(chain, event, job, resumes=resumes)
            case ToolResults():
                chain.next_turn(event.results)
                chain.used.turns += bool(chain.last and chain.last.attempt == job.attempt)
            case Judgement():
                chain.judgement = event
            case Verdict():
                _pass_verdict(chain, event, job)
            case GivenUp():
                chain.given_up = event
            case Withdrawal():
                chain.withdrawal = event
            case Return():
                chain.closed |= bool(chain.withdrawal and chain.withdrawal.ended)
                chain.withdrawal = None
            case Recheck():
                chain.judgement, chain.closed = None, True
            case Retry():
                chain.judgement = chain.given_up = chain.withdrawal = None  # its checks may be new
                chain.closed = False
                if event.keeps == "turns":
                    _forget_the_last_answer(chain)
            case _:
                assert_never(event)
    return chain


def standing(history: History) -> list[Event]:
    """Without the verdicts that were undone, nor what followed from them.

    A verdict that is passed again, with no call or other verdict since, brings back what it bought.
    """
    kept: list[Event] = []
    undone: list[Event] = []
    for event in history:
        if isinstance(event, Verdict) and event.kind == "undo":
            at = max((at for at, one in enumerate(kept) if _is_in_force(one)), default=0)
            kept, undone = [*kept[:at], event], kept[at:]
            if any(isinstance(one, Recheck | Retry) for one in undone):
                kept.append(Recheck())  # the job keeps the checks that they gave it
        elif isinstance(event, Call | Verdict | Retry):
            bought = undone[1:] if [event] == undone[:1] else ()
            kept += event, *(one for one in bought if isinstance(one, Call | ToolResults | Retry))
            undone = []
        else:
            kept.append(event)
    return kept


def has_verdict(history: History) -> bool:
    return any(map(_is_in_force, standing(history)))


def _is_in_force(event: Event) -> bool:
    return isinstance(event, Verdict) and event.kind != "undo"


def _pass_verdict(chain: Chain, verdict: Verdict, job: Job) -> None:
    chain.closed = verdict.kind != "approve"
    if verdict.kind == "approve":
        chain.given_up = None
        _approve(chain, verdict, job)
    elif verdict.kind != "undo":
        chain.given_up = GivenUp("discarded" if verdict.kind == "discard" else "marked_refused")


def _approve(chain: Chain, verdict: Verdict, job: Job) -> None:
    for answer in chain.earlier if verdict.turn is None else ():
        answer.approval = answer.approval or verdict
    if verdict.turn and verdict.turn <= len(chain.earlier):
        return _approve_earlier(chain, verdict, verdict.turn - 1, job)
    last = chain.settle().last
    if verdict.text is None and not (last and last.reply.outcome in NATURAL):
        chain.is_no_refusal = True  # all that it was in review for; it has yet to be finished
        return None
    chain.doubts = chain.all_doubts(job)
    rule, judgement = job.policy.confidence, chain.judgement
    if (
        rule
        and judgement
        and not chain.approval
        and not judgement.miss
        and checks.shortfall(rule, judgement)
    ):
        chain.doubts += ("low_confidence",)
    if verdict.text is not None:
        _write(chain, verdict.text, job)
    chain.approval = verdict
    return None


def _approve_earlier(chain: Chain, verdict: Verdict, index: int, job: Job) -> None:
    answer = chain.earlier[index]
    answer.approval = verdict
    if verdict.text in (None, answer.text):
        return
    answer.corrected_from = answer.text if answer.corrected_from is None else answer.corrected_from
    answer.text, answer.seams = verdict.text or "", []
    before, (turn, *after) = chain.turns[: answer.at], chain.turns[answer.at :]
    if verdict.later == "keep":
        chain.turns = (
            *before,
            Turn(answer.text, _said_by_a_person(answer.text), (), turn.said),
            *after,
        )
        return
    del chain.earlier[index:]
    chain.begin_answer("follow_up", before)
    _write(chain, answer.text, job)
    chain.doubts, chain.approval, chain.corrected_from = (
        answer.doubts,
        verdict,
        answer.corrected_from,
    )


def _write(chain: Chain, text: str, job: Job) -> None:
    """Put a person's text in the place of the answer, as if the model had ended with it."""
    own = chain.tool_calls or chain.answer
    if text not in (own, checks.as_output(job.request, job.policy, own)):
        chain.corrected_from = own if chain.corrected_from is None else chain.corrected_from
        chain.seams, chain.judgement = [], None
    while chain.turns and chain.turns[-1].reply.outcome == "paused":
        chain.turns = chain.turns[:-1]
    chain.last, chain.text, chain.stump = Call(_said_by_a_person(text)), LongText(text), None
    chain.stalled = chain.stopped = False
    chain.used = Counters()


def _said_by_a_person(text: str) -> Reply:
    return Reply("finished", text)


def _forget_the_last_answer(chain: Chain) -> None:
    if chain.earlier:
        chain.begin_answer("follow_up", chain.turns[: chain.earlier[-1].at + 1])
    else:
        chain.begin_answer("first", ())
