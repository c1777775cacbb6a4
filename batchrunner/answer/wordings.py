"""How a model is asked to go on. `make bench ARGS=seams` measures these, so run it on a change."""

import re

from batchrunner.answer.seams import BOUNDARY, MIN_OVERLAP, occurs_once, open_fence

# Calls store the number of theirs. Number 0, with the anchor in tags, is replayed but never sent.
WORDINGS = {
    1: "You were cut off. Continue your answer to its end. Your reply must begin with exactly "
    "this text:\n\n{quote}",
    2: "That was part 1. Now write part 2: only the rest, without the earlier lines. Repeat the "
    "following text exactly, then keep writing to the end of the answer:\n\n{quote}",
    3: "Repeat the following text exactly, then keep writing from there:\n\n{quote}",
}
TRIES = 2  # at one seam
MAX_ANCHOR = 200
MAX_LEAD = 60

_MAX_TWO_LINES = 120
_LINE = re.compile(r"\n\s*(?=\S.*\n)")  # but the last
_WORD = re.compile(r"\s+")


def choose_wording(sent: str, misses: int) -> int:
    """The first keeps best to the length that was asked for, but restarts code and tables."""
    in_a_table = sent.rpartition("\n")[2].startswith("|")
    return 1 + bool(in_a_table or open_fence(sent)) + misses


def instruction(wording: int, sent: str, anchor: str) -> str:
    """A model starts over unless the quote looks like a good start: fenced and indented."""
    fence, indent = open_fence(sent), sent.removesuffix(anchor).rpartition("\n")[2]
    lead = (fence and f"{fence}\n") + (indent if indent.isspace() else "")
    return WORDINGS[wording].format(quote=lead[:MAX_LEAD] + anchor)


def choose_anchor(sent: str) -> str:
    """The shortest tail that proves a place: two lines, else a sentence, else words.

    A row that stands alone is taken for a table's heading.
    """
    for boundary, most in ((_LINE, _MAX_TWO_LINES), (BOUNDARY, MAX_ANCHOR), (_WORD, MAX_ANCHOR)):
        tail = sent[-most:]
        starts = [match.end() for match in boundary.finditer(tail)]
        if boundary is BOUNDARY and tail == sent:
            starts.insert(0, 0)
        for start in reversed(starts):
            anchor = tail[start:].lstrip()
            if len(anchor) >= MIN_OVERLAP and occurs_once(anchor, sent):
                return anchor
    return sent[-MAX_ANCHOR:].lstrip()
