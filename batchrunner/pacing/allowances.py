"""Limits that are known, from the config or from response headers, and what calls take of them."""

import math
from collections import deque
from typing import Any

from msgspec import Struct

from batchrunner.core.endpoint import Endpoint
from batchrunner.core.media import media_in
from batchrunner.pacing.hidden_limits.window import DEFAULT_CEILING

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


class Configured:
    def __init__(self, endpoint: Endpoint, concurrency: int | None, sockets: int) -> None:
        self.endpoint = endpoint
        self.fixed = concurrency is not None
        self.requests = Spacing()
        self._tokens = TokenMinute()
        self._own_ceiling = min(concurrency or endpoint.max_concurrency or DEFAULT_CEILING, sockets)
        self._in_flight = self._sent = self.turned_away = 0
        self._changed_at = self._time_in_use = self._time_full = 0.0
        self.share_among(1)

    def share_among(self, workers: int) -> None:
        endpoint, self.workers = self.endpoint, workers
        at_once = endpoint.max_concurrency
        self.ceiling = min(self._own_ceiling, max(1, at_once // workers) if at_once else 10**9)
        self.interval = 60 * workers / (endpoint.requests_per_minute or math.inf)
        self._token_limit = (endpoint.tokens_per_minute or 0) / workers

    @property
    def is_full(self) -> bool:
        return self._in_flight >= self.ceiling

    @property
    def at_ceiling(self) -> int | None:
        """The ceiling, if jobs waited for it most of the time while the server took them all."""
        full = 2 * self._time_full > self._time_in_use and self._sent > self.ceiling
        return self.ceiling if full and 100 * self.turned_away < self._sent else None

    def room(self, now: float, tokens: int) -> float:
        """How many calls of `tokens` the minute still holds. One, if their size is unknown."""
        if not (limit := self._token_limit):
            return math.inf
        return max(0.0, self._tokens.left(now, limit)) / min(tokens or limit, limit)

    def wait_for_tokens(self, now: float, tokens: int) -> float:
        return self._tokens.wait(now, tokens, self._token_limit) if self._token_limit else 0.0

    def depart(self, ticket: Ticket) -> None:
        self._count(ticket.sent_at, +1)
        self._sent += 1
        if self.interval:
            self.requests.take(ticket.sent_at, self.interval)
        if self._token_limit:
            self._tokens.take(ticket)

    def settle(self, ticket: Ticket, now: float, used: int | None) -> None:
        self._count(now, -1)
        if self._token_limit and used is not None:
            self._tokens.correct(ticket, used)

    def _count(self, now: float, change: int) -> None:
        if self._sent:
            elapsed = now - self._changed_at
            self._time_in_use += elapsed
            if self._in_flight >= 0.9 * self.ceiling:
                self._time_full += elapsed
        self._changed_at = now
        self._in_flight += change
