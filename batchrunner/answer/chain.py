"""Replaying a job's stored calls into the answer so far and the counters that bound it."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct, field

from batchrunner.answer import limits, pieces, seams
from batchrunner.answer.doubts import doubts_about
from batchrunner.answer.long_text import LongText
from batchrunner.core.call import BROKEN_OFF, NATURAL, PASSED, TURNED_AWAY, Call, Kind, Reply
from batchrunner.core.job import Doubt, Job, stop_sequences
from batchrunner.core.steps import Turn
from batchrunner.core.text import estimate_tokens

_FAULTS = ("server_error", "rejected", "context_full")
_NO_TEXT = LongText()


class Counters(Struct, gc=False):
    """What one attempt has used up."""

    continuations: int = 0
    expansions: int = 0
    misses: int = 0
    failed_tokens: int = 0
    turns: int = 0
    reasks: int = 0
    drops: int = 0
    drops_in_a_row: int = 0
    busy_in_a_row: int = 0
    passed_over: int = 0
    own_faults: int = 0
    unanswered: int = 0
    workers_lost: int = 0


class Stump(Struct):
    """The text up to where a call broke off, which prefill can finish."""

    text: LongText
    reply: Reply
    opened_by: Call
    tokens: int
    seams: tuple[int, ...]  # those that it has made, which are judged once the text is whole


class Unproven(Struct):
    """A missed piece that reached a natural stop, and the text that it was to go on from."""

    call: Call
    before: LongText
    seams: list[int]


class Chain(Struct):
    used: Counters
    last: Call | None = None  # the latest call that the server saw through, and that is kept
    limit: int | None = None  # the limit at which the answer was begun
    opening: Kind = "first"  # the kind of call that begins this answer
    turns: tuple[Turn, ...] = ()
    answers: tuple[str, ...] = ()  # to the earlier turns of a scripted conversation
    earlier_doubts: tuple[Doubt, ...] = ()  # about those
    text: LongText = _NO_TEXT
    reasoning: list[str] = []
    seams: list[int] = []  # offsets into `text`, or into the stump
    doubts: tuple[Doubt, ...] = ()
    stump: Stump | None = None
    stalled: bool = False
    only_reasoned: bool = False
    stopped: bool = False  # a stop sequence formed across a seam
    prefill_rejected: bool = False
    token: str | None = None  # the provider's own, which resumes `text`
    written: int = 0  # the tokens that it stands for
    misses: int = 0  # since the last piece
    unproven: Unproven | None = None
    cap: limits.Cap = field(default_factory=limits.Cap)

    @property
    def answer(self) -> str:
        """The text so far. A paused turn is the same turn, so its text leads the answer."""
        text = str(self.stump.text if self.stump else self.text)
        for turn in reversed(self.turns):
            if turn.reply.outcome != "paused":
                break
            text = turn.text + text
        return text

    def then(self, said: str) -> tuple[Turn, ...]:
        """The turns so far, with this whole answer and the user's reply to it."""
        assert self.last
        return (*self.turns, Turn(str(self.text), self.last.reply, said=said))

    def settle(self) -> Self:
        """For want of a whole answer with proof, take one without, and doubt it."""
        if unproven := self.unproven:
            call, before = unproven.call, unproven.before
            joined = pieces.join(LongText(str(before)), call)
            self.seams = [*unproven.seams, before.stem_length]
            self.text = joined.text
            if joined.started_over:
                self.text = LongText(seams.thinking_apart(call.reply.text, call.anchor)[1])
                self.seams = []
            self.doubts = _with(self.doubts, joined.doubt or "broken_seam")
            self.last, self.stump, self.unproven, self.stalled = call, None, None, False
        return self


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
        used.busy_in_a_row = used.passed_over = used.own_faults = used.unanswered = 0
        if reply.cause == "field":
            continue
        if call.said and chain.last:
            _begin_next_answer(chain, call, used, job)
        if reply.cause in ("prefill", "limit", "token", "missed"):
            _leave_out(chain, call, used)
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
            _add_piece(chain, call, used, job)
    return chain


def _begin_next_answer(chain: Chain, call: Call, used: Counters, job: Job) -> None:
    chain.settle()
    assert chain.last
    if call.kind == "follow_up":
        doubts = doubts_about(job.request, chain.last, chain.answer)
        chain.earlier_doubts += chain.doubts + doubts
        chain.answers += (chain.answer,)
    used.reasks += call.kind == "reask"
    used.continuations = used.expansions = used.misses = used.turns = 0
    chain.opening, chain.turns = call.kind, chain.then(call.said)
    chain.last, chain.text, chain.doubts = None, _NO_TEXT, ()
    chain.reasoning, chain.seams = [], []


