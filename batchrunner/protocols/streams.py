"""A stream's bytes: splitting them into events, and telling when they will never end."""

import math
from typing import Protocol

from batchrunner.core.steps import Send
from batchrunner.core.text import estimate_tokens

# Tokens are only estimated here, so an answer within its limit is given ample room.
_TIMES_THE_LIMIT = 4
_SPARE_TOKENS = 1_000
_REASONING_TOKENS = 200_000  # some providers' limits leave reasoning out
_MOST_CHARACTERS = 32  # to a token, on average


def opens_a_stream(start: bytes) -> bool:
    fields = (b"data:", b"event:", b"id:", b"retry:", b":")
    return start.removeprefix(b"\xef\xbb\xbf").startswith(fields)


class EventSplitter:
    """Server-sent events. Their names are skipped: every protocol repeats them inside the data."""

    __slots__ = ("_after_cr", "_pending")

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        if not chunk:
            return []
        pending = self._pending
        if pending:
            ends_event = b"\n\n" in chunk or pending[-1][-1:] == chunk[:1] == b"\n"
            pending.append(chunk)
            if not ends_event:
                return []  # joining only at an event's end keeps a long one linear
            chunk = b"".join(pending)
        *blocks, rest = chunk.split(b"\n\n")
        self._pending = [rest] if rest else []
        return [
            data
            for block in blocks
            if (data := block[6:] if block[:6] == b"data: " and 10 not in block else _data(block))
        ]

    def unfinished(self) -> bytes:
        """The data of a last event that no blank line closed."""
        return _data(b"".join(self._pending))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        split_pair = self._after_cr and chunk.startswith(b"\n")
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return chunk[split_pair:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data(block: bytes) -> bytes:
    name, _, data = block.partition(b"\ndata: ")
    if name.startswith(b"event:") and data and 10 not in name and 10 not in data:
        return data
    if block.lstrip().startswith(b"{"):
        return block  # Gemini breaks a stream off with a bare error object
    lines = block.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


class _Output(Protocol):
    text: list[str]
    reasoning: list[str]
    other_progress: int


class Leash:
    """Tells a stream that will not end from a long one."""

    def __init__(self, send: Send, timeout: float, now: float) -> None:
        # The reply to a token may begin with all that was written before it.
        self._limit = limit = send.max_tokens and send.max_tokens + send.written
        self._timeout = timeout
        self._began = now
        self._allowed = _TIMES_THE_LIMIT * limit + _SPARE_TOKENS if limit else math.inf
        self._received = 0
        self._count_at = self._allowed  # bytes: a token takes at least one

    def strained(self, reader: _Output, size: int, now: float) -> str | None:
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
