"""How a model is asked to go on. `make bench ARGS=seams` measures these, so run it on a change."""

import re

from batchrunner.answer.seams import BOUNDARY, MIN_OVERLAP, occurs_once, open_fence

# Calls store the number of theirs. Number 0, with the anchor in tags, is replayed but never sent.
WORDINGS = {
    1: "You were cut off. Continue your answer to its end. Your reply must begin with exactly "
    "this text:\n\n{anchor}",
    2: "Repeat the following text exactly, then keep writing from there:\n\n{fence}{anchor}",
}
MAX_ANCHOR = 200
MAX_FENCE = 20

_WORD = re.compile(r"\s+")


def instruction(wording: int, text: str, anchor: str) -> str:
    fence = open_fence(text)[:MAX_FENCE]
    return WORDINGS[wording].format(anchor=anchor, fence=fence and f"{fence}\n")


def choose_anchor(sent: str) -> str:
    """The shortest tail that proves a place. Models repeat whole lines and sentences best."""
    tail = sent[-MAX_ANCHOR:].lstrip()
    for boundary in (BOUNDARY, _WORD):
        starts = [match.end() for match in boundary.finditer(tail)]
        for start in reversed([0, *starts] if len(sent) <= MAX_ANCHOR else starts):
            if len(tail) - start >= MIN_OVERLAP and occurs_once(tail[start:], sent):
                return tail[start:]
    return tail
