"""How a model is asked to go on. `make bench ARGS=seams` measures these, so run it on a change."""

import re

from batchrunner.answer.seams import (
    BOUNDARY,
    MIN_OVERLAP,
    ends_in_a_loop,
    is_left_open,
    occurs_once,
    open_fence,
)

_PART_TWO = (
    "That was part 1. Now write part 2: only the rest, without the earlier lines. Repeat the "
    "following text exactly, then keep writing to the end of the answer:\n\n{quote}"
)
# Calls store the number of theirs. Number 0, with the anchor in tags, is replayed but never sent.
WORDINGS = {
    1: "You were cut off. Continue your answer to its end. Your reply must begin with exactly "
    "this text:\n\n{quote}",
    2: _PART_TWO,
    3: "Repeat the following text exactly, then keep writing from there:\n\n{quote}",
    4: _PART_TWO,
}
# The order in which they are tried at one seam. A call's number tells which try it was.
_FOR_PROSE, _FOR_CODE = (1, 4), (2, 3)
TRIES = len(_FOR_PROSE)
LAST_TRIES = _FOR_PROSE[-1], _FOR_CODE[-1]

_MAX_ANCHOR, _MAX_LEAD, _LEAST_ROOM = 300, 200, 4 * MIN_OVERLAP  # bytes
_LINE = re.compile(r"\n([ \t]*)(?=\S)")
_WORD = re.compile(r"\s+")
_LAST_VALUE = re.compile(r"(?<=[,:|=(\[])\s*[^,:|=(\[\n]+\Z")
_SIGN_OF_DATA = re.compile(r"""[|,:=(\[]\s*["']?[-$]?\d[\d./-]*\Z|\||,\S""")
_TABLE_HEADING = re.compile(r"^\|.*\n\|[ :|-]+$", re.MULTILINE)


def held_back(sent: str) -> str:
    """Data or code without its last value: a model takes half a value, or half a row, for whole."""
    value = _LAST_VALUE.search(sent, max(0, len(sent) - _LEAST_ROOM))
    if value and (_SIGN_OF_DATA.search(sent, value.start() - 1) or is_left_open(sent)):
        return sent[: value.start()]
    return sent


def choose_wording(sent: str, misses: int) -> int:
    """The first keeps best to the length that was asked for, but restarts code and tables."""
    in_a_table = sent.rpartition("\n")[2].startswith("|")
    return (_FOR_CODE if in_a_table or open_fence(sent) else _FOR_PROSE)[misses]


def choose_anchor(sent: str, limit: int | None = None) -> str:
    """A tail that proves a place, and from which a reply could well begin.

    That is the latest of the least indented lines, such as opens an item, an object or a
    function; else a sentence; else words. From the middle of one, a model tends to start over.
    """
    tail = f"\n{sent}".encode()[-_room(limit, _MAX_ANCHOR) :].decode(errors="ignore")
    lines = sorted(_LINE.finditer(tail), key=lambda line: (-len(line[1]), line.start()))
    for start in reversed([*_WORD.finditer(tail), *BOUNDARY.finditer(tail), *lines]):
        anchor = tail[start.end() :].lstrip()
        if len(anchor) >= MIN_OVERLAP and occurs_once(anchor, sent):
            return anchor
    return tail.lstrip()


def can_prove_a_join(sent: str, limit: int | None) -> bool:
    return not ends_in_a_loop(sent := held_back(sent), choose_anchor(sent, limit))


def quote(sent: str, anchor: str, limit: int | None = None) -> str:
    """The anchor as a reply would open with it: under what it stands in, or else the model
    starts over, or forgets to close that."""
    above, _, indent = sent.removesuffix(anchor).rpartition("\n")
    indent = indent if indent.isspace() else ""
    fence = [open_fence(above)] if open_fence(above) else []
    if fence:
        outer = _enclosing(above.rpartition(fence[0])[2], len(indent))
    else:
        heading = _TABLE_HEADING.search(above.rpartition("\n\n")[2])
        outer = [heading[0]] if heading and anchor.startswith("|") else []
    leads = ("\n".join([*lines, indent]) for lines in (fence + outer, fence))
    return next((one for one in leads if len(one.encode()) <= _room(limit, _MAX_LEAD)), "") + anchor


def longest_quote(limit: int | None) -> int:
    return _room(limit, _MAX_ANCHOR) + _room(limit, _MAX_LEAD)


def _enclosing(code: str, depth: int) -> list[str]:
    """The lines that opened the blocks in which a line of this indentation stands."""
    found: list[str] = []
    for line in reversed(code.splitlines()):
        if line.strip() and (indent := len(line) - len(line.lstrip())) < depth:
            found, depth = [line, *found], indent
    return found


def _room(limit: int | None, most: int) -> int:
    """In bytes, so that what is repeated leaves most of a low limit for new text."""
    return min(most, max(_LEAST_ROOM, limit * 3 // 2)) if limit else most
