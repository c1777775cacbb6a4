"""The whole decision as one table: a job, its stored calls, and what must come next."""

# ruff: noqa: E501 - one case to a line

import msgspec
import pytest

from batchrunner.answer.decide import decide
from batchrunner.core.call import Call, Reply, ToolCall, ToolResult
from batchrunner.core.endpoint import Traits
from batchrunner.core.events import (
    GivenUp,
    Judgement,
    Recheck,
    Retry,
    Return,
    ToolResults,
    Verdict,
    Withdrawal,
)
from batchrunner.core.job import Check, Confidence, Job, Policy
from batchrunner.core.steps import Ending, Judge, Send, UseTools, Wait

PROMPT = Traits("prompt")
PREFILL = Traits("prefill", "vllm")
LOOKUP = (ToolCall("1", "lookup", '{"q": 1}'),)
RESULT = (ToolResult("found"),)
OPENING = "The first part of a long answer, which goes on"
JSON = {"type": "json_object"}


def job(attempt=1, **keys):
    policy = {key: keys.pop(key) for key in list(keys) if key in Policy.__struct_fields__}
    return Job({"max_tokens": 20, **keys}, Policy(**policy), attempt)


def call(outcome, text="", then=None, **keys):
    if then:
        return [call(outcome, text, **keys), then]
    asked = {key: keys.pop(key) for key in list(keys) if key in Call.__struct_fields__}
    if asked.get("method"):
        asked.setdefault("kind", "continuation")
    return Call(Reply(outcome, text, **keys), **{"max_tokens": 20, **asked})


def cut(text=OPENING, **keys):
    return call("output_limit", text, **keys)


def prefilled(outcome, text, **keys):
    return call(outcome, text, method="prefill", **keys)


def prompted(outcome, text, **keys):
    return call(outcome, text, method="prompt", anchor=OPENING, **keys)


def ends(status, reason, text="", doubts=()):
    return "end", status, reason, text, doubts


def sends(kind, limit, so_far=None, method=None):
    return "send", kind, limit, so_far, method


def whole(text, *doubts):
    return ends("succeeded", "finished", text, doubts)


def doubted(doubt, text):
    return ends("review", doubt, text, (doubt,))


GO_ON = job(on_length="continue")
EXPAND = job(on_length="expand")
TOOLS = job(use_tools=("lookup",), max_turns=2)
DROP = call("dropped")
LOST = call("interrupted", cause="worker_lost")
PASSED_OVER = call("busy", cause="passed_over")
ROUND = call("tool_use", tool_calls=LOOKUP, then=ToolResults(RESULT))
LONG = "x" * 64
CHECKS = (Check(pattern="yes"),)
CHECKED, REASKED = job(checks=CHECKS), job(checks=CHECKS, on_check_failed="reask", max_reasks=1)
MISS = Judgement(miss="it says no")
NO = call("finished", "no", then=MISS)
APPROVED = call("finished", "no", then=Verdict("approve", "yes"))
SCRIPT = job(turns=["And?"], on_length="continue", max_continuations=1)
SORRY = "I'm sorry, but I can't assist with that."
DOUBTED = call("finished", "One", output_tokens=20)
TWO = call("finished", "Two", kind="follow_up", said="And?")
APPROVE, UNDO, CANCEL = Verdict("approve"), Verdict("undo"), GivenUp("cancelled")

