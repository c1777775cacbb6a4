"""How many tokens a call is likely to count for against a rate limit."""

from typing import Any

from msgspec import Struct

from batchrunner.core.media import media_in

_BYTES_A_TOKEN = 4
_PICTURE_TOKENS, _PAGE_TOKENS = 1500, 2500
_SHORTEST_WITH_A_FILE = 1000
_MEMORY = 0.95


class Size(Struct, frozen=True, gc=False):
    input: int = 0  # a guess
    output: int = 0  # the limit, or 0 if there is none


def size_of(fields: Any, body_length: int, max_tokens: int | None) -> Size:
    tokens = 0
    if body_length >= _SHORTEST_WITH_A_FILE:
        for medium in media_in(fields):
            body_length -= medium.length
            tokens += medium.pages * _PAGE_TOKENS if medium.pages else _PICTURE_TOKENS
    return Size(tokens + body_length // _BYTES_A_TOKEN, max_tokens or 0)


class TokenEstimate:
    """Corrects guesses by what one model has lately reported for the like of them."""

    def __init__(self) -> None:
        self._guessed = self._reported = 1.0

    def hear(self, size: Size, reported: int | None) -> None:
        if reported:
            self._guessed = _MEMORY * self._guessed + size.input
            self._reported = _MEMORY * self._reported + reported

    def tokens(self, size: Size) -> int:
        return round(size.input * self._reported / self._guessed) + size.output
