"""Sharing work out: among lanes, under --limit, and among an endpoint's servers."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from batchrunner.pacing.evidence import CROWD

_FIRST_REST, _LONGEST_REST = 1.0, 60.0
_RECENT_CALLS = 64


def share_out(slots: int, lanes: Sequence[int], running: Mapping[int, int]) -> dict[int, int]:
    """How many jobs to claim from each of some lanes of one priority, given their running jobs.

    Those with the fewest running come first, and then the order of `lanes`, so a huge batch
    cannot starve a small one.
    """
    lanes = sorted(lanes, key=lambda lane: running.get(lane, 0))[:slots]
    each, spare = divmod(slots, len(lanes) or 1)
    return {lane: each + (place < spare) for place, lane in enumerate(lanes)}


class Places:
    """The jobs that a run may take to their end. A job keeps its place while it waits its turn."""

    def __init__(self, count: int) -> None:
        self.free = count
        self.taken: dict[int, int] = {}  # the lane of each job that has started and not ended

    @property
    def used_up(self) -> bool:
        return not self.free and not self.taken

    def take(self, job_ids: Iterable[int], lane_id: int) -> None:
        new = dict.fromkeys(set(job_ids) - self.taken.keys(), lane_id)
        self.taken |= new
        self.free -= len(new)

    def use(self, job_id: int) -> None:
        self.taken.pop(job_id, None)

    def give_back(self, job_id: int) -> None:
        del self.taken[job_id]
        self.free += 1


class AnswerRate:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=_RECENT_CALLS + 1)

    def answered(self, sent_at: float, now: float) -> None:
        self._times.extend([now] if self._times else [sent_at, now])

    def rate(self, now: float) -> float:
        """Answers a second, lately; 0 before the first."""
        return (len(self._times) - 1) / max(now - self._times[0], 1e-3) if self._times else 0.0


def most_held(rates: Sequence[float], jobs_left: float) -> list[float]:
    """How many of the last jobs each server may hold, so that none is left working alone.

    A slower one gets half of its share by speed, since the fastest may yet prove faster still.
    """
    total, fastest = sum(rates), max(rates)
    return [
        max(1.0, jobs_left * rate / total / 2) if 0 < rate < fastest else math.inf for rate in rates
    ]


class Rest:
    """A server that fails every call does so quickly, and would draw most of the work.

    After a few useless endings in a row it gets one job at a time, at intervals that double.
    """

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._errors = 0
        self._began = -math.inf
        self._length = _FIRST_REST / 2

    @property
    def is_due(self) -> bool:
        return self._errors >= CROWD

    def failed(self, sent_at: float, now: float) -> None:
        self._errors += 1
        if self.is_due and sent_at > self._began:  # those in flight as it began say nothing new
            self._began, self._length = now, min(2 * self._length, _LONGEST_REST)

    def most_held(self, now: float) -> int:
        return int(now >= self._began + self._length)
