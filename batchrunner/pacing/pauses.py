"""When to pause a batch, so that one bad setting never burns through it."""

import math
from collections import Counter

from msgspec import Struct

from batchrunner.core.job import Reason
from batchrunner.pacing.evidence import Streak

FIRST_JOBS = 20
_MOST_AT_FIRST = 24  # begun before any has given something usable; a few may be slow
_MOST_IN_A_ROW = 320


class Failure(Struct, frozen=True):
    """An ending that gave nothing usable, and that a wrong setting could be behind."""

    reason: Reason
    cause: str
    paid: bool


class Trial:
    """How one batch is faring with one model."""

    def __init__(self, *, cautious: bool) -> None:
        """A `cautious` one holds most jobs back until the first has given something usable."""
        self._cautious = cautious
        self._enough = FIRST_JOBS
        self._begin_again()

    @property
    def room(self) -> float:
        """How many jobs may be under way."""
        return _MOST_AT_FIRST - self.streak.length if self._cautious else math.inf

    @property
    def commonest(self) -> tuple[Failure, int]:
        ((reason, count),) = self._reasons.most_common(1)
        return self._examples[reason], count

    def usable(self, began: float) -> None:
        self._cautious = False
        if self.streak.is_ended_by(began):
            if self.streak.suspected_at is not None:  # a stretch of bad rows, which may go on
                self._enough = min(2 * self._enough, _MOST_IN_A_ROW)
            self._begin_again()

    def failed(self, failure: Failure, began: float, now: float, *, probe: bool) -> None:
        self.streak.fail(began, now, self._enough, probe=probe)
        self.paid |= failure.paid
        self._reasons[failure.reason] += 1
        self._examples.setdefault(failure.reason, failure)

    def _begin_again(self) -> None:
        self.streak = Streak()
        self.paid = False
        self._reasons: Counter[Reason] = Counter()
        self._examples: dict[Reason, Failure] = {}