# fmt: off
TABLE = {
    "a new job": (job(), [], PROMPT, sends("first", 20)),
    "a protocol's default limit": (job(max_tokens=None), [], Traits(default_limit=9), sends("first", 9)),
    "a natural stop": (job(), [call("finished", "Hi")], PROMPT, whole("Hi")),
    "a stop sequence": (job(), [call("stop_sequence", "Hi")], PROMPT, ends("succeeded", "stop_sequence", "Hi")),
    "no text": (job(), [call("finished", " \n")], PROMPT, ends("failed", "empty", " \n")),
    "thinking is not the answer": (job(), [call("finished", "<think>hm</think>\nHi")], PROMPT, whole("Hi")),
    "thinking never closed": (job(), [call("finished", "<think>hm")], PROMPT, ends("failed", "empty")),
    "a refusal": (GO_ON, [call("refused", "No.")], PROMPT, ends("refused", "refused", "No.")),
    **{
        f"{outcome} is final": (GO_ON, [call(outcome, "Hi")], PREFILL, ends("failed", outcome, "Hi"))
        for outcome in ("context_full", "rejected", "server_error", "unknown_finish")
    },
    "a failed continuation keeps the text": (GO_ON, [cut(), prompted("server_error", "")], PROMPT, ends("failed", "server_error", OPENING)),

    "a stop at the limit": (job(), [call("finished", "Hi", output_tokens=20)], PROMPT, doubted("stop_at_limit", "Hi")),
    "a stop at a tiny limit": (job(), [call("finished", "Hi", output_tokens=15, max_tokens=15)], PROMPT, whole("Hi")),
    "a doubt not under review": (job(review_on=()), [call("finished", "Hi", output_tokens=21)], PROMPT, whole("Hi", "stop_at_limit")),
    "a trailing colon": (job(stop="\n"), [call("finished", "Here:")], PROMPT, doubted("looks_unfinished", "Here:")),
    "an open fence": (job(stop=["#"]), [call("finished", "```\na")], PROMPT, doubted("looks_unfinished", "```\na")),
    "half a JSON document": (job(stop="}", response_format=JSON), [call("finished", "{", then=MISS)], PROMPT, doubted("looks_unfinished", "{")),
    "a colon with no stop sequences": (job(), [call("finished", "Here:")], PROMPT, whole("Here:")),

    "a cut fails by default": (job(), [cut()], PREFILL, ends("failed", "output_limit", OPENING)),
    "continue by prefill": (GO_ON, [cut()], PREFILL, sends("continuation", 20, OPENING, "prefill")),
    "continue by prompt, with room for the anchor": (GO_ON, [cut()], PROMPT, sends("continuation", 35, OPENING, "prompt")),
    "a prefilled piece": (GO_ON, [cut("One "), prefilled("finished", "two")], PREFILL, whole("One two")),
    "a piece with its own space": (GO_ON, [cut("One "), prefilled("finished", " two")], PREFILL, whole("One two")),
    "a known echo": (GO_ON, [cut("One"), prefilled("finished", "One two", echoed=True)], PREFILL, whole("One two")),
    "real text repeats": (GO_ON, [cut("ha ha"), prefilled("finished", "ha ha")], PREFILL, whole("ha haha ha")),
    "half a character is asked again": (GO_ON, [cut("a\ufffd"), prefilled("finished", "é")], PREFILL, whole("aé")),
    "proof that it was whole": (GO_ON, [cut(), prefilled("finished", "", output_tokens=1)], PREFILL, whole(OPENING)),
    "an empty piece without proof": (GO_ON, [cut(), prefilled("finished", "")], PREFILL, doubted("broken_seam", OPENING)),
    "an empty prompted piece": (GO_ON, [cut(), prompted("finished", "", output_tokens=1)], PROMPT, doubted("broken_seam", OPENING)),
    "a repeated anchor": (GO_ON, [cut(), prompted("finished", f"Sure!\n{OPENING} so.")], PROMPT, whole(f"{OPENING} so.")),
    "a piece that leaves a code block open": (job(review_on=()), [cut(), prompted("finished", f"{OPENING}:\n```\na")], PROMPT, whole(f"{OPENING}:\n```\na", "broken_seam")),
    "an overlap": (GO_ON, [cut(), prompted("finished", "answer, which goes on so.")], PROMPT, whole(f"{OPENING} so.")),
    "no anchor": (GO_ON, [cut(), prompted("finished", " so.")], PROMPT, doubted("unverified_seam", f"{OPENING} so.")),
    "an apology": (GO_ON, [cut(), prompted("finished", "Sorry, so.")], PROMPT, doubted("broken_seam", f"{OPENING}Sorry, so.")),
    "the anchor and no more": (GO_ON, [cut(), prompted("finished", OPENING)], PROMPT, doubted("broken_seam", OPENING)),
    "a piece that declines": (GO_ON, [cut(), prompted("finished", "I cannot go on.")], PROMPT, doubted("broken_seam", f"{OPENING}I cannot go on.")),
    "a misquoted anchor": (GO_ON, [cut(), prompted("finished", f"A{OPENING[3:]} so.")], PROMPT, doubted("broken_seam", f"{OPENING}A{OPENING[3:]} so.")),
    "prefill that is ignored": (GO_ON, [cut(), prefilled("finished", f"{OPENING} so.")], PREFILL, doubted("broken_seam", f"{OPENING}{OPENING} so.")),
    "a piece thinks first": (GO_ON, [cut(), prompted("finished", f"<think>{OPENING}?</think>{OPENING} so.")], PROMPT, whole(f"{OPENING} so.")),
    "a piece only thinks": (GO_ON, [cut(), prompted("output_limit", "<think>hm")], PROMPT, sends("expansion", 80)),
    "a stop sequence across a seam": (job(on_length="continue", stop="END"), [cut("One EN"), prefilled("output_limit", "D two")], PREFILL, ends("succeeded", "stop_sequence", "One ")),
    "prefill rejected": (GO_ON, [cut(), prefilled("rejected", "", cause="prefill")], PREFILL, sends("continuation", 35, OPENING, "prompt")),

    "starting over": (GO_ON, [cut(), prompted("finished", OPENING[:35] + " again")], PROMPT, ends("failed", "no_progress", OPENING)),
    "adding nothing": (GO_ON, [cut(), prefilled("output_limit", "")], PREFILL, ends("failed", "no_progress", OPENING)),
    "the same piece again": (GO_ON, [cut(LONG), prefilled("output_limit", LONG)], PREFILL, ends("failed", "no_progress", LONG * 2, ("broken_seam",))),
    "too many continuations": (job(on_length="continue", max_continuations=1), [cut("a"), prefilled("output_limit", "b")], PREFILL, ends("failed", "continuation_limit", "ab")),

    "expand": (EXPAND, [cut()], PREFILL, sends("expansion", 80)),
    "expand twice": (EXPAND, [cut(), cut(kind="expansion", max_tokens=40)], PROMPT, sends("expansion", 80)),
    "expand no more": (EXPAND, [cut(), *[cut("b", kind="expansion")] * 2], PROMPT, ends("failed", "continuation_limit", OPENING)),
    "expand to the endpoint's most": (EXPAND, [cut()], Traits(max_output_tokens=30), sends("expansion", 30)),
    "already at the endpoint's most": (EXPAND, [cut()], Traits(max_output_tokens=20), ends("failed", "continuation_limit", OPENING)),
    "expand from the server's own limit": (job(on_length="expand", max_tokens=None), [cut(max_tokens=None, output_tokens=50)], PROMPT, sends("expansion", 200)),
    "an expansion replaces the text": (EXPAND, [cut(), call("finished", "New", kind="expansion")], PROMPT, whole("New")),
    "reasoning took the limit": (GO_ON, [cut("", reasoning="hm")], PREFILL, sends("expansion", 80)),
    "thinking took the limit": (GO_ON, [cut("<think>hm")], PREFILL, sends("expansion", 80)),
    "a cut tool call": (GO_ON, [cut(tool_calls=LOOKUP)], PREFILL, sends("expansion", 80)),
    "JSON would restart": (job(on_length="continue", response_format=JSON), [cut("{")], PREFILL, sends("expansion", 80)),
    "JSON resumes on llama.cpp": (job(on_length="continue", response_format=JSON), [cut("{")], Traits("prefill", "llamacpp"), sends("continuation", 20, "{", "prefill")),

    "three drops": (job(), [DROP] * 3, PROMPT, sends("first", 20)),
    "four drops": (job(), [DROP] * 4, PROMPT, ends("failed", "dropped")),
    "drops of a server that is down": (job(), [call("dropped", cause="down")] * 30, PROMPT, sends("first", 20)),
    "a server that dies of one job's answer": (job(), [call("dropped", "a", cause="down")] * 20, PROMPT, ends("failed", "dropped", "a")),
    "interruptions are free": (job(max_retries=0), [call("interrupted")] * 30, PROMPT, sends("first", 20)),
    "a stump is finished by prefill": (job(), [call("dropped", "One two")], PREFILL, sends("continuation", 18, "One two", "prefill")),
    "a long stump leaves a telling limit": (job(), [call("dropped", "a " * 19)], PREFILL, sends("continuation", 16, "a " * 19, "prefill")),
    "a finished stump": (job(), [call("dropped", "One"), prefilled("finished", " two")], PREFILL, whole("One two")),
    "a stump is no continuation": (job(on_length="continue", max_continuations=1), [call("dropped", "a"), prefilled("output_limit", "b")], PREFILL, sends("continuation", 20, "ab", "prefill")),
    "a stump is discarded by prompt": (job(), [call("dropped", "One")], PROMPT, sends("first", 20)),
    "earlier pieces outlive a drop": (GO_ON, [cut(), prompted("dropped", "The fi")], PROMPT, sends("continuation", 35, OPENING, "prompt")),
    "kept text resets the drops": (job(), [DROP] * 3 + [call("dropped", "a"), DROP], PREFILL, sends("continuation", 19, "a", "prefill")),
    "discarded text does not": (job(), [call("dropped", "a")] * 4, PROMPT, ends("failed", "dropped", "a")),
    "twenty drops in all": (job(), [call("dropped", "a")] + [prefilled("dropped", "a")] * 19, PREFILL, ends("failed", "dropped", "a" * 20)),

    "busy and blocked just wait": (job(max_retries=0), [call("busy"), call("blocked")] * 50, PROMPT, sends("first", 20)),
    "passed over 39 times": (job(), [PASSED_OVER] * 39, PROMPT, sends("first", 20)),
    "passed over 40 times": (job(), [PASSED_OVER] * 40, PROMPT, ends("failed", "busy")),
    "on_busy fail": (job(on_busy="fail"), [call("busy")], PROMPT, ends("failed", "busy")),
    "four workers lost": (job(), [LOST] * 4, PROMPT, sends("first", 20)),
    "five workers lost": (job(), [LOST] * 5, PROMPT, ends("failed", "worker_lost")),
    "five, but not in a row": (job(), [LOST] * 4 + [DROP, LOST], PROMPT, sends("first", 20)),

    "a retry goes on from a cut": (job(2, on_length="continue"), [cut()], PREFILL, sends("continuation", 20, OPENING, "prefill")),
    "a retry has fresh continuations": (job(2, on_length="continue", max_continuations=1), [cut("a"), prefilled("output_limit", "b")], PREFILL, sends("continuation", 20, "ab", "prefill")),
    "a retry has fresh drops": (job(2), [DROP] * 4, PROMPT, sends("first", 20)),

    "tool calls as the output": (job(tools=[{"type": "function"}]), [call("tool_use", tool_calls=LOOKUP)], PROMPT, ends("succeeded", "tool_use", msgspec.json.encode([LOOKUP[0].in_chat_form()]).decode())),
    "tools are run": (TOOLS, [call("tool_use", tool_calls=LOOKUP)], PROMPT, ("tools", LOOKUP)),
    "and their results sent": (TOOLS, [ROUND, ROUND], PROMPT, sends("turn", 20)),
    "too many turns": (TOOLS, [ROUND, ROUND, call("tool_use", tool_calls=LOOKUP)], PROMPT, ends("failed", "turn_limit")),
    "the answer after tools": (TOOLS, [ROUND, call("finished", "Hi", kind="turn")], PROMPT, whole("Hi")),
    "a pause": (job(), [call("paused", "One")], PROMPT, sends("turn", 20)),
    "a paused turn leads the answer": (job(), [call("paused", "One"), call("finished", " two", kind="turn")], PROMPT, whole("One two")),
    "and keeps its doubt": (GO_ON, [cut(), prompted("paused", " so"), call("finished", ".", kind="turn")], PROMPT, doubted("unverified_seam", f"{OPENING} so.")),
    "too many pauses": (job(max_turns=1), [call("paused", "a")] * 2, PROMPT, ends("failed", "turn_limit", "aa")),
    "a tool that was never offered": (CHECKED, [call("tool_use", tool_calls=LOOKUP)], PROMPT, ends("failed", "unexpected_tool_use", msgspec.json.encode([LOOKUP[0].in_chat_form()]).decode())),

    "a stump that started over keeps its doubt": (job(), [call("dropped", OPENING), prefilled("dropped", f"{OPENING} so"), prefilled("finished", ".")], PREFILL, doubted("broken_seam", f"{OPENING}{OPENING} so.")),
    "even if it dropped before that showed": (job(), [call("dropped", OPENING), prefilled("dropped", OPENING[:9]), prefilled("finished", OPENING[9:])], PREFILL, doubted("broken_seam", OPENING * 2)),
    **{
        f"a retry goes on after {outcome}": (job(2, on_length="continue"), [cut("a"), prefilled("output_limit", "b"), prefilled(outcome, "?")], PREFILL, sends("continuation", 20, "ab", "prefill"))
        for outcome in ("server_error", "rejected", "context_full")
    },
    "too large for the account": (job(), [call("busy", cause="own")] * 5, PROMPT, ends("failed", "busy")),
    "lines that never ran": (job(on_busy="fail"), [call("busy", cause="unanswered")] * 4, PROMPT, sends("first", 20)),
    "an answer between them resets the count": (GO_ON, [*[call("busy", cause="unanswered")] * 4, cut(), call("busy", cause="unanswered")], PREFILL, sends("continuation", 20, OPENING, "prefill")),
    "too many of them": (job(), [call("busy", cause="unanswered")] * 5, PROMPT, ends("failed", "unanswered")),

    "an answer is judged": (CHECKED, [call("finished", "no")], PROMPT, ("judge", "no")),
    "and passes": (CHECKED, [call("finished", "yes", then=Judgement())], PROMPT, whole("yes")),
    "or misses": (CHECKED, [NO], PROMPT, ends("failed", "check_failed", "no")),
    "a retry judges anew": (job(2, checks=CHECKS), [NO, Retry("pieces")], PROMPT, ("judge", "no")),
    "a check that kills workers": (CHECKED, [call("finished", "no"), *[LOST] * 5], PROMPT, ends("failed", "worker_lost", "no")),
    "a reused correction outlives a lost worker": (CHECKED, [APPROVED, LOST], PROMPT, ("judge", "yes")),
    "but not five": (CHECKED, [APPROVED, *[LOST] * 5], PROMPT, ends("failed", "worker_lost", "yes")),
    "a low score": (job(confidence=Confidence(0.5, "p")), [call("finished", "a", then=Judgement(score=0.4))], PROMPT, doubted("low_confidence", "a")),
    "a miss is asked again": (REASKED, [NO], PROMPT, sends("reask", 20)),
    "also after a drop": (REASKED, [NO, call("dropped", kind="reask", said="Again")], PROMPT, sends("reask", 20)),
    "and may then pass": (REASKED, [NO, call("finished", "yes", kind="reask", said="Again", then=Judgement())], PROMPT, whole("yes")),
    "but only so often": (REASKED, [NO, call("finished", "nay", kind="reask", said="Again", then=MISS)], PROMPT, ends("failed", "check_failed", "nay")),
    "never for a broken check": (REASKED, [call("finished", "no", then=Judgement(miss="NameError", broken=True))], PROMPT, ends("failed", "check_failed", "no")),
    "nor after a refusal": (REASKED, [NO, call("refused", "No.", kind="reask", said="Again")], PROMPT, ends("refused", "refused", "No.")),

    "a scripted turn": (SCRIPT, [call("finished", "One")], PROMPT, sends("follow_up", 20)),
    "the last answer is the output": (SCRIPT, [call("finished", "One"), call("finished", "Two", kind="follow_up", said="And?")], PROMPT, whole("Two")),
    "each answer has its own continuations": (SCRIPT, [cut("a"), prefilled("finished", "b"), cut("c", kind="follow_up", said="And?")], PREFILL, sends("continuation", 20, "c", "prefill")),
    "a doubt about an earlier answer stands": (SCRIPT, [call("finished", "One", output_tokens=20), call("finished", "Two", kind="follow_up", said="And?")], PROMPT, doubted("stop_at_limit", "Two")),
    "a refusal ends the conversation": (SCRIPT, [call("refused", "No.")], PROMPT, ends("refused", "refused", "No.")),

    "a refusal in prose": (job(), [call("finished", SORRY)], PROMPT, doubted("looks_refused", SORRY)),
    "leads other doubts": (SCRIPT, [DOUBTED, call("finished", SORRY, kind="follow_up", said="And?")], PROMPT, ends("review", "looks_refused", SORRY, ("stop_at_limit", "looks_refused"))),
    "is listed where refusals are studied": (job(review_on=()), [call("finished", SORRY)], PROMPT, whole(SORRY, "looks_refused")),
    "is never asked again": (REASKED, [call("finished", SORRY), MISS], PROMPT, ends("refused", "refused", SORRY, ("looks_refused",))),
    "nor continued": (GO_ON, [cut(SORRY)], PREFILL, doubted("looks_refused", SORRY)),
    "nor expanded": (job(on_length="expand", review_on=()), [cut(SORRY)], PROMPT, ends("refused", "refused", SORRY, ("looks_refused",))),
    "until a person says that it is none": (GO_ON, [cut(SORRY), APPROVE], PREFILL, sends("continuation", 20, SORRY, "prefill")),
    "a broken check proves no refusal": (REASKED, [call("finished", SORRY), Judgement(miss="NameError", broken=True)], PROMPT, doubted("looks_refused", SORRY)),
    "JSON leaves its fence": (job(response_format=JSON), [call("finished", "```json\n{}\n```"), Judgement()], PROMPT, whole("{}")),
    "a failed expansion keeps the cut text": (EXPAND, [cut(), call("server_error", kind="expansion")], PROMPT, ends("failed", "server_error", OPENING)),
    "a failed re-ask keeps the answer": (REASKED, [NO, call("rejected", kind="reask", said="Again")], PROMPT, ends("failed", "rejected", "no")),

    "an approval": (job(), [DOUBTED, APPROVE], PROMPT, ends("succeeded", "approved", "One", ("stop_at_limit",))),
    "a correction is no model's text to doubt": (job(), [cut(), Verdict("approve", SORRY)], PROMPT, ends("succeeded", "approved", SORRY)),
    "but it is checked": (CHECKED, [APPROVED, MISS], PROMPT, ends("failed", "check_failed", "yes")),
    "unless that is overruled": (CHECKED, [NO, Verdict("approve", miss=MISS.miss)], PROMPT, ends("succeeded", "approved", "no")),
    "a discard": (job(), [DOUBTED, Verdict("discard")], PROMPT, ends("failed", "discarded", "One", ("stop_at_limit",))),
    "a marked refusal": (job(), [DOUBTED, Verdict("refuse")], PROMPT, ends("refused", "marked_refused", "One", ("stop_at_limit",))),
    "an undo": (job(), [DOUBTED, Verdict("approve", "Mine"), UNDO], PROMPT, doubted("stop_at_limit", "One")),
    "of the latest verdict only": (job(), [DOUBTED, Verdict("discard"), Verdict("approve", "Mine"), UNDO], PROMPT, ends("failed", "discarded", "One", ("stop_at_limit",))),
    "and of the one before it": (job(), [DOUBTED, Verdict("discard"), Verdict("approve", "Mine"), UNDO, UNDO], PROMPT, doubted("stop_at_limit", "One")),
    "an undo buys nothing": (EXPAND, [cut(), Verdict("approve", "Mine"), UNDO], PROMPT, ends("failed", "continuation_limit", OPENING)),
    "an answer lets a conversation go on": (SCRIPT, [call("refused", "No."), Verdict("approve", "Mine")], PROMPT, sends("follow_up", 20)),
    "a corrected turn has the later ones asked again": (SCRIPT, [DOUBTED, TWO, Verdict("approve", "Mine", turn=1)], PROMPT, sends("follow_up", 20)),
    "or kept": (SCRIPT, [DOUBTED, TWO, Verdict("approve", "Mine", turn=1, later="keep")], PROMPT, ends("succeeded", "approved", "Two", ("stop_at_limit",))),
    "a verdict on one turn leaves another's doubt": (SCRIPT, [DOUBTED, TWO, Verdict("approve", turn=2)], PROMPT, doubted("stop_at_limit", "Two")),
    "a retry keeps the earlier turns": (SCRIPT, [call("finished", "One"), call("finished", "", kind="follow_up", said="And?"), Retry("turns")], PROMPT, sends("follow_up", 20)),
    "a recheck judges anew": (REASKED, [NO, Recheck()], PROMPT, ("judge", "no")),
    "and never asks again": (REASKED, [NO, Recheck(), MISS], PROMPT, ends("failed", "check_failed", "no")),
    "a cancel": (GO_ON, [cut(), CANCEL], PROMPT, ends("cancelled", "cancelled", OPENING)),
    "hides no refusal": (job(), [CANCEL, call("refused", "No.")], PROMPT, ends("refused", "refused", "No.")),
    "and loses no answer": (job(2), [CANCEL, call("finished", "Hi"), Retry("pieces")], PROMPT, whole("Hi")),
    "a withdrawal": (job(), [DOUBTED, APPROVE, Withdrawal(True)], PROMPT, ends("cancelled", "withdrawn", "One", ("stop_at_limit",))),
    "a return, verdict and all": (job(), [DOUBTED, APPROVE, Withdrawal(True), Return()], PROMPT, ends("succeeded", "approved", "One", ("stop_at_limit",))),
    "a return of a job that had not ended": (GO_ON, [cut(), Withdrawal(False), Return()], PREFILL, sends("continuation", 20, OPENING, "prefill")),
}
# fmt: on


