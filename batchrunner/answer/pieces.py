"""What one call adds to the text before it, by whichever method it was asked."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from batchrunner.answer import seams
from batchrunner.core.call import NATURAL, Call, Reply
from batchrunner.core.job import Doubt
from batchrunner.core.text import closes_thinking, split_thinking

KEPT = 2000  # characters at each end
_GAP = "\0"  # no stored text has one, so nothing can match across it


class LongText(Struct, frozen=True, gc=False):
    """An answer that grows piece by piece, at a cost that does not grow with it.

    A join looks only at how the text opens and how it ends, so the middle is set aside.
    """

    ends: str = ""
    middle: tuple[str, ...] = ()
    hidden: int = 0  # the middle's length, less the gap that stands for it

    def __str__(self) -> str:
        if not self.middle:
            return self.ends
        return "".join((self.ends[:KEPT], *self.middle, self.ends[KEPT + 1 :]))

    def __bool__(self) -> bool:
        return bool(self.ends)

    @property
    def stem_length(self) -> int:
        return self.hidden + len(seams.stem(self.ends))

    def grown_to(self, ends: str) -> Self:
        """The text once a piece has been joined to its `ends`."""
        if len(ends) <= 3 * KEPT:
            return type(self)(ends, self.middle, self.hidden)
        between = ends[KEPT + bool(self.middle) : -KEPT]
        folded = ends[:KEPT] + _GAP + ends[-KEPT:]
        return type(self)(folded, (*self.middle, between), self.hidden + len(ends) - len(folded))


class Joined(Struct, gc=False):
    text: LongText
    reasoning: str
    around: str = ""  # the seam and the piece, which `text` may have set aside
    doubt: Doubt | None = None
    started_over: bool = False
    stalled: bool = False  # to ask for more would be in vain
    only_reasoned: bool = False  # it was the limit that left no room for text


def join(
    before: LongText, call: Call, previous: Reply | None = None, stops: Sequence[str] = ()
) -> Joined:
    """`previous` is the reply with which `before` ends, and `stops` the job's stop sequences."""
    reply = call.reply
    mentioned = reply.cause == "mentions"
    if call.method is None:
        thinking, answer = split_thinking(reply.text, mentioned=mentioned)
        return Joined(LongText(answer), reply.reasoning + thinking)

    reasoning, piece = reply.reasoning, reply.text
    if call.method == "token":
        assert previous
        piece = piece[previous.unfinished :]
        reasoning = reasoning.removeprefix(previous.reasoning)
        seam = seams.Seam(before.ends + piece)
    elif call.method == "prefill":
        seam = seams.join_prefill(before.ends, piece, echoed=call.echoed)
    else:
        thinking, piece = seams.thinking_apart(piece, call.anchor, mentioned=mentioned)
        reasoning += thinking
        seam = seams.join_prompt(before.ends, piece, call.anchor, whole=not before.middle)

    idle = len(seams.stem(seam.text)) <= len(seams.stem(before.ends))
    stalled = seam.started_over or _stalls(call, previous, idle=idle and not reasoning)
    only_reasoned = bool(reasoning) and not piece and reply.outcome == "output_limit"
    doubt = _doubt_of_nothing(call) if idle and not seam.started_over else seam.doubt
    text = before.grown_to(seam.text)
    if not before.middle or closes_thinking(piece):
        mentioned |= split_thinking(before.ends)[1] != before.ends  # it was kept as text before
        thinking, answer = split_thinking(str(text), mentioned=mentioned)
        reasoning, text = reasoning + thinking, LongText().grown_to(answer)
    # Some models finish the line that they were shown, and stop.
    ends_itself = call.method == "prompt" and reply.outcome == "finished" and not stops
    if ends_itself and not doubt and seams.is_left_open(str(text)):
        doubt = "broken_seam"
    return Joined(text, reasoning, seam.text, doubt, seam.started_over, stalled, only_reasoned)


def _stalls(call: Call, previous: Reply | None, *, idle: bool) -> bool:
    reply = call.reply
    if call.method == "token":  # reasoning may be hidden, and a long block is written again
        idle = idle and not reply.output_tokens
    elif previous and len(reply.text) >= seams.MIN_REPEAT and reply.text == previous.text:
        return True
    return idle and reply.outcome == "output_limit" and not reply.tool_calls


def _doubt_of_nothing(call: Call) -> Doubt | None:
    """A last piece that adds no text must prove that the answer was whole already."""
    reply = call.reply
    if call.method == "token" or reply.outcome not in NATURAL:
        return None
    if reply.tool_calls and not reply.text:
        return None
    at_once = not reply.reasoning and reply.output_tokens is not None and reply.output_tokens <= 2
    return None if call.method == "prefill" and at_once else "broken_seam"
