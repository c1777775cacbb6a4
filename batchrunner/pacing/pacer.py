"""When an endpoint's next call may go. Times are seconds on one steady clock."""

import math
import random

from batchrunner.core.call import PASSED, Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.allowances import Announced, Quota, Spacing, Ticket, TokenMinute
from batchrunner.pacing.size import Size
from batchrunner.pacing.throttle import Throttle
from batchrunner.pacing.window import DEFAULT_CEILING, Window

__all__ = ["Pacer", "Quota", "Ticket"]

_SOON = 0.5  # a job that cannot go by then is left in the queue, for any worker


class Pacer:
    def __init__(
        self, endpoint: Endpoint, concurrency: int | None, sockets: int, seed: int | None = None
    ) -> None:
        self._endpoint = endpoint
        self._own_ceiling = min(concurrency or endpoint.max_concurrency or DEFAULT_CEILING, sockets)
        self._window = Window(
            self._own_ceiling, endpoint.first_token_timeout, fixed=concurrency is not None
        )
        self._throttle = Throttle(random.Random(seed))
        self._requests, self._tokens = Spacing(), TokenMinute()
        self._announced_requests, self._announced_tokens = Announced(), Announced()
        self._in_flight = self._sent = self._tokens_sent = self._turned_away = 0
        self._last_size = 0  # in tokens: the best guess at the next request's
        self._changed_at = self._time_in_use = self._time_full = 0.0
        self.workers = 1

    @property
    def workers(self) -> int:
        """The live workers that share this endpoint's configured limits."""
        return self._workers

    @workers.setter
    def workers(self, count: int) -> None:
        endpoint, self._workers = self._endpoint, count
        share = max(1, endpoint.max_concurrency // count) if endpoint.max_concurrency else math.inf
        self._window.ceiling = int(min(self._own_ceiling, share))
        self._interval = 60 * count / (endpoint.requests_per_minute or math.inf)
        self._token_limit = (endpoint.tokens_per_minute or 0) / count

    @property
    def paused_until(self) -> float:
        return self._throttle.paused_until

    @property
    def at_ceiling(self) -> int | None:
        """The ceiling, if jobs waited for it most of the time while the server took them all."""
        ceiling = self._window.ceiling
        full = 2 * self._time_full > self._time_in_use and self._sent > ceiling
        return ceiling if full and 100 * self._turned_away < self._sent else None

    def is_limiting(self, now: float) -> bool:
        """Whether a rate limit, and not the window, is what the next call waits for."""
        return self.wait(now, self._last_size) > 0

    def slots(self, now: float) -> int:
        """How many of this endpoint's jobs the worker should hold."""
        room = math.inf
        if self._wait_for_turn(now, self._last_size) > _SOON:
            room = 0
        elif interval := max(self._interval, 1 / self._throttle.rate):
            due = max(now, self._requests.due, self._throttle.spacing.due)
            room = 1 + (now + _SOON - due) / interval
        if self._token_limit:
            size = min(self._last_size or math.inf, self._token_limit)
            room = min(room, max(0.0, self._tokens.left(now, self._token_limit)) / size)
        return int(min(self._window.slots, self._in_flight + room))

    def wait(self, now: float, size: Size | int) -> float:
        """How long a call of this size must wait; 0 if it can go."""
        tokens = size if isinstance(size, int) else size.input + size.output
        wait = self._wait_for_turn(now, tokens)
        if self._token_limit:
            return max(wait, self._tokens.wait(now, tokens, self._token_limit))
        return wait

    def depart(self, now: float, size: Size | int, job_id: int = 0) -> Ticket:
        tokens = size if isinstance(size, int) else size.input + size.output
        self._count(now, +1)
        self._sent += 1
        self._tokens_sent += tokens
        self._last_size = tokens
        ticket = Ticket(now, tokens, self._sent, self._tokens_sent)
        self._throttle.depart(ticket)
        if self._interval:
            self._requests.take(now, self._interval)
        if self._token_limit:
            self._tokens.take(ticket)
        return ticket

    def settle(self, ticket: Ticket, reply: Reply, now: float, quota: Quota | None) -> None:
        if reply.outcome in PASSED:
            written = reply.output_tokens or len(reply.text) // 4
            self._window.passed(ticket.sent_at, now, written, self._in_flight)
            self._throttle.passed()
        elif reply.outcome == "busy":
            self._back_off(ticket, reply.retry_after, now)
        elif now - ticket.sent_at >= self._endpoint.first_token_timeout and not reply.text:
            self._window.timed_out(self._in_flight)
        self._count(now, -1)
        if self._token_limit and not reply.usage_missing:
            self._tokens.correct(ticket, (reply.input_tokens or 0) + (reply.output_tokens or 0))
        if quota and quota.requests:
            self._announced_requests.hear(ticket, ticket.number, quota.requests, self._workers)
        if quota and quota.tokens:
            self._announced_tokens.hear(ticket, ticket.tokens_so_far, quota.tokens, self._workers)

    def _back_off(self, ticket: Ticket, retry_after: float | None, now: float) -> None:
        window, throttle = self._window, self._throttle
        self._turned_away += 1
        crowded = self._in_flight >= max(2, window.slots)
        news = throttle.turned_away(ticket, now, retry_after, crowded=crowded)
        if news and (self._in_flight >= window.slots or throttle.insistent):
            window.turned_away(self._in_flight - 1)

    def _wait_for_turn(self, now: float, tokens: int) -> float:
        return max(
            0.0,
            self._throttle.spacing.due - now,
            self._requests.due - now,
            self._announced_requests.wait(now, self._sent + 1),
            self._announced_tokens.wait(now, self._tokens_sent + tokens),
        )

    def _count(self, now: float, change: int) -> None:
        if self._sent:
            elapsed = now - self._changed_at
            self._time_in_use += elapsed
            if self._in_flight >= 0.9 * self._window.ceiling:
                self._time_full += elapsed
        self._changed_at = now
        self._in_flight += change
