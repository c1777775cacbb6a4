"""How long the parts of a text may be, for each to fit a model's window beside its answer."""

import re

from batchrunner.core.call import Reply
from batchrunner.core.conversation import conversation
from batchrunner.core.job import Request
from batchrunner.core.text import estimate_tokens

_MARGIN = 0.75  # for the template, and for a tokenizer that makes more tokens than we count
_LEAST = 100  # characters: shorter parts would say nothing
_SAMPLE = 50_000  # characters
_WINDOW = re.compile(
    r"> ?(\d{3,9}) maximum|(?:context (?:length|size|window)|n_ctx|maximum)\D{0,30}(\d{3,9})",
    re.IGNORECASE,
)


def window_shown(reply: Reply) -> int | None:
    """What a call that did not fit tells of the window: by its error, or by what was read."""
    if said := _WINDOW.search(re.sub(r"(?<=\d),(?=\d{3})", "", (reply.error or "")[:1000])):
        return int(said[1] or said[2])
    return (reply.input_tokens or 0) + (reply.output_tokens or 0) or None


def how_to_split(request: Request, window: int | None, limit: int | None) -> str:
    """A sentence, or nothing if parts of the longest message would be no help."""
    *others, text = sorted((said.text for said in conversation(request)), key=len) or [""]
    if len(text) < 2 * _LEAST:
        return ""
    per_token = _characters_per_token(text)
    room = len(text) / per_token  # with no window known, only that this much was too much
    if window:
        room = window - sum(len(other) / _characters_per_token(other) for other in others)
    flags = ""
    if window and limit and limit > room * _MARGIN:
        limit = _rounded(room / 2)
        flags = f" --max-tokens {limit}"
    size = _rounded((room - limit if window and limit else room / 2) * per_token * _MARGIN)
    if not _LEAST <= size < len(text):
        return ""
    advice = f"To ask it in parts that {'' if window else 'may '}fit, submit with --split {size}"
    if limit and _LEAST <= (echoed := _rounded(limit * per_token * _MARGIN)) < size:
        return f"{advice}{flags}, or --split {echoed} if an answer is as long as its part."
    return f"{advice}{flags}."


def _characters_per_token(text: str) -> float:
    sample = text[:_SAMPLE]
    return len(sample) / (estimate_tokens(sample) or 1) or 1


def _rounded(number: float) -> int:
    """Down, to two figures."""
    whole = max(0, int(number))
    return whole - whole % int(10 ** max(0, len(str(whole)) - 2))
