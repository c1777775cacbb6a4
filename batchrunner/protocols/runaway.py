"""Telling a stream that will not end from a long one."""

import math

from batchrunner.core.steps import Send
from batchrunner.core.text import estimate_tokens
from batchrunner.protocols.reader import Reader

# Tokens are only estimated here, so an answer within its limit is given ample room.
_TIMES_THE_LIMIT = 4
_SPARE_TOKENS = 1_000
_REASONING_TOKENS = 200_000  # some providers' limits leave reasoning out
_MOST_CHARACTERS = 32  # to a token, on average


class Leash:
    def __init__(self, send: Send, timeout: float, now: float) -> None:
        # The reply to a token may begin with all that was written before it.
        self._limit = limit = send.max_tokens and send.max_tokens + send.written
        self._timeout = timeout
        self._began = now
        self._allowed = _TIMES_THE_LIMIT * limit + _SPARE_TOKENS if limit else math.inf
        self._received = 0
        self._count_at = self._allowed  # bytes: a token takes at least one

    def strained(self, reader: Reader, size: int, now: float) -> str | None:
        """Why to cut the stream off, now that `size` more bytes have been read."""
        if now - self._began > self._timeout:
            return f"the reply was cut off after {self._timeout:g} s, the endpoint's call_timeout"
        self._received += size
        if self._received < self._count_at:
            return None
        self._count_at = 1.5 * self._received  # counting ever more seldom keeps this linear
        answer = _tokens(reader.text) + reader.other_progress
        if answer > self._allowed or _tokens(reader.reasoning) > self._allowed + _REASONING_TOKENS:
            return f"the reply was cut off, far past its limit of {self._limit:,} tokens"
        return None


def _tokens(bits: list[str]) -> int:
    text = "".join(bits)
    return max(estimate_tokens(text), len(text) // _MOST_CHARACTERS)