@pytest.mark.parametrize(("job", "calls", "traits", "expected"), TABLE.values(), ids=TABLE)
def test_decide(job, calls, traits, expected):
    history = [event for one in calls for event in (one if isinstance(one, list) else [one])]
    match decide(job, history, traits):
        case Send() as send:
            so_far = send.partial and send.partial.text
            assert sends(send.kind, send.max_tokens, so_far, send.method) == expected
        case UseTools(tool_calls):
            assert ("tools", tool_calls) == expected
        case Judge(text):
            assert ("judge", text) == expected
        case Ending() as ending:
            assert ends(ending.status, ending.reason, ending.text, ending.doubts) == expected
            assert (ending.detail is None) == (ending.reason == "finished")
        case other:
            pytest.fail(f"{other} is for a call that was just made")


@pytest.mark.parametrize(
    ("calls", "wait"),
    [
        ([DROP], Wait(0, 0.5)),
        ([DROP] * 3, Wait(0, 2)),
        ([call("dropped", cause="down")], Wait(0, 0.25, to_back=True)),
        ([call("busy", retry_after=9)], Wait(9, 0.5)),
        ([call("busy")] * 3, Wait(0, 0.5, to_back=True)),
        ([call("blocked", cause="path")], Wait(0, 0.5, to_back=True)),
        ([call("interrupted")], Wait()),
    ],
)
def test_a_call_that_got_no_answer_is_followed_by_a_wait(calls, wait):
    assert decide(job(), calls, PROMPT, waited=False) == wait
