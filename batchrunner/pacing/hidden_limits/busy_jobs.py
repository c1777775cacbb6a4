"""Jobs that were turned away, each of which may have only itself to blame.

Until a limit is known, a few are excused: they slow no other job. For the rest, the pace from
before is kept, to go back to if the fault proves to be the job's own.
"""

from msgspec import Struct

_EXCUSES = 8
_EXCUSES_A_PASS = 0.02
_FEW_REPEATS = 3
_REMEMBERED = 2048


class EarlierPace(Struct, gc=False):
    rate: float  # the model's, before this job was first turned away
    slots: int
    repeats: int = 0


class BusyJobs:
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
