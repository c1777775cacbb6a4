"""Replaying a job's stored calls into the answer so far and the counters that bound it."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from batchrunner.answer import seams
from batchrunner.answer.doubts import doubts_about
from batchrunner.core.call import BROKEN_OFF, NATURAL, TURNED_AWAY, Call, Kind, Reply
from batchrunner.core.job import Doubt, Job, stop_sequences
from batchrunner.core.steps import Turn
from batchrunner.core.text import estimate_tokens, split_thinking

_FAULTS = ("server_error", "rejected", "context_full")


@dataclass(slots=True)
class Counters:
    """What one attempt has used up."""

    continuations: int = 0
    expansions: int = 0
    turns: int = 0
    reasks: int = 0
    drops: int = 0
    drops_in_a_row: int = 0
    busy_in_a_row: int = 0
    passed_over: int = 0
    own_faults: int = 0
    unanswered: int = 0
    workers_lost: int = 0


@dataclass(slots=True)
class Stump:
    """The text up to where a call broke off, which prefill can finish."""

    turn: Turn
    opened_by: Call
    tokens: int
    seams: tuple[int, ...]  # those that it has made, which are judged once the text is whole


@dataclass(slots=True)
class Chain:
    used: Counters
    last: Call | None = None  # the latest call that the server saw through
    limit: int | None = None  # the limit at which the answer was begun
    opening: Kind = "first"  # the kind of call that begins this answer
    turns: tuple[Turn, ...] = ()
    answers: tuple[str, ...] = ()  # to the earlier turns of a scripted conversation
    earlier_doubts: tuple[Doubt, ...] = ()  # about those
    text: str = ""
    reasoning: str = ""
    seams: tuple[int, ...] = ()  # offsets into `text`, or into the stump
    doubts: tuple[Doubt, ...] = ()
    stump: Stump | None = None
    stalled: bool = False
    stopped: bool = False  # a stop sequence formed across a seam
    prefill_rejected: bool = False

    @property
    def answer(self) -> str:
        """The text so far. A paused turn is the same turn, so its text leads the answer."""
        text = self.stump.turn.text if self.stump else self.text
        for turn in reversed(self.turns):
            if turn.reply.outcome != "paused":
                break
            text = turn.text + text
        return text

    def then(self, said: str) -> tuple[Turn, ...]:
        """The turns so far, with this whole answer and the user's reply to it."""
        assert self.last
        return (*self.turns, Turn(self.text, self.last.reply, said=said))


def replay(job: Job, calls: Iterable[Call], *, resumes: bool = False) -> Chain:
    """Fold `calls`, oldest first. `resumes` says whether a stump would be kept by prefill."""
    chain = Chain(Counters())
    for call in calls:
        reply = call.reply
        # An earlier attempt hands down its pieces, not what it used up.
        used = chain.used if call.attempt == job.attempt else Counters()
        used.workers_lost = used.workers_lost + 1 if reply.cause == "worker_lost" else 0
        if reply.outcome in TURNED_AWAY:
            used.busy_in_a_row += reply.outcome == "busy"
            used.passed_over += reply.cause == "passed_over"
            used.own_faults += reply.cause == "own"
            used.unanswered += reply.cause == "unanswered"
            continue
        used.busy_in_a_row = used.passed_over = used.own_faults = 0
        if call.said and chain.last:
            _begin_next_answer(chain, call, used, job)
        if reply.cause == "prefill":
            chain.prefill_rejected = True
        elif reply.outcome in _FAULTS and call.attempt != job.attempt:
            continue  # it ended that attempt, and this one goes on from the pieces before it
        elif reply.outcome in BROKEN_OFF:
            if _add_stump(chain, call) and resumes and not chain.prefill_rejected:
                used.drops_in_a_row = 0
            if reply.outcome == "dropped":
                # An outage is free, unless it keeps coming while this job's text is being paid for.
                used.drops += reply.cause != "down" or reply.has_output
                used.drops_in_a_row += reply.cause != "down"
        else:
            _add_piece(chain, _thinking_apart(call), used, job)
    return chain


def _begin_next_answer(chain: Chain, call: Call, used: Counters, job: Job) -> None:
    assert chain.last
    if call.kind == "follow_up":
        doubts = doubts_about(job.request, chain.last, chain.answer)
        chain.earlier_doubts += chain.doubts + doubts
        chain.answers += (chain.answer,)
    used.reasks += call.kind == "reask"
    used.continuations = used.expansions = used.turns = 0
    chain.opening, chain.turns = call.kind, chain.then(call.said)
    chain.last, chain.text, chain.reasoning, chain.seams, chain.doubts = None, "", "", (), ()


