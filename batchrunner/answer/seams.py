"""Joining a new piece to the text so far. docs/continuation.md gives the rules in prose."""

import re

from msgspec import Struct

from batchrunner.core.job import Doubt
from batchrunner.core.text import REPLACEMENT, THINKING_MARKERS, closes_thinking, split_thinking

ANCHOR_REACH = 400  # how far into a piece its anchor may start
REPEAT_REACH = 600  # and how far past the seam a repeat
MIN_OVERLAP = 16
MIN_RESTART = 32
MIN_REPEAT = 64
MIN_LONG_REPEAT = 160  # in code, or away from the seam, where a line or two often come again
# Where a line or a sentence begins.
BOUNDARY = re.compile(r"\n\s*|(?<=[^\d\s][.!?]) +|(?<=[\u3002\uff01\uff1f])")

_NEW_REPLY = re.compile(
    r"\s*(?:<anchor>|(?:sorry|apologies|my apologies|i apologi[sz]e|i['\u2019]m sorry|i am sorry"
    r"|i can(?:no|['\u2019])t|i(?:['\u2019]m| am) unable|unfortunately"
    r"|sure|certainly|of course|okay|continuing|here(?:['\u2019]s| is) the (?:rest|contin\w+))\b)",
    re.IGNORECASE,
)
# Of the wordings. Stored calls may have been asked for their anchor in the tags.
_OUR_WORDS = re.compile(r"</?anchor>|the earlier lines|\bpart [12]\b", re.IGNORECASE)
_CLOSED_QUOTE = re.compile(r"[ \t]*</anchor>[ \t]*[\r\n]")
_ITEM_NUMBER = re.compile(r"^\d+[.)] ")
_TABLE_RULE = re.compile(r"\n\| *:?---")
_CELL_MARKS = [re.compile(mark) for mark in (r"\|", r"(?<=\S)\t", r",(?=\S)", r";(?=\S)")]
_LINE_END = re.compile(r" *\r?(?:\n|\Z)")
_JSON_OPENING = re.compile(r'\s*(?:```\w*\s+)?[{\[]\s*["{\[]')
_QUOTED = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'""")
_FENCE = re.compile(r"^ {0,3}(```\w*)", re.MULTILINE)
_FENCE_OPENING = re.compile(r"\s*```(?:\w|[ \t]*\n.*```)", re.DOTALL)


class Seam(Struct):
    text: str
    doubt: Doubt | None = None
    started_over: bool = False


def stem(text: str) -> str:
    """The text to send back.

    Servers double or reject trailing whitespace, and a trailing U+FFFD is half a character:
    the model writes both again.
    """
    return text.rstrip(REPLACEMENT).rstrip()


def shown(text: str, anchor: str) -> str:
    """What is sent back with an anchor, which may stop short of the text's end."""
    before, found, _ = stem(text).rpartition(anchor) if anchor else ("", "", "")
    return before + found or stem(text)


def thinking_apart(piece: str, anchor: str, *, mentioned: bool = False) -> tuple[str, str]:
    """A prompted piece is a new reply, so it may open with reasoning of its own."""
    if anchor.startswith(tuple(THINKING_MARKERS)):
        return "", piece
    return split_thinking(piece, mentioned=mentioned or closes_thinking(anchor))


def join_prefill(text: str, piece: str, *, echoed: bool = False) -> Seam:
    sent = stem(text)
    if echoed:
        piece = "" if sent.startswith(piece) else piece.removeprefix(sent)
    # Real text repeats too, so this only doubts.
    return Seam(_append(text, piece), "broken_seam" if answers_afresh(sent, piece) else None)


def answers_afresh(text: str, piece: str) -> bool:
    """Whether the server seems to have ignored the text that it was to go on from."""
    return _starts_over(text, piece, max(MIN_OVERLAP, min(MIN_REPEAT, len(text.lstrip()))))


def join_prompt(text: str, piece: str, anchor: str, *, whole: bool = True) -> Seam:
    """What follows a good anchor is judged too, but that takes the `whole` text."""
    sent = shown(text, anchor)
    seam = _match(text if sent == stem(text) else sent, piece, anchor)
    if whole and not seam.started_over:
        added = seam.text[len(sent) :]
        marked_up = _has_own_markup(sent, added, piece, anchor)
        flaws = _repeats, _ends_code_unpaired, _ends_a_row_short
        if marked_up or any(flaw(sent, added) for flaw in flaws):
            seam.doubt = "broken_seam"
    return seam


def is_left_open(text: str) -> bool:
    """Whether the text ends inside a code block or a JSON document."""
    if has_open_fence(text):
        return True
    bare = _QUOTED.sub("", text) if _JSON_OPENING.match(text) else ""
    return bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]")


def open_fence(text: str) -> str:
    """The line that opened the code block in which the text ends, if it ends in one."""
    fences: list[str] = _FENCE.findall(text) if "```" in text else []
    return fences[-1] if len(fences) % 2 else ""


def has_open_fence(text: str) -> bool:
    return bool(open_fence(text))


def occurs_once(part: str, text: str) -> bool:
    return text.find(part) == text.rfind(part)


def ends_in_a_loop(text: str, anchor: str) -> bool:
    """Such text would go on with the anchor even if the model had not repeated it."""
    return not occurs_once(anchor, text[-2 * len(anchor) - MIN_OVERLAP :])


