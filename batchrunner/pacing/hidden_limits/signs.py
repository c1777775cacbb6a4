"""Telling a limit from bad jobs, and one kind of limit from another, by the first signs."""

import math

from msgspec import Struct

from batchrunner.pacing.allowances import Ticket

_ROUNDS_END = (2, 4, 8, 16, 24, 32)  # with these calls
_FIRST_GAP = 0.06
_SHORTEST_GAP, _LONGEST_GAP = 0.01, 0.25
_PROOF = 8  # calls admitted; a slow limit would have shown by then
_EXCUSES = 8
_EXCUSES_A_PASS = 0.02
_FEW_REPEATS = 3
_REMEMBERED = 2048
_EARLY_SPELLS = 4
_ABOUT = 0.8  # our count and the server's differ by the calls that are on the way


class FirstCalls:
    """Gaps between the first calls, so that a limit can show before many have run into it.

    They leave in small rounds, and start again from one if a call is turned away.
    """

    def __init__(self, *, stagger: bool) -> None:
        self.due = -math.inf
        self._gap = _FIRST_GAP * stagger
        self._place = self._turned_away = 0
        self._alone = False

    def depart(self, ticket: Ticket) -> None:
        self._place += 1
        if self._alone or self._place in _ROUNDS_END:
            self.due, self._alone = ticket.sent_at + self._gap, False

    def turned_away(self, ticket: Ticket, now: float) -> None:
        self._turned_away += 1
        self._gap, self._alone = _SHORTEST_GAP, True
        if ticket.number - self._turned_away < _PROOF:
            self._place = 0
            self._gap = min(max(self._gap, 2 * (now - ticket.sent_at)), _LONGEST_GAP)


class EarlierPace(Struct, gc=False):
    rate: float  # the model's, before this job was first turned away
    slots: int
    repeats: int = 0


class BusyJobs:
    """Jobs that were turned away, each of which may have only itself to blame.

    Until a limit is known, a few are excused: they slow no other job. For the rest, the pace from
    before is kept, to go back to if the fault proves to be the job's own.
    """

    def __init__(self) -> None:
        self._jobs: dict[int, EarlierPace] = {}
        self.excuses = float(_EXCUSES)

    def note(self, job_id: int, pace: EarlierPace) -> bool:
        """Whether this is one of the few repeats that it takes for a job's own fault to show."""
        if known := self._jobs.get(job_id):
            known.repeats += 1
            return known.repeats <= _FEW_REPEATS
        self._jobs[job_id] = pace
        if len(self._jobs) > _REMEMBERED:  # some went on to other workers
            del self._jobs[next(iter(self._jobs))]
        return False

    def excuse(self) -> bool:
        if granted := self.excuses >= 1:
            self.excuses -= 1
        return granted

    def passed(self, job_id: int) -> None:
        self._jobs.pop(job_id, None)
        self.excuses = min(self.excuses + _EXCUSES_A_PASS, _EXCUSES)

    def at_fault(self, job_id: int) -> EarlierPace | None:
        """The pace to go back to, the first time that this is said of a job."""
        if earlier := self._jobs.pop(job_id, None):
            self.excuses = min(self.excuses + 1, _EXCUSES)
        return earlier


class LimitKind:
    """Whether calls are turned away for how many are in flight, or for how fast they come.

    The two need different cures. Spacing wastes a limit on calls at once, since answers end
    unevenly, and a small window wastes a limit on the rate.
    """

    def __init__(self) -> None:
        self._most = 0.0  # in flight, of those that passed
        self._chances = _EARLY_SPELLS
        self._fewest = 0  # others in flight, in this spell
        self._fewest_before: list[int] = []

    def passed(self, ticket: Ticket, in_flight: int) -> None:
        # Either count alone may include a call that was being turned away.
        self._most = max(self._most, min(ticket.in_flight, in_flight))

    def explains(self, others: int) -> bool:
        """Whether `others` in flight are about as many as the server has ever taken."""
        return others >= max(1, _ABOUT * self._most)

    def begin_spell(self, others: int, reopened_by: Ticket | None) -> None:
        """`reopened_by` is the first call admitted after the spell before, if there was one."""
        self._chances -= 1
        if reopened_by and _ABOUT * reopened_by.in_flight > self._fewest:
            self._chances = -1  # it was time that made room, and not an answer
        self._fewest_before, self._fewest = [*self._fewest_before[-1:], self._fewest], others
        if not self.explains(others):
            self._most *= 0.9

    def finds_limit(self, others: int) -> bool:
        """True once, if early spells in a row have come at the same number."""
        self._fewest = min(self._fewest, others)
        # One at a time is also how a least gap between calls looks at first.
        needed = 2 if others == 1 else 1
        again = self._fewest_before[-needed:] == [others] * needed
        if found := self._chances >= 0 and again and self.explains(others):
            self._chances = -1
        return found
