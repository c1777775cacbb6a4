"""Whose fault a failure is: the job's, or a setting's. The evidence is whether other jobs pass.

Errors come back faster than answers, so the order of replies misleads. A call speaks for a
setting only if it was *sent* no earlier than the errors. Times are seconds on one steady clock.
"""

import math
from collections import Counter
from dataclasses import dataclass

from msgspec import Struct

from batchrunner.core.call import Blame, Cause, Reply
from batchrunner.core.job import Reason

PROBES = 5  # jobs from elsewhere in the queue, since a file may have all its bad rows at the top
CROWD = 3  # so many jobs that fail with no pass among them are no coincidence

_TOGETHER = 0.1  # within which calls count as sent at once
_QUOTA_WINDOW = 65.0  # a limit by the minute has let a call through by then
_MAX_SUSPECTS = 10_000
# Words for a fault that no job can cause. They only shorten the inquiry.
_SETTINGS: tuple[Cause, ...] = ("key", "credit", "certificate")


class Streak:
    """Failures with no success among them. A long one is suspect, and probes then settle it."""

    def __init__(self) -> None:
        self.length = 0
        self.began = math.inf
        self.suspected_at: float | None = None
        self.probes_left = PROBES

    @property
    def proven(self) -> bool:
        return self.probes_left <= 0

    def fail(self, began: float, now: float, enough: int, *, probe: bool) -> None:
        """Count a failure of work that `began` then."""
        self.length += 1
        self.began = min(self.began, began)
        if self.suspected_at is None:
            self.suspected_at = now if self.length >= enough else None
        elif probe and began >= self.suspected_at:
            self.probes_left -= 1

    def is_ended_by(self, began: float) -> bool:
        """Whether the success of work that `began` then speaks against it."""
        return began >= self.began - _TOGETHER


@dataclass(slots=True)
class _Suspect:
    """A job whose latest call got no answer."""

    first_sent: float
    first_heard: float
    last_sent: float


class Witnesses:
    """What the calls to one model on one server say of each other."""

    def __init__(self) -> None:
        self.blocks = Streak()
        self.block: Reply | None = None  # the latest of those
        self._passes = 0
        self._passed = -math.inf  # when the latest call that passed was sent
        self._suspects: dict[int, _Suspect] = {}
        self._unexplained: dict[int, float] = {}  # suspects first sent since then, and when
        self._limit_is_real = False  # a job that was turned away as busy has passed since
        self._busy: set[int] = set()
        self._busy_since, self._passes_beside = math.inf, 0  # of calls sent since the first of them
        self._found_too_large = False

    @property
    def is_blocked(self) -> bool:
        block = self.block
        return block is not None and self.blocks.proven and not self._is_alone(block)

    def others_fail(self, job_id: int) -> bool:
        """Whether no call has passed since some other job began to fail."""
        return len(self._unexplained) > (job_id in self._unexplained)

    def is_new(self, job_id: int) -> bool:
        return job_id not in self._suspects

    def blame(self, job_id: int, reply: Reply, now: float) -> Blame | None:
        """A job's first fault blames nobody. By its next, the others have had their say."""
        suspect = self._suspects.get(job_id)
        if suspect is None or not self._passes:
            return None
        passed_since = self._passed > suspect.last_sent
        if reply.outcome != "busy":
            return "own" if passed_since else "alone" if self._is_alone(reply) else None
        if self._is_too_large(suspect, now):
            return "own"
        return "passed_over" if passed_since else None

    def passed(self, job_id: int, sent_at: float) -> None:
        self._passes += 1
        self._passed = max(self._passed, sent_at)
        if self._suspects:
            self._limit_is_real |= job_id in self._busy
            self._passes_beside += sent_at > self._busy_since
            self.forget(job_id)
            self._unexplained = {i: at for i, at in self._unexplained.items() if at > sent_at}
        if self.block and self.blocks.is_ended_by(sent_at):
            self.blocks, self.block = Streak(), None

    def failed(
        self, job_id: int, reply: Reply, sent_at: float, now: float, waiting: int, *, probe: bool
    ) -> None:
        """Note a call that got no answer, while `waiting` others may yet get one."""
        again = job_id in self._suspects
        suspect = self._suspects.setdefault(job_id, _Suspect(sent_at, now, sent_at))
        suspect.last_sent = sent_at
        if not again and sent_at > self._passed:
            self._unexplained[job_id] = sent_at
        if len(self._suspects) > _MAX_SUSPECTS:  # other workers may have ended them
            self.forget(next(iter(self._suspects)))
        if reply.outcome == "busy":
            if not self._busy:
                self._busy_since, self._passes_beside = now, 0
            self._busy.add(job_id)
            self._found_too_large |= reply.cause == "own"
        elif reply.outcome == "blocked" and reply.cause != "down":
            self.block = reply
            self.blocks.fail(sent_at, now, CROWD + waiting * bool(self._passes), probe=probe)
            # A job comes round again only once the rest of the queue has been tried.
            if again or (reply.cause in _SETTINGS and self.blocks.length > 1):
                self.blocks.probes_left = 0

    def forget(self, job_id: int) -> None:
        self._suspects.pop(job_id, None)
        self._unexplained.pop(job_id, None)
        self._busy.discard(job_id)

    def _is_alone(self, fault: Reply) -> bool:
        few = len(self._unexplained) < CROWD
        return few and bool(self._passes) and fault.cause not in _SETTINGS

    def _is_too_large(self, suspect: _Suspect, now: float) -> bool:
        """A rate limit too lets other jobs pass, but it lets those it turned away pass later."""
        few = len(self._unexplained) < CROWD
        if now - max(suspect.first_heard, self._passed) > _QUOTA_WINDOW:  # so none of it is in use
            return few
        # A limit that has just been met lets the odd call through.
        witnessed = self._passed > suspect.first_heard and self._passes_beside >= len(self._busy)
        most_pass = self._passes >= CROWD * len(self._suspects)
        like_another = self._found_too_large and few
        return most_pass and not self._limit_is_real and (witnessed or like_another)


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
