"""The answer so far and the counters that bound it, and what each call adds to them."""

from typing import Self

from msgspec import Struct, field, json

from batchrunner.answer import limits, pieces, seams
from batchrunner.answer.checks import checks_of
from batchrunner.answer.doubts import doubts_about
from batchrunner.answer.pieces import LongText
from batchrunner.answer.refusals import looks_refused
from batchrunner.core.call import (
    BROKEN_OFF,
    NATURAL,
    PASSED,
    TURNED_AWAY,
    Call,
    Kind,
    Reply,
    ToolResult,
)
from batchrunner.core.events import GivenUp, Judgement, Verdict, Withdrawal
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


class Answer(Struct):
    """To an earlier turn of a scripted conversation."""

    text: str
    doubts: tuple[Doubt, ...]
    seams: list[int]
    at: int  # its place in `Chain.turns`
    approval: Verdict | None
    corrected_from: str | None


class Chain(Struct):
    used: Counters
    latest: Call | None = None
    last: Call | None = None  # the latest call that the server saw through, and that is kept
    limit: int | None = None  # the limit at which the answer was begun
    opening: Kind = "first"  # the kind of call that begins this answer
    turns: tuple[Turn, ...] = ()
    earlier: list[Answer] = []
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
    given_way: str = ""  # the longest text in whose place this answer was asked again
    judgement: Judgement | None = None
    approval: Verdict | None = None
    corrected_from: str | None = None
    is_no_refusal: bool = False  # a person has said so of a cut answer
    given_up: GivenUp | None = None
    withdrawal: Withdrawal | None = None
    closed: bool = False  # it has ended once, and what happened since may buy nothing

    @property
    def answers(self) -> tuple[str, ...]:
        return tuple(answer.text for answer in self.earlier)

    @property
    def tool_calls(self) -> str | None:
        """As JSON, if the answer is a request for tools that nobody has run."""
        reply = self.last.reply if self.last else None
        if not reply or reply.outcome != "tool_use" or self.is_answered(reply):
            return None
        return json.encode([call.in_chat_form() for call in reply.tool_calls]).decode()

    def is_answered(self, reply: Reply) -> bool:
        return bool(self.turns) and self.turns[-1].reply is reply

    def all_doubts(self, job: Job) -> tuple[Doubt, ...]:
        """About this answer. A verdict leaves them as the person saw them."""
        if self.approval or not self.last or self.last.reply.outcome not in NATURAL:
            return self.doubts
        passed = self.judgement and not self.judgement.miss
        checked = bool(passed and checks_of(job.request, job.policy))
        text = self.tool_calls or self.answer
        doubts = self.doubts + doubts_about(job.request, self.last, text, checked=checked)
        return ("looks_refused", *doubts) if self.looks_refused(job) else doubts

    def looks_refused(self, job: Job) -> bool:
        request = job.request
        if "turns" in request:
            request = request | {"turns": request["turns"][: len(self.earlier)]}
        return not self.tool_calls and looks_refused(request, self.answer)

    def begin_answer(self, opening: Kind, turns: tuple[Turn, ...]) -> None:
        self.opening, self.turns = opening, turns
        self.last, self.text, self.stump, self.unproven = None, _NO_TEXT, None, None
        self.doubts, self.reasoning, self.seams, self.misses = (), [], [], 0
        self.judgement = self.approval = self.corrected_from = None

    def next_turn(self, results: tuple[ToolResult, ...] = ()) -> None:
        """After tools, or a pause."""
        assert self.last
        self.turns += (Turn(str(self.text), self.last.reply, results),)
        self.text = _NO_TEXT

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


def add_call(chain: Chain, call: Call, job: Job, *, resumes: bool) -> None:
    """`resumes` says whether a stump would be kept by prefill."""
    reply, chain.latest = call.reply, call
    # An earlier attempt hands down its pieces, not what it used up.
    used = chain.used if call.attempt == job.attempt else Counters()
    used.workers_lost = used.workers_lost + 1 if reply.cause == "worker_lost" else 0
    if call.said and chain.last:
        _begin_next_answer(chain, call, used, job)
    if reply.outcome in TURNED_AWAY:
        used.busy_in_a_row += reply.outcome == "busy"
        used.passed_over += reply.cause == "passed_over"
        used.own_faults += reply.cause == "own"
        used.unanswered += reply.cause == "unanswered"
        return
    used.busy_in_a_row = used.passed_over = used.own_faults = used.unanswered = 0
    if call.kind == "expansion":
        chain.given_way = max(chain.given_way, chain.answer, key=len)
    if reply.cause in ("prefill", "limit", "token", "missed"):
        _leave_out(chain, call, used)
    elif reply.outcome in BROKEN_OFF:
        if _add_stump(chain, call) and resumes and not chain.prefill_rejected:
            used.drops_in_a_row = 0
        if reply.outcome == "dropped":
            # An outage is free, unless it keeps coming while this job's text is being paid for.
            used.drops += reply.cause != "down" or reply.has_output
            used.drops_in_a_row += reply.cause != "down"
    # A fault ended its own attempt, and a later one goes on from the pieces before it.
    elif reply.cause != "field" and (reply.outcome not in _FAULTS or call.attempt == job.attempt):
        _add_piece(chain, call, used, job)


def _begin_next_answer(chain: Chain, call: Call, used: Counters, job: Job) -> None:
    chain.settle()
    if call.kind == "follow_up":
        doubts, at = chain.all_doubts(job), len(chain.turns)
        chain.earlier.append(
            Answer(chain.answer, doubts, chain.seams, at, chain.approval, chain.corrected_from)
        )
        chain.given_way, chain.is_no_refusal = "", False
    else:
        chain.given_way = max(chain.given_way, chain.answer, key=len)
    used.reasks += call.kind == "reask"
    used.continuations = used.expansions = used.misses = used.turns = 0
    chain.begin_answer(call.kind, chain.then(call.said))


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
    chain.judgement = None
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
    if reply.outcome == "paused":
        chain.next_turn()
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
