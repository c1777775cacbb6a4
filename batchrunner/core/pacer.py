"""When an endpoint's next call may go. Times are seconds on one steady clock."""

from msgspec import Struct

from batchrunner.core.call import PASSED, Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.core.window import DEFAULT_CEILING, START, Window


class Ticket(Struct, gc=False):
    sent_at: float
    tokens: int


class Quota(Struct, gc=False):
    """What a response's headers say is left of the rate limits."""

    requests_left: int


class Pacer:
    def __init__(self, endpoint: Endpoint, concurrency: int | None, sockets: int) -> None:
        ceiling = concurrency or endpoint.max_concurrency or DEFAULT_CEILING
        ceiling = min(ceiling, endpoint.max_concurrency or ceiling, sockets)
        self._window = Window(concurrency or START, ceiling)
        self._in_flight = 0
        self.paused_until = 0.0
        self.workers = 1  # the live workers that share this endpoint's configured limits

    @property
    def at_ceiling(self) -> int | None:
        """The ceiling, if it is what holds the endpoint back."""
        window = self._window
        return window.ceiling if window.slots >= window.ceiling else None

    def slots(self, now: float) -> int:
        """How many of this endpoint's jobs the worker should hold."""
        return self._window.slots if now >= self.paused_until else 0

    def wait(self, now: float, tokens: int) -> float:
        """How long a call that may use `tokens` must wait; 0 if it can go."""
        return max(0.0, self.paused_until - now)

    def depart(self, now: float, tokens: int) -> Ticket:
        self._in_flight += 1
        return Ticket(now, tokens)

    def settle(self, ticket: Ticket, reply: Reply, now: float, quota: Quota | None) -> None:
        if reply.outcome in PASSED:
            self._window.passed(self._in_flight)
        elif reply.outcome == "busy":
            self._window.turned_away(ticket.sent_at, now)
            self.paused_until = max(self.paused_until, now + (reply.retry_after or 0.05))
        self._in_flight -= 1