def _leave_out(chain: Chain, call: Call, used: Counters) -> None:
    """A rung of the ladder failed: the text stays as it was, and the next rung is tried."""
    reply = call.reply
    if reply.outcome not in _FAULTS:  # it was paid for
        used.continuations += 1
        used.drops_in_a_row = 0
    if reply.cause == "prefill":
        chain.prefill_rejected = True
    elif reply.cause == "limit":
        chain.cap.rejected = call
    elif reply.cause == "token":
        chain.token = None
        used.failed_tokens += 1
    else:
        chain.misses += 1
        used.misses += 1
        if reply.outcome in NATURAL:
            chain.unproven = Unproven(call, chain.text, chain.seams[:])


def _add_stump(chain: Chain, call: Call) -> bool:
    """Keep what a call wrote before it broke off. Return whether that adds any text."""
    reply = call.reply
    if not reply.text or reply.tool_calls or call.method in ("prompt", "token"):
        return False
    before = _base(chain, call)
    text = pieces.join(before, call).text
    if not text.ends.strip() or text == before:
        return False
    earlier = chain.stump if call.method else None
    tokens = estimate_tokens(str(text)[before.hidden + len(before.ends) :] + reply.reasoning)
    chain.stump = Stump(
        text,
        reply,
        earlier.opened_by if earlier else call,
        tokens + (earlier.tokens if earlier else 0),
        (earlier.seams if earlier else ()) + ((before.stem_length,) if before else ()),
    )
    _mark_seam(chain, before)
    return True


def _add_piece(chain: Chain, call: Call, used: Counters, job: Job) -> None:
    reply, previous = call.reply, chain.last.reply if chain.last else None
    before = _base(chain, call)
    stump = chain.stump if call.method == "prefill" else None
    opening = stump.opened_by if stump else call
    if opening.method is None:
        chain.limit, chain.reasoning, chain.written = opening.max_tokens, [], 0
        if not (chain.turns and chain.turns[-1].reply.outcome == "paused"):  # whose text stays
            chain.doubts = ()
    used.drops_in_a_row = 0
    used.continuations += opening.kind == "continuation" and not _goes_to_the_limit(call, previous)
    used.expansions += opening.kind == "expansion"

    stops = stop_sequences(job.request)
    joined = pieces.join(before, call, previous, stops)
    chain.last, chain.text, chain.stump, chain.misses = call, joined.text, None, 0
    chain.stalled, chain.only_reasoned, chain.stopped = joined.stalled, joined.only_reasoned, False
    chain.reasoning.append(joined.reasoning)
    _mark_seam(chain, before)
    if before:
        if stump and stump.seams:
            text = str(joined.text)
            afresh = any(seams.answers_afresh(text[:at], text[at:]) for at in stump.seams)
            chain.doubts = _with(chain.doubts, "broken_seam" if afresh else None)
        chain.doubts = _with(chain.doubts, joined.doubt)
        _cut_at_stop(chain, stops, joined.around)

    # A token belongs to the request that it came with, and only the job's own is sent again.
    chain.token = reply.token if call.method in (None, "token") else None
    if reply.outcome == "output_limit":
        chain.written += limits.written_by(call)
        chain.cap.accepted = max(chain.cap.accepted, limits.accepted_by(call))
    if reply.outcome in PASSED and (before or reply.outcome != "output_limit"):
        chain.unproven = None  # the answer has gone on past it, or is whole
    if reply.outcome == "paused" or call.tool_results is not None:
        chain.turns += (Turn(str(chain.text), reply, call.tool_results or ()),)
        chain.text = _NO_TEXT
        used.turns += 1


def _goes_to_the_limit(call: Call, previous: Reply | None) -> bool:
    """Past a provider's cap on one request, the job's own limit is the bound."""
    capped = previous and previous.cause == "request_cap"
    return bool(capped and call.method == "token" and call.max_tokens)


def _base(chain: Chain, call: Call) -> LongText:
    """The text that `call` was asked to carry on."""
    if call.method is None:
        return _NO_TEXT
    return chain.stump.text if chain.stump and call.method == "prefill" else chain.text


def _mark_seam(chain: Chain, before: LongText) -> None:
    end = before.stem_length
    while chain.seams and chain.seams[-1] >= end:
        chain.seams.pop()
    if before:
        chain.seams.append(end)


def _cut_at_stop(chain: Chain, stops: list[str], around: str) -> None:
    if any(stop in around for stop in stops):
        text = str(chain.text)
        if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
            chain.text, chain.stopped = LongText(text[: min(found)]), True


def _with(doubts: tuple[Doubt, ...], doubt: Doubt | None) -> tuple[Doubt, ...]:
    return (*doubts, doubt) if doubt and doubt not in doubts else doubts