def _thinking_apart(call: Call) -> Call:
    """A prompted piece is a new reply, so it may open with a `<think>` block of its own."""
    if call.method != "prompt" or call.anchor.startswith("<think>"):
        return call
    thinking, text = split_thinking(call.reply.text)
    reply = replace(call.reply, text=text, reasoning=call.reply.reasoning + thinking)
    return replace(call, reply=reply)


def _add_stump(chain: Chain, call: Call) -> bool:
    """Keep what a call wrote before it broke off. Return whether that adds any text."""
    reply = call.reply
    if not reply.text or reply.tool_calls or call.method == "prompt":
        return False
    before = _base(chain, call)
    _, text = split_thinking(_join(before, call).text)
    if not text.strip() or text == before:
        return False
    earlier = chain.stump if call.method else None
    tokens = estimate_tokens(text[len(before) :] + reply.reasoning)
    chain.stump = Stump(
        Turn(text, reply),
        earlier.opened_by if earlier else call,
        tokens + (earlier.tokens if earlier else 0),
        (earlier.seams if earlier else ()) + ((len(seams.stem(before)),) if before else ()),
    )
    chain.seams = _seams(chain, before)
    return True


def _add_piece(chain: Chain, call: Call, used: Counters, job: Job) -> None:
    reply, previous = call.reply, chain.last
    before = _base(chain, call)
    opening = chain.stump.opened_by if chain.stump and call.method == "prefill" else call
    if opening.method is None:
        chain.limit, chain.reasoning, chain.doubts = opening.max_tokens, "", ()
    used.drops_in_a_row = 0
    used.continuations += opening.kind == "continuation"
    used.expansions += opening.kind == "expansion"

    seam = _join(before, call)
    thinking, text = split_thinking(seam.text)
    chain.reasoning += reply.reasoning + thinking
    chain.seams = _seams(chain, before)
    chain.stalled = chain.stopped = False
    if before:
        chain.stalled = seam.started_over or _stalls(before, text, reply, previous)
        stump_seams = chain.stump.seams if chain.stump and call.method == "prefill" else ()
        doubts = [seams.join_prefill(text[:at], text[at:]).doubt for at in stump_seams]
        doubts.append(_seam_doubt(seam, before, call))
        chain.doubts = tuple(dict.fromkeys(filter(None, (*chain.doubts, *doubts))))
        found = [at for stop in stop_sequences(job.request) if (at := text.find(stop)) >= 0]
        if found:
            text, chain.stopped = text[: min(found)], True
    chain.last, chain.text, chain.stump = call, text, None

    if reply.outcome == "paused" or call.tool_results is not None:
        chain.turns += (Turn(text, reply, call.tool_results or ()),)
        chain.text = ""
        used.turns += 1


def _base(chain: Chain, call: Call) -> str:
    """The text that `call` was asked to carry on."""
    if call.method is None:
        return ""
    return chain.stump.turn.text if chain.stump and call.method == "prefill" else chain.text


def _join(before: str, call: Call) -> seams.Seam:
    if call.method is None:
        return seams.Seam(call.reply.text)
    if call.method == "prefill":
        return seams.join_prefill(before, call.reply.text, echoed=call.echoed)
    return seams.join_prompt(before, call.reply.text, call.anchor)


def _seams(chain: Chain, before: str) -> tuple[int, ...]:
    if not before:
        return ()
    end = len(seams.stem(before))
    return (*(at for at in chain.seams if at < end), end)


def _stalls(before: str, text: str, reply: Reply, previous: Call | None) -> bool:
    if previous and len(reply.text) >= seams.MIN_REPEAT and reply.text == previous.reply.text:
        return True
    # With reasoning, it was the limit that left no room, and a higher one may help.
    idle = not reply.reasoning and not reply.tool_calls
    return reply.outcome == "output_limit" and idle and seams.stem(text) == seams.stem(before)


def _seam_doubt(seam: seams.Seam, before: str, call: Call) -> Doubt | None:
    reply = call.reply
    if reply.tool_calls and not reply.text:
        return None
    if seam.started_over or seams.stem(seam.text) != seams.stem(before):
        return seam.doubt
    already_whole = (
        call.method == "prefill"
        and not reply.reasoning
        and reply.output_tokens is not None
        and reply.output_tokens <= 2
    )
    return "broken_seam" if reply.outcome in NATURAL and not already_whole else None
