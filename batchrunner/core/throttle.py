"""The rate that an endpoint will bear, learnt from the calls that it turns away.

Each call turned away takes one call a second off the rate, and each that passes adds a small part
of one, so the rate settles where that small part is turned away. Two bounds keep it honest. It is
never above what has just got through. And calls are never spaced much wider than the server has
really made them wait, so one that turns calls away at random is not slowed to a standstill.
"""

import math
import random
from collections import deque

from batchrunner.core.allowances import Spacing, Ticket

_TURNED_AWAY_SHARE = 0.02
_LARGEST_CUT = 0.15
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 15.0
_HARMLESS_INTERVAL = 0.05
_BRISK = 10  # calls a second
_UNLIMITED = 10_000


class Throttle:
    def __init__(self, jitter: random.Random) -> None:
        self.rate = math.inf
        self.paused_until = 0.0
        self.spacing = Spacing()
        self._jitter = jitter
        self._sent: deque[Ticket] = deque(maxlen=4096)
        self._burst_ends = 0  # the last call that left before the latest bad news came
        self._refused = 0  # the last call turned away
        self._bursts = 0  # in a row, with no call admitted between them
        self._stalled_at = 0.0
        self._stall = 0.0  # the longest wait that the server has lately forced
        self._calm = 0.0  # seconds' worth of calls passed since one was turned away

    def depart(self, ticket: Ticket) -> None:
        self._sent.append(ticket)
        if self.rate < math.inf:
            self.spacing.take(ticket.sent_at, 1 / self.rate)

    def passed(self) -> None:
        if self.rate < math.inf:
            lap = max(self.rate, _BRISK)
            self._calm += 1 / lap
            self._stall *= 0.99
            # The longer the calm, the likelier that the limit has lifted.
            gain = _TURNED_AWAY_SHARE * self._step() * 2 ** min(self._calm, 20)
            self.rate += min(gain, self.rate / lap)
            if self.rate > _UNLIMITED:
                self.rate = math.inf

    def turned_away(self, ticket: Ticket, now: float, retry_after: float | None) -> bool:
        """Slow down. Return whether this is news, and not the rest of a burst."""
        if news := ticket.number > self._burst_ends:
            self._bursts = self._bursts + 1 if ticket.number == self._refused + 1 else 1
            self._burst_ends = self._sent[-1].number
            if self._bursts == 1 or not self._stalled_at:
                self._stalled_at = now
        self._refused = max(self._refused, ticket.number)
        self._pause(now, retry_after)
        stall = max(0.0, self.paused_until - self._stalled_at)
        self._stall, self._calm = max(self._stall, stall), 0.0
        if news:
            self.rate = min(self.rate, self._admitted_rate(max(1.0, stall)))
        ticket.turned_away = True
        slowest = 1 / max(_HARMLESS_INTERVAL, 1.5 * self._stall)
        self.rate = max(self.rate - self._step(), slowest)
        return news

    def _step(self) -> float:
        return min(1.0, _LARGEST_CUT * self.rate)

    def _pause(self, now: float, retry_after: float | None) -> None:
        # "1" is the least that Retry-After can say. From a server that has proved to take many
        # calls a second it means "soon": only the job waits that long, unless the next fails too.
        rounded_up = retry_after == 1 and _BRISK <= self.rate < math.inf
        if not retry_after or rounded_up:
            pause = _FIRST_PAUSE * 2 ** min(self._bursts - 1, 20)
            pause = min(pause, _LONGEST_PAUSE) * self._jitter.uniform(0.75, 1.0)
        else:  # other workers were told the same time
            pause = retry_after + self._jitter.uniform(0, min(0.05 * retry_after, 1.0))
        self.paused_until = max(self.paused_until, now + pause)
        self.spacing.due = self.paused_until

    def _admitted_rate(self, span: float) -> float:
        count = 0
        for ticket in reversed(self._sent):
            if ticket.sent_at < self._stalled_at - span:
                break
            count += not ticket.turned_away
        return count / span
