"""Limits that are known, from the config or from response headers, and what calls take of them."""

import math
from collections import deque
from typing import Any

from msgspec import Struct

from batchrunner.core.media import media_in

_MINUTE = 60.0
_LATENESS = 0.05  # how far a timer or a call may run behind
_BYTES_A_TOKEN = 4
_PICTURE_TOKENS, _PAGE_TOKENS = 1500, 2500
_SHORTEST_WITH_A_FILE = 1000
_MEMORY = 0.95


class Size(Struct, frozen=True, gc=False):
    """How many tokens a call is likely to count for."""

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


class Ticket(Struct, gc=False):
    """A call that has departed."""

    job_id: int
    sent_at: float
    size: Size
    tokens: int  # the most that it may use, until it is known what it did
    number: int  # the calls sent so far, this one included
    tokens_so_far: int
    in_flight: int  # as it left, with itself
    turned_away: bool = False


class Remaining(Struct, frozen=True, gc=False):
    amount: int
    reset: float  # seconds until the limit is whole again


class Quota(Struct, frozen=True, gc=False):
    """What a response's headers say is left of the rate limits."""

    requests: Remaining | None = None
    tokens: Remaining | None = None


class Spacing:
    """Calls at even intervals. Lateness is made up for, but idle time is not saved up."""

    def __init__(self) -> None:
        self.due = -math.inf

    def take(self, now: float, interval: float) -> None:
        behind = now - self.due
        self.due = (self.due if behind < _LATENESS else now) + interval


class TokenMinute:
    """The tokens of the calls sent in the last minute."""

    def __init__(self) -> None:
        self._tickets: deque[Ticket] = deque()
        self._total = 0

    def wait(self, now: float, tokens: int, limit: float) -> float:
        """A request larger than the whole limit goes once it has the minute to itself."""
        if self.left(now, limit) >= tokens or not self._total:
            return 0.0
        return self._tickets[0].sent_at + _MINUTE + _LATENESS - now

    def left(self, now: float, limit: float) -> float:
        tickets = self._tickets
        while tickets and tickets[0].sent_at + _MINUTE + _LATENESS <= now:
            self._total -= tickets.popleft().tokens
        return limit - self._total

    def take(self, ticket: Ticket) -> None:
        self._tickets.append(ticket)
        self._total += ticket.tokens

    def correct(self, ticket: Ticket, used: int) -> None:
        if self._tickets and ticket.sent_at >= self._tickets[0].sent_at:
            self._total += used - ticket.tokens
            ticket.tokens = used


class Announced:
    """One limit in the headers, as the running total that may be reached before it resets."""

    def __init__(self) -> None:
        self._most = self._until = -math.inf
        self._heard_from = 0

    def hear(self, ticket: Ticket, total: int, left: Remaining, workers: int) -> None:
        """The server said `left` when the running total, with this ticket, was `total`."""
        if ticket.number > self._heard_from:
            self._heard_from = ticket.number
            self._most = total + math.ceil(left.amount / workers)
            # A limit comes back bit by bit, so a distant reset is not worth waiting for.
            self._until = ticket.sent_at + min(left.reset, _MINUTE) + _LATENESS

    def wait(self, now: float, total: int) -> float:
        return self._until - now if total > self._most else 0.0
