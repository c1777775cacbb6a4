"""How many jobs to claim: each lane's share of the free slots, and the places under --limit."""

from collections.abc import Iterable, Mapping, Sequence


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
