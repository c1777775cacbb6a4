"""How fast a batch's jobs are ending. Until that can be told, there is no figure."""

import math
from bisect import bisect_right
from collections import deque
from itertools import pairwise
from typing import NamedTuple

_WINDOW = 30.0
_FEWEST_JOBS = 8
_SHORTEST_SPAN, _LONGEST_WAVE = 1.5, 1.0
_STEADY = 0.85  # the lower of two rates, over the higher
_SILENCE, _SILENT_GAPS = 5.0, 3


class _Mark(NamedTuple):
    at: float
    ended: int


class Speed:
    """It measures from one ending to another, so neither start-up nor a slow call skews it."""

    def __init__(self) -> None:
        self.known = False
        self._marks: deque[_Mark] = deque()
        self._began = 0.0  # at the first ending
        self._latest = _Mark(0.0, 0)
        self._wave_began = math.inf

    def note(self, now: float, ended: int) -> None:
        """`ended` is the running total. Jobs often end in waves, and half of one would mislead."""
        if ended > self._latest.ended:
            self._latest = _Mark(now, ended)
            self._wave_began = min(self._wave_began, now)
            if now - self._wave_began < _LONGEST_WAVE:
                return
        if self._wave_began <= now:
            self._wave_began = math.inf
            self._add(self._latest)

    def rate(self, now: float) -> float | None:
        """Jobs a second. None also when they have stopped ending."""
        if not self.known:
            return None
        longest_gap = max(later.at - mark.at for mark, later in pairwise(self._marks))
        if now - self._latest.at > max(_SILENCE, _SILENT_GAPS * longest_gap):
            return None
        return _rate(self._marks[0], self._marks[-1])

    def _add(self, mark: _Mark) -> None:
        marks, (now, ended) = self._marks, mark
        self._began = self._began if marks else now
        marks.append(mark)
        if len(marks) < 2:
            return
        age = now - self._began
        # The pace is still being found in the first third.
        since = now - min(_WINDOW, age * 2 / 3)
        while len(marks) > 2 and marks[1].at <= since and marks[1].ended <= ended - _FEWEST_JOBS:
            marks.popleft()
        self.known = self.known or age >= _WINDOW or self._is_steady()

    def _is_steady(self) -> bool:
        first, last = self._marks[0], self._marks[-1]
        place = bisect_right(self._marks, (first.at + last.at) / 2, key=lambda mark: mark.at)
        middle = self._marks[place - 1]
        halves = [(first, middle), (middle, last)]
        if any(b.at - a.at < _SHORTEST_SPAN or b.ended - a.ended < _FEWEST_JOBS for a, b in halves):
            return False
        slower, faster = sorted(_rate(*half) for half in halves)
        return slower >= _STEADY * faster


def _rate(first: _Mark, last: _Mark) -> float:
    return (last.ended - first.ended) / (last.at - first.at)
