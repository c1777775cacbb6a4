"""Choosing the rows that `--sample` queues."""

import heapq
from collections import Counter
from collections.abc import Iterator

from batchrunner.core.draft import Draft
from batchrunner.store.spool import Spool

# Multiples of the golden ratio spread evenly and keep step with no pattern in the rows. Taking
# the lowest makes a larger sample hold every smaller one.
_GOLDEN, _CIRCLE = 0x9E3779B97F4A7C15, 2**64


def spread(size: int, total: int) -> set[int]:
    return set(heapq.nsmallest(size, range(total), key=lambda row: row * _GOLDEN % _CIRCLE))


class Sample:
    """`size` rows of each batch in a spool, with all their variants.

    With `whole_rows`, all the jobs that were made of one row of the input go together.
    """

    def __init__(self, spool: Spool, size: int, jobs_per_row: int, *, whole_rows: bool) -> None:
        self._spool = spool
        self._jobs_per_row = jobs_per_row
        self._whole_rows = whole_rows
        totals = {drafts[0].lane.batch: rows[-1] + 1 for drafts, rows in self._numbered()}
        self._chosen = {batch: spread(size, total) for batch, total in totals.items()}
        self.rows = sum(map(len, self._chosen.values()))
        self.out_of = sum(totals.values())

    def chunks(self) -> Iterator[list[Draft]]:
        for drafts, rows in self._numbered():
            chosen = self._chosen[drafts[0].lane.batch]
            if kept := [draft for draft, row in zip(drafts, rows, strict=True) if row in chosen]:
                yield kept

    def _numbered(self) -> Iterator[tuple[list[Draft], list[int]]]:
        """Each chunk, with which of its batch's rows each draft is of."""
        begun: Counter[str] = Counter()
        passed, last = 0, None
        for drafts in self._spool.chunks():
            batch, rows = drafts[0].lane.batch, []
            for draft in drafts:
                row = draft.place if self._whole_rows else passed // self._jobs_per_row
                begun[batch] += row != last
                rows.append(begun[batch] - 1)
                passed, last = passed + 1, row
            yield drafts, rows
