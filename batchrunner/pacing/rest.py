"""A server that fails every call does so quickly, and would draw most of its endpoint's work."""

import math

from batchrunner.pacing.evidence import CROWD

_FIRST, _LONGEST = 1.0, 60.0


class Rest:
    """After a few errors in a row it gets one job at a time, at intervals that double."""

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._errors = 0
        self._began = -math.inf
        self._length = _FIRST / 2

    @property
    def is_due(self) -> bool:
        return self._errors >= CROWD

    def failed(self, sent_at: float, now: float) -> None:
        self._errors += 1
        if self.is_due and sent_at > self._began:  # those in flight as it began say nothing new
            self._began, self._length = now, min(2 * self._length, _LONGEST)

    def room(self, now: float) -> int:
        return int(now >= self._began + self._length)
