"""The rate that an endpoint will bear, learnt from the calls that it turns away.

Each call turned away takes one call a second off the rate, and each that passes adds a small part
of one, so the rate settles where that small part is turned away. That alone would bring a server
that fails at random to a standstill, so the rate has a floor. The floor gives way only when nearly
every call has to wait its turn, which chance does not explain.
"""

import math
import random
from collections import deque
from itertools import islice

from batchrunner.pacing.allowances import Spacing, Ticket

_TURNED_AWAY_SHARE = 0.03
_LARGEST_CUT = 0.1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 15.0
_FIRST_CALM = 3  # the first estimate is rough, so the rate starts to rise briskly
_RELENTLESS = 0.7  # the share of calls admitted only after a stall
_FLOOR, _UNLIMITED = 20.0, 10_000.0  # calls a second


class Throttle:
    """A stall is a run of bursts of calls turned away, with no call admitted between them."""

    def __init__(self, jitter: random.Random) -> None:
        self.rate = math.inf
        self.paused_until = 0.0
        self.spacing = Spacing()
        self._jitter = jitter
        self._floor = _FLOOR
        self._sent: deque[Ticket] = deque(maxlen=4096)
        self._burst_ends = 0  # the last call that left before the latest bad news came
        self._last_turned_away = 0
        self._bursts = 0  # in this stall
        self._stalled_at = self._last_stall = 0.0
        self._stall_share = 0.0
        self._calm = 0.0  # seconds' worth of calls passed since one was turned away

    @property
    def insistent(self) -> bool:
        """Whether the server has turned away several bursts in a row."""
        return self._bursts > 2

    def depart(self, ticket: Ticket) -> None:
        self._sent.append(ticket)
        if self.rate < math.inf:
            self.spacing.take(ticket.sent_at, 1 / self.rate)

    def passed(self) -> None:
        if self.rate < math.inf:
            lap = max(self.rate, 8)
            self._calm += 1 / lap
            # The longer the calm, the likelier that the limit has lifted.
            gain = _TURNED_AWAY_SHARE * self._step() * 2 ** min(self._calm, 20)
            self.rate += min(gain, self.rate / lap)
            self._floor = min(self._floor * 1.002, _FLOOR)
            if self.rate > _UNLIMITED:
                self.rate = math.inf

    def turned_away(
        self, ticket: Ticket, now: float, retry_after: float | None, *, crowded: bool
    ) -> bool:
        """Slow down. Return whether this is news, and not the rest of a burst.

        A lone call turned away while `crowded`, with the window full, is the window's affair.
        """
        ticket.turned_away = True
        if news := ticket.number > self._burst_ends:
            self._note_burst(ticket, now)
        self._last_turned_away = max(self._last_turned_away, ticket.number)
        self._pause(now, retry_after)
        if not (news and crowded and self._bursts == 1):
            self._slow_down(now, news=news)
        return news

    def _note_burst(self, ticket: Ticket, now: float) -> None:
        self._burst_ends = self._sent[-1].number
        admitted = max(0, ticket.number - self._last_turned_away - 1)
        if self._bursts and not admitted:
            self._bursts += 1
        else:
            self._last_stall = self.paused_until - self._stalled_at
            self._bursts, self._stalled_at = 1, now
            self._stall_share = self._stall_share * 0.85**admitted + 0.15

    def _slow_down(self, now: float, *, news: bool) -> None:
        if self.rate == math.inf:
            self.rate, self._calm = max(self._floor, self._admitted_since(now - 1)), _FIRST_CALM
        elif news and self._bursts == 1 and self._stall_share > _RELENTLESS:
            self.rate = min(self.rate, self._latest_rate())
            self._floor, self._calm, self._stall_share = min(0.7 * self.rate, _FLOOR), 0.0, 0.0
        elif news:
            # The last second alone may hold a pause, or a hiccup of this machine.
            lately = max(self._admitted_since(now - 1), self._admitted_since(now - 4) / 4)
            self.rate, self._calm = min(self.rate, 1 + lately), 0.0
        self.rate = max(self.rate - self._step(), self._floor)

    def _step(self) -> float:
        return min(1.0, _LARGEST_CUT * self.rate)

    def _pause(self, now: float, retry_after: float | None) -> None:
        # "1" is the least that Retry-After can say. From a server that is taking many calls a
        # second it means "soon", so after the first time only the job waits that long.
        rounded_up = retry_after == 1 and self._bursts < 5 and self.rate < math.inf
        if retry_after and not (rounded_up and self._admitted_since(now - 1) >= 10):
            # Other workers were told the same time.
            pause = retry_after + self._jitter.uniform(0, min(0.05 * retry_after, 1.0))
        else:
            pause = max(_FIRST_PAUSE, self._last_stall / 8) * 2 ** min(self._bursts - 1, 20)
            pause = min(pause, _LONGEST_PAUSE) * self._jitter.uniform(0.75, 1.0)
        self.paused_until = self.spacing.due = max(self.paused_until, now + pause)

    def _admitted_since(self, then: float) -> int:
        count = 0
        for ticket in reversed(self._sent):
            if ticket.sent_at < then:
                break
            count += not ticket.turned_away
        return count

    def _latest_rate(self) -> float:
        """Of the last few calls admitted, as far as the end of the present pause."""
        latest = list(islice((t for t in reversed(self._sent) if not t.turned_away), 5))
        return len(latest) / (self.paused_until - latest[-1].sent_at) if latest else self.rate
