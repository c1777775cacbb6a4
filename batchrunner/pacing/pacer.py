"""When the next call to one model on one server may go. Times are seconds on one steady clock."""

import math
import random

from batchrunner.core.call import PASSED, Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.allowances import Announced, Configured, Quota, Size, Ticket, TokenEstimate
from batchrunner.pacing.hidden_limits.busy_spells import BusySpells
from batchrunner.pacing.hidden_limits.signs import BusyJobs, EarlierPace, FirstCalls, LimitKind
from batchrunner.pacing.hidden_limits.throttle import Throttle
from batchrunner.pacing.hidden_limits.window import Window

_SOON = 0.5  # a job that cannot go by then is left in the queue, for any worker
_RECHECK = 0.02
_INSISTENT = 6  # bursts in a row


class Pacer:
    def __init__(self, configured: Configured, seed: int | None = None) -> None:
        self._configured = configured
        self._timeout = configured.endpoint.first_token_timeout
        self._window = Window(configured.ceiling, self._timeout, fixed=configured.fixed)
        self._spells = BusySpells(random.Random(seed))
        self._throttle = Throttle(self._spells)
        self._busy_jobs = BusyJobs()
        self._kind = LimitKind()
        self._estimate = TokenEstimate()
        self._announced_requests, self._announced_tokens = Announced(), Announced()
        self._in_flight = self._sent = self._tokens_sent = 0
        self._last_size = Size()  # the best guess at the next request's
        self._first_calls = FirstCalls(stagger=not (configured.fixed or configured.interval))

    @property
    def paused_until(self) -> float:
        return self._spells.latest.ends

    @property
    def window(self) -> int:
        return self._window.slots

    def is_limiting(self, now: float) -> bool:
        """Whether a rate limit, and not the window, is what the next call waits for."""
        return self.next_call_in(now) > 0

    def next_call_in(self, now: float) -> float:
        """The seconds until the rate limits let a call like the last one go."""
        return self._wait_for_limits(now, self._last_size)

    def slots(self, now: float) -> int:
        """How many of this model's jobs the worker should hold."""
        configured, throttle = self._configured, self._throttle
        self._window.ceiling = configured.ceiling
        tokens = self._estimate.tokens(self._last_size)
        room = configured.room(now, tokens)
        if self._wait_for_turn(now, tokens) > _SOON:
            room = 0
        elif interval := max(configured.interval, 1 / throttle.rate):
            due = max(now, configured.requests.due, throttle.spacing.due)
            room = min(room, 1 + (now + _SOON - due) / interval)
        return int(min(self._window.slots, self._in_flight + room))

    def wait(self, now: float, size: Size) -> float:
        """How long a call of this size must wait; 0 if it can go."""
        if self._in_flight >= self._window.slots or self._configured.is_full:
            return _RECHECK
        return max(self._wait_for_limits(now, size), self._first_calls.due - now)

    def depart(self, now: float, size: Size, job_id: int) -> Ticket:
        tokens = self._estimate.tokens(size)
        self._in_flight += 1
        self._sent += 1
        self._tokens_sent += tokens
        self._last_size = size
        ticket = Ticket(job_id, now, size, tokens, self._sent, self._tokens_sent, self._in_flight)
        self._first_calls.depart(ticket)
        self._spells.depart(ticket)
        self._throttle.depart(ticket)
        self._configured.depart(ticket)
        return ticket

    def settle(self, ticket: Ticket, reply: Reply, now: float, quota: Quota | None) -> None:
        if reply.outcome in PASSED:
            written = reply.output_tokens or len(reply.text) // 4
            self._window.passed(ticket.sent_at, now, written, self._in_flight)
            self._throttle.passed()
            self._kind.passed(ticket, self._in_flight)
            self._busy_jobs.passed(ticket.job_id)
            self._estimate.hear(ticket.size, reply.input_tokens)
        elif reply.outcome == "busy" and reply.cause == "own":
            self._forgive(ticket)
        elif reply.outcome == "busy":
            self._back_off(ticket, reply.retry_after, now)
        elif now - ticket.sent_at >= self._timeout and not reply.text:
            self._window.timed_out(self._in_flight)
        self._in_flight -= 1
        used = (reply.input_tokens or 0) + (reply.output_tokens or 0)
        self._configured.settle(ticket, now, None if reply.usage_missing else used)
        workers = self._configured.workers
        if quota and quota.requests:
            self._announced_requests.hear(ticket, ticket.number, quota.requests, workers)
        if quota and quota.tokens:
            self._announced_tokens.hear(ticket, ticket.tokens_so_far, quota.tokens, workers)

    def end_pause(self) -> None:
        """A person says that the limit has lifted."""
        self._throttle.restore(math.inf)

    def _back_off(self, ticket: Ticket, retry_after: float | None, now: float) -> None:
        window, throttle, spells, kind = self._window, self._throttle, self._spells, self._kind
        self._configured.turned_away += 1
        repeats = self._busy_jobs.note(ticket.job_id, EarlierPace(throttle.rate, window.slots))
        doubtful = throttle.rate == math.inf
        repeats &= not spells.is_slow_from_the_start
        if doubtful and repeats and (spells.admitted_before(ticket) or spells.none_admitted):
            return spells.disregard(ticket)

        news, others = spells.note(ticket, now), self._in_flight - 1
        if doubtful or not spells.earlier:
            self._first_calls.turned_away(ticket, now)
        if first := news and spells.latest.bursts == 1:
            kind.begin_spell(others, spells.first_admitted_before(ticket))
        if kind.finds_limit(others):
            window.shrink_to(others)
            self._busy_jobs.excuses, throttle.rate = 0, math.inf
            return throttle.pause(now, None)
        if doubtful and not spells.beyond_doubt and self._is_excused():
            return throttle.pause(now, retry_after)

        full = kind.explains(others) and (doubtful or others + 1 >= window.slots)
        if news and (full or spells.latest.bursts >= _INSISTENT):
            window.turned_away(others)
        if first and full:  # a lone call that found the window full is the window's affair
            return throttle.pause(now, retry_after)
        return throttle.slow_down(now, retry_after, news=news)

    def _is_excused(self) -> bool:
        return self._spells.none_admitted or self._busy_jobs.excuse()

    def _forgive(self, ticket: Ticket) -> None:
        self._spells.disregard(ticket)
        if before := self._busy_jobs.at_fault(ticket.job_id):
            self._throttle.restore(before.rate)
            self._window.restore(before.slots)

    def _wait_for_limits(self, now: float, size: Size) -> float:
        tokens = self._estimate.tokens(size)
        return max(self._wait_for_turn(now, tokens), self._configured.wait_for_tokens(now, tokens))

    def _wait_for_turn(self, now: float, tokens: int) -> float:
        return max(
            0.0,
            self._throttle.spacing.due - now,
            self._configured.requests.due - now,
            self._announced_requests.wait(now, self._sent + 1),
            self._announced_tokens.wait(now, self._tokens_sent + tokens),
        )


class Pacers:
    """One server's. Each model finds its own limits; those in the config bind them all."""

    def __init__(
        self, endpoint: Endpoint, concurrency: int | None, sockets: int, seed: int | None = None
    ) -> None:
        self._configured = Configured(endpoint, concurrency, sockets)
        self._seed = seed
        self._by_model: dict[str, Pacer] = {}

    def of(self, model: str) -> Pacer:
        if model not in self._by_model:
            self._by_model[model] = Pacer(self._configured, self._seed)
        return self._by_model[model]

    @property
    def workers(self) -> int:
        """The live workers that share the configured limits."""
        return self._configured.workers

    @workers.setter
    def workers(self, count: int) -> None:
        self._configured.share_among(count)

    @property
    def ceiling(self) -> int:
        """The most calls at once, over all models."""
        return self._configured.ceiling

    @property
    def at_ceiling(self) -> int | None:
        return self._configured.at_ceiling
