"""Where to cut a text into parts. Pure, and linear in the text's length.

A splitter fills each part in turn, so one new paragraph would move every later cut, and every
later part would be bought again. So the parts that a text had before are looked for first, and
only the stretches between them are split.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

Span = tuple[int, int]

_WINDOW = 40  # parts. The splitter takes the square of the length of a text that has no breaks.
_SCRAP = 5  # a part this many times shorter than it may be
_OPENING = 32  # characters by which an old part is looked for; a shorter one could be anywhere
_NEAREST = 8  # old parts that are tried at a place, and ways to go on that are kept open
_NEAR = 200  # characters of white space that tell what kind of break it is
_PARAGRAPH = 3

_MARK = re.compile(r"^ {0,3}(?:(`{3,}|~{3,})|(#{1,6})[ \t]+(?=\S))(.*)", re.MULTILINE)
_CLOSING_HASHES = re.compile(r"[ \t]#+$")


class Old(NamedTuple):
    """A part of an earlier version of the text."""

    text: str
    breaks: tuple[int, int]  # how large those before and after it were


class Outline:
    """The code blocks and headings of Markdown."""

    def __init__(self, text: str) -> None:
        self._starts = [0]  # of the stretches in which neither changes
        self._states: list[tuple[str, tuple[tuple[int, str], ...]]] = [("", ())]
        for found in _MARK.finditer(text):
            (fence, above), (ticks, hashes, rest) = self._states[-1], found.groups()
            if fence:
                if ticks and ticks.startswith(fence) and not rest.strip():
                    self._change(found.end(), "", above)
            elif hashes:
                above = tuple(heading for heading in above if heading[0] < len(hashes))
                title = _CLOSING_HASHES.sub("", rest.strip()).rstrip()
                self._change(found.start(), "", above)
                self._change(found.end(), "", (*above, (len(hashes), title)))
            elif ticks[0] == "~" or "`" not in rest:
                self._change(found.end(), ticks, above)

    def fence_at(self, offset: int) -> str:
        return self._states[bisect_right(self._starts, offset) - 1][0]

    def headings_at(self, offset: int) -> list[str]:
        return [title for _, title in self._states[bisect_right(self._starts, offset) - 1][1]]

    def _change(self, offset: int, fence: str, above: tuple[tuple[int, str], ...]) -> None:
        self._starts.append(offset)
        self._states.append((fence, above))


def cut(text: str, size: int, outline: Outline, olds: Iterable[Old] = ()) -> list[Span]:
    """Parts of at most `size` characters. Only white space that fits in none lies between them."""
    if len(text) <= size:
        return [(0, len(text))]
    spans: list[Span] = []
    at = 0
    for start, end in _found_again(text, olds, max(1, min(_OPENING, size // 4))):
        spans += *_split(text, (at, start), size, outline), (start, end)
        at = end
    spans += _split(text, (at, len(text)), size, outline)
    return _without_blanks(text, spans, size)


def break_at(text: str, offset: int) -> int:
    """How large a break is there: none, a space, a line's end, or a paragraph's."""
    before, after = text[max(0, offset - _NEAR) : offset], text[offset : offset + _NEAR]
    if not (before.strip() and after.strip()):
        return _PARAGRAPH
    space = before[len(before.rstrip()) :] + after[: len(after) - len(after.lstrip())]
    return min(_PARAGRAPH, bool(space) + space.count("\n"))


def _found_again(text: str, olds: Iterable[Old], shortest: int) -> list[Span]:
    """The old parts, of whichever versions, that together cover the most of the text."""
    ordered = sorted({old for old in olds if len(old.text) >= shortest})
    openings = {old.text[:shortest] for old in ordered}
    longest = max((len(old.text) for old in ordered), default=0)
    # Chains of parts, each known by its last: how much it covers, and its index in `links`.
    links: list[tuple[Span, int]] = []
    best, at, open_chains = (0, -1), 0, [(0, 0, -1)] if ordered else []
    while open_chains:
        at, ends = max(at, open_chains[0][0]), []
        while at < len(text) and not (
            text[at : at + shortest] in openings and (ends := _ends(text, at, ordered, longest))
        ):
            at += 1
        while open_chains and open_chains[0][0] <= at:
            best = max(best, heappop(open_chains)[1:])
        for end in ends[: _NEAREST - len(open_chains)]:
            heappush(open_chains, (end, best[0] + end - at, len(links)))
            links.append(((at, end), best[1]))
        at += 1
    spans, link = [], best[1]
    while link >= 0:
        span, link = links[link]
        spans.append(span)
    return spans[::-1]


def _ends(text: str, at: int, ordered: Sequence[Old], longest: int) -> list[int]:
    """Of the old parts that begin here, and still stand between breaks as large as they had."""
    # Whatever the text here begins with sorts just before it.
    after = bisect_right(ordered, text[at : at + longest], key=attrgetter("text"))
    return [
        at + len(old.text)
        for old in reversed(ordered[max(0, after - _NEAREST) : after])
        if text.startswith(old.text, at)
        and break_at(text, at) >= old.breaks[0]
        and break_at(text, at + len(old.text)) >= old.breaks[1]
    ]


def _split(text: str, stretch: Span, size: int, outline: Outline) -> Iterator[Span]:
    from semantic_text_splitter import MarkdownSplitter  # most commands never need it

    splitter = MarkdownSplitter(size, trim=False)
    at, end = stretch
    while at < end:
        stop = min(end, at + _WINDOW * size)
        # Or the end of a code block that began earlier would be read as the start of one.
        opener = (fence := outline.fence_at(at)) and f"{fence}\n"
        lengths = map(len, splitter.chunks(opener + text[at:stop]))
        cuts = [at, *(n for n in accumulate(lengths, initial=at - len(opener)) if n > at)]
        if stop < end:
            del cuts[-2:]  # these two might have ended otherwise, had the splitter seen more
        yield from pairwise(_without_scraps(cuts, size))
        at = cuts[-1]


def _without_scraps(cuts: list[int], size: int) -> list[int]:
    """A lone heading or the like joins the part after it, or else the one before, if it fits."""
    kept = cuts[:1]
    for index, at in enumerate(cuts[1:], 1):
        is_scrap = (at - kept[-1]) * _SCRAP <= size
        if is_scrap and index + 1 < len(cuts) and cuts[index + 1] - kept[-1] <= size:
            continue
        if is_scrap and len(kept) > 1 and at - kept[-2] <= size:
            kept.pop()
        kept.append(at)
    return kept


def _without_blanks(text: str, spans: list[Span], size: int) -> list[Span]:
    """White space alone is nothing to ask about, so its neighbours take what they can of it."""
    kept = [span for span in spans if not text[slice(*span)].isspace()]
    at = 0
    for index, (start, end) in enumerate(kept):
        start = max(at, end - size)
        at = min(kept[index + 1][0] if index + 1 < len(kept) else len(text), start + size)
        kept[index] = start, at
    return kept
