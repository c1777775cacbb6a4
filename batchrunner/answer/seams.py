"""Joining a new piece to the text so far. docs/continuation.md gives the rules in prose."""

import re

from msgspec import Struct

from batchrunner.core.job import Doubt
from batchrunner.core.text import REPLACEMENT

ANCHOR_LENGTH = 200
ANCHOR_REACH = 300  # how far into a piece its anchor may start
MIN_OVERLAP = 16
MIN_RESTART = 32
MIN_REPEAT = 64

_NEW_REPLY = re.compile(
    r"\s*(?:<anchor>|(?:sorry|apologies|my apologies|i apologi[sz]e|i['\u2019]m sorry|i am sorry"
    r"|i can(?:no|['\u2019])t|i(?:['\u2019]m| am) unable|unfortunately"
    r"|sure|certainly|of course|okay|continuing|here(?:['\u2019]s| is) the (?:rest|contin\w+))\b)",
    re.IGNORECASE,
)
_TAG = re.compile(r"</?anchor>")
_CLOSED_QUOTE = re.compile(r"[ \t]*</anchor>[ \t]*[\r\n]")
_FENCE = re.compile(r"^ {0,3}```", re.MULTILINE)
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


def choose_anchor(text: str) -> str:
    """The tail for the model to repeat, from the start of a word if that keeps it unique."""
    sent = stem(text)
    tail = sent[-ANCHOR_LENGTH:].lstrip()
    from_word = tail.split(maxsplit=1)[-1]
    tidy = len(sent) > ANCHOR_LENGTH and len(from_word) > ANCHOR_LENGTH // 2
    return from_word if tidy and _occurs_once(from_word, sent) else tail


def join_prefill(text: str, piece: str, *, echoed: bool = False) -> Seam:
    sent = stem(text)
    if echoed:
        piece = "" if sent.startswith(piece) else piece.removeprefix(sent)
    # A server that ignores prefill answers afresh. Real text repeats too, so this only doubts.
    afresh = _starts_over(sent, piece, max(MIN_OVERLAP, min(MIN_REPEAT, len(sent.lstrip()))))
    return Seam(_append(text, piece), "broken_seam" if afresh else None)


def join_prompt(text: str, piece: str, anchor: str) -> Seam:
    seam = _match(text, piece, anchor)
    # A model that closes the quote and begins a new line has often begun a new reply.
    only_quoted = _CLOSED_QUOTE.match(piece.partition(anchor)[2])
    tag_left = _TAG.search(seam.text, len(stem(text))) and not _TAG.search(text)
    if (only_quoted or tag_left) and not seam.started_over:
        seam.doubt = "broken_seam"
    return seam


def _match(text: str, piece: str, anchor: str) -> Seam:
    sent = stem(text)
    start = piece.find(anchor)
    rest = piece[start + len(anchor) :].removeprefix("</anchor>")
    started_over = _starts_over(sent, piece, MIN_RESTART)
    new_reply = _opens_like_a_reply(sent, piece)
    unique = _occurs_once(anchor, sent)
    # A short anchor turns up by chance, so what precedes it must look like a preamble.
    short = len(anchor) < MIN_OVERLAP
    credible = not short or new_reply or not piece[:start].strip()

    if unique and credible and start >= 0 and (start < ANCHOR_REACH or started_over):
        set_apart = piece[:start].rstrip(" ").endswith(("\n", ">", ":"))
        in_preamble = short and new_reply and not set_apart and anchor in piece[start + 1 :]
        return Seam(_append(text, rest), "broken_seam" if in_preamble else None)
    if not unique and start == 0:
        # Most likely the repeat that was asked for, but text that loops cannot prove it.
        return Seam(_append(text, rest), "unverified_seam")
    if overlap := _overlap(sent, piece):
        return Seam(_append(text, piece[overlap:]))
    if started_over:
        return Seam(text, started_over=True)
    if len(piece) >= MIN_OVERLAP and anchor.startswith(piece):
        return Seam(text, "broken_seam")
    broken = new_reply or _misquotes(anchor, piece)
    return Seam(_append(text, piece), "broken_seam" if broken else "unverified_seam")


def has_open_fence(text: str) -> bool:
    return len(_FENCE.findall(text)) % 2 == 1


def _append(text: str, piece: str) -> str:
    """Restore the whitespace that was held back, unless the piece brings its own."""
    if not piece:
        return text
    return (stem(text) if piece[0].isspace() else text.rstrip(REPLACEMENT)) + piece


def _occurs_once(part: str, text: str) -> bool:
    return text.find(part) == text.rfind(part)


def _overlap(text: str, piece: str) -> int:
    """The length of the longest tail of `text` that opens `piece`, if it is long and unique."""
    if len(piece) < MIN_OVERLAP:
        return 0
    opening = piece[:MIN_OVERLAP]
    start = text.find(opening, max(0, len(text) - len(piece)))
    while start >= 0 and not piece.startswith(text[start:]):
        start = text.find(opening, start + 1)
    return len(text) - start if start >= 0 and _occurs_once(text[start:], text) else 0


def _starts_over(text: str, piece: str, length: int) -> bool:
    opening = text.lstrip()[:length]
    return (
        len(opening) == length
        and piece.lstrip().startswith(opening)
        and _occurs_once(opening, text)
    )


def _misquotes(anchor: str, piece: str) -> bool:
    """Whether the piece opens with the anchor but for a slip, which leaves one end of it whole."""
    opening = piece[: len(anchor) + MIN_OVERLAP]
    ends = anchor[:MIN_RESTART], anchor[-MIN_RESTART:]
    return len(anchor) >= MIN_RESTART and any(end in opening for end in ends)


def _opens_like_a_reply(text: str, piece: str) -> bool:
    return bool(_NEW_REPLY.match(piece) or (has_open_fence(text) and _FENCE_OPENING.match(piece)))
