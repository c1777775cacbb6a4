"""Trying before buying: a row's variants, one for each model and repeat, and a sample of rows."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from batchrunner.core.errors import UsageError
from batchrunner.core.origin import Draft
from batchrunner.core.parameters import checked
from batchrunner.core.settings import Settings
from batchrunner.store.spool import Spool

MAX_REPEAT = 10_000

# Multiples of the golden ratio spread evenly and keep step with no pattern in the rows. Taking
# the lowest makes a larger sample hold every smaller one.
_GOLDEN, _CIRCLE = 0x9E3779B97F4A7C15, 2**64


@dataclass(frozen=True)
class Variants:
    shared: Settings  # the endpoint and the model, where all jobs have the same
    compared: dict[str, Settings]  # by the variant's name; empty unless there are several
    repeat: int

    def __len__(self) -> int:
        return (len(self.compared) or 1) * self.repeat

    @property
    def names(self) -> list[str]:
        models = list(self.compared) or [""]
        samples = range(1, self.repeat + 1)
        numbered = [f"{model}#{sample}".lstrip("#") for model in models for sample in samples]
        return numbered if self.repeat > 1 else models

    @property
    def compares_endpoints(self) -> bool:
        return any("endpoint" in target for target in self.compared.values())


def variants_of(endpoints: Sequence[str], models: Sequence[str], repeat: int) -> Variants:
    """Several endpoints and several models go in pairs; one of either goes with all the others."""
    if type(repeat) is not int or not 1 <= repeat <= MAX_REPEAT:
        raise UsageError(f"--repeat must be from 1 to {MAX_REPEAT:,}.")
    given = {"endpoint": endpoints, "model": models}
    given = {key: [checked(key, name) for name in names] for key, names in given.items()}
    if len(set(endpoints)) == 1:
        given["endpoint"] = endpoints[:1]
    shared = {key: names[0] for key, names in given.items() if len(names) == 1}
    several = {key: names for key, names in given.items() if len(names) > 1}
    if len(several) == 2 and len(endpoints) != len(models):
        raise UsageError(
            f"{len(endpoints)} endpoints cannot be paired with {len(models)} models: "
            "write --endpoint NAME before each --model."
        )
    targets = list(zip(*several.values(), strict=True))
    if len(set(targets)) < len(targets):
        raise UsageError("A model is named twice: for several samples of one, use --repeat.")
    by_model = "model" in several and len(set(models)) == len(models)
    compared = {
        target[-1] if by_model else "/".join(target): dict(zip(several, target, strict=True))
        for target in targets
    }
    return Variants(shared, compared, repeat)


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