def _match(text: str, piece: str, anchor: str) -> Seam:
    sent = stem(text)
    start = piece.find(anchor)
    lead, rest = piece[:start], piece[start + len(anchor) :].removeprefix("</anchor>")
    started_over = _starts_over(sent, piece, MIN_RESTART)
    unique = occurs_once(anchor, sent)
    # A short anchor turns up by chance, so what precedes it must look like a preamble.
    short = len(anchor) < MIN_OVERLAP
    credible = not short or not lead.strip() or _opens_like_a_reply(sent, piece)
    in_reach = start < ANCHOR_REACH or started_over or sent.endswith(lead[-ANCHOR_REACH:] + anchor)

    if unique and credible and start >= 0 and in_reach:
        set_apart = not lead.strip() or lead.rstrip(" ").endswith(("\n", ">", ":"))
        in_preamble = short and not set_apart and anchor in piece[start + 1 :]
        return Seam(_append(text, rest), "broken_seam" if in_preamble else None)
    if not unique and start == 0:
        doubt: Doubt | None = "unverified_seam" if ends_in_a_loop(sent, anchor) else None
        return Seam(_append(text, rest), doubt)
    if overlap := _overlap(sent, piece):
        return Seam(_append(text, piece[overlap:]))
    if started_over:
        return Seam(text, started_over=True)
    if len(piece) >= MIN_OVERLAP and anchor.startswith(piece):
        return Seam(text, "broken_seam")
    broken = _opens_like_a_reply(sent, piece) or _misquotes(anchor, piece)
    return Seam(_append(text, piece), "broken_seam" if broken else "unverified_seam")


def _repeats(text: str, added: str) -> bool:
    """Whether `added` goes back over `text`, at once or within a few lines or sentences.

    What the text already says twice is its own refrain, and proves nothing.
    """
    opening = text.lstrip()[:MIN_REPEAT]
    if len(opening) == MIN_REPEAT and opening in added and occurs_once(opening, text):
        return True
    starts = [0, *(match.end() for match in BOUNDARY.finditer(added, 0, REPEAT_REACH))]
    length = MIN_LONG_REPEAT if has_open_fence(text) else MIN_REPEAT
    for start in starts[:3]:
        rest = added[start:].lstrip()
        passage = _ITEM_NUMBER.sub("", rest[:length]).rstrip()
        told_once = len(passage.encode()) >= length // 2 and text.count(passage) == 1
        if told_once or _starts_over(text, rest, MIN_RESTART):
            return True
    passages = (added[start : start + MIN_LONG_REPEAT] for start in starts[3:])
    return any(len(one) == MIN_LONG_REPEAT and text.count(one) == 1 for one in passages)


def _has_own_markup(text: str, added: str, piece: str, anchor: str) -> bool:
    """Whether the piece is laid out as a reply of its own, in a way that the answer would keep."""
    lead, _, rest = piece.partition(anchor)
    fenced_alone = rest and has_open_fence(lead + anchor) and not has_open_fence(text)
    # A second rule in a table makes a heading of the row above it, unless every row has one.
    table = text.rpartition("\n\n")[2]
    rules = [len(_TABLE_RULE.findall(t)) for t in (table, table + added.partition("\n\n")[0])]
    return bool(
        (fenced_alone and "```" in added)
        or rules[0] == 1 < rules[1]
        or (_OUR_WORDS.search(added) and not _OUR_WORDS.search(text))
        or _CLOSED_QUOTE.match(rest)
    )


def _ends_code_unpaired(text: str, added: str) -> bool:
    """Whether the code block around the seam closes with a brace too few or too many."""
    if not (fence := open_fence(text)) or not (closing := _FENCE.search(added)):
        return False
    code = _QUOTED.sub("", text.rpartition(fence)[2] + added[: closing.start()])
    return code.count("{") != code.count("}")


def _ends_a_row_short(text: str, added: str) -> bool:
    """Whether a cut row is ended as it stood, with fewer cells than the three above it."""
    *above, row = text.rsplit("\n", 4)[-4:]
    if len(above) < 3 or not _LINE_END.match(added):
        return False
    for mark in _CELL_MARKS:
        *counts, own = (len(mark.findall(line)) for line in (*above, row))
        if own < min(counts) == max(counts):
            return True
    return False


def _append(text: str, piece: str) -> str:
    """Restore the whitespace that was held back, unless the piece brings its own."""
    if not piece:
        return text
    return (stem(text) if piece[0].isspace() else text.rstrip(REPLACEMENT)) + piece


def _overlap(text: str, piece: str) -> int:
    """The length of the longest tail of `text` that opens `piece`, if it is long and unique."""
    if len(piece) < MIN_OVERLAP:
        return 0
    opening = piece[:MIN_OVERLAP]
    start = text.find(opening, max(0, len(text) - len(piece)))
    while start >= 0 and not piece.startswith(text[start:]):
        start = text.find(opening, start + 1)
    return len(text) - start if start >= 0 and occurs_once(text[start:], text) else 0


def _starts_over(text: str, piece: str, length: int) -> bool:
    opening = text.lstrip()[:length]
    return (
        len(opening) == length and piece.lstrip().startswith(opening) and occurs_once(opening, text)
    )


def _misquotes(anchor: str, piece: str) -> bool:
    """Whether the piece opens with the anchor but for a slip, which leaves one end of it whole."""
    opening = piece[: len(anchor) + MIN_OVERLAP]
    ends = anchor[:MIN_RESTART], anchor[-MIN_RESTART:]
    return len(anchor) >= MIN_RESTART and any(end in opening for end in ends)


def _opens_like_a_reply(text: str, piece: str) -> bool:
    return bool(_NEW_REPLY.match(piece) or (_FENCE_OPENING.match(piece) and has_open_fence(text)))
