"""Choosing the rows that `--sample` queues."""

import heapq
from collections import Counter
from collections.abc import Iterator

from batchrunner.core.job import Draft
from batchrunner.store.spool import Origin, Spool

# Multiples of the golden ratio spread evenly and keep step with no pattern in the rows. Taking
# the lowest makes a larger sample hold every smaller one.
_GOLDEN, _CIRCLE = 0x9E3779B97F4A7C15, 2**64


def spread(size: int, total: int) -> set[int]:
    return set(heapq.nsmallest(size, range(total), key=lambda row: row * _GOLDEN % _CIRCLE))


class Sample:
    """`size` rows of each batch in a spool, with all their variants."""

    def __init__(self, spool: Spool, size: int, jobs_per_row: int) -> None:
        self._spool = spool
        self._jobs_per_row = jobs_per_row
        jobs: Counter[str] = Counter()
        for drafts, _ in spool.chunks():
            jobs[drafts[0].lane.batch] += len(drafts)
        self._chosen = {batch: spread(size, count // jobs_per_row) for batch, count in jobs.items()}
        self.rows = sum(map(len, self._chosen.values()))
        self.out_of = jobs.total() // jobs_per_row

    def chunks(self) -> Iterator[tuple[list[Draft], list[Origin]]]:
        passed: Counter[str] = Counter()
        for drafts, places in self._spool.chunks():
            batch = drafts[0].lane.batch
            first, chosen = passed[batch], self._chosen[batch]
            passed[batch] += len(drafts)
            kept = [at for at in range(len(drafts)) if (first + at) // self._jobs_per_row in chosen]
            if kept:
                yield [drafts[at] for at in kept], [places[at] for at in kept]
