"""This worker's share of the limits in an endpoint's config, which bind all its models together."""

import math

from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.allowances import Spacing, Ticket, TokenMinute
from batchrunner.pacing.hidden_limits.window import DEFAULT_CEILING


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
