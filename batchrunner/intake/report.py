"""What `submit` reports, and as few messages as will name all of its bad rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from batchrunner.core.errors import InputError, UsageError
from batchrunner.core.job import Via

PROBLEMS_LISTED = 20
MAX_PROBLEMS = 10_000  # then the rest is not read, unless they are to be skipped


class CommonFault(UsageError):
    """What many rows are likely to have wrong alike, so that it is said once."""


class FatalFault(UsageError):
    """What is wrong with a row, when reading on would be of no use."""


class BadRow(UsageError):
    """What is wrong with a row whose id is known all the same."""

    def __init__(self, custom_id: str, cause: object) -> None:
        super().__init__(f"{custom_id}: {cause}")
        self.custom_id = custom_id


class Problems:
    def __init__(self, *, skipping: bool) -> None:
        self.count = 0
        self._skipping = skipping
        self._listed: list[tuple[str, str]] = []
        self._common: Counter[str] = Counter()

    def add(self, at: str, error: UsageError) -> None:
        cause = str(error)
        if isinstance(error, FatalFault):
            raise InputError([f"{at}: {cause}"], 1, "Nothing was queued.")
        self.count += 1
        if cause in self._common:
            self._common[cause] += 1
        elif len(self._listed) < PROBLEMS_LISTED:
            self._listed.append((at, cause))
            if isinstance(error, CommonFault):
                self._common[cause] = 1
        if self.count >= MAX_PROBLEMS and not self._skipping:
            raise self.error(f"Gave up at {at}, and nothing was queued. Mend these rows.")

    def listed(self) -> list[str]:
        return [
            f"{at}: {cause}" + (f" ({rows:,} rows)" if (rows := self._common[cause]) > 1 else "")
            for at, cause in self._listed
        ]

    def error(self, advice: str) -> InputError:
        return InputError(self.listed(), self.count, advice)


@dataclass(kw_only=True)
class SubmitReport:
    batches: list[str] = field(default_factory=list)
    added: int = 0
    known: int = 0
    changed: int = 0  # same id, another request
    overwritten: int = 0  # of those, the ones that took the new request
    restored: int = 0  # of the known, those that had been withdrawn
    withdrawn: int = 0  # jobs whose rows are gone
    reusable: int = 0  # of the added and overwritten, those that `reuse` spares a call
    invalid: int = 0
    problems: list[str] = field(default_factory=list)  # the first of the invalid rows
    metadata_keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was passed over, in sentences
    warnings: list[str] = field(default_factory=list)  # what was probably not meant
    # With `track`: each job of this input, in its order, and the number of the row that gave it.
    job_ids: Sequence[int] = field(default=(), repr=False)
    row_numbers: Sequence[int] = field(default=(), repr=False)
    # The rest is set only by a dry run, for the jobs it would add or change. None is unknown.
    first_request: dict[str, Any] | None = None  # as it would be sent
    estimated_input_tokens: int | None = None  # of each job's first call
    max_output_tokens: int | None = None  # if every job went as far as its policy allows
    max_cost_usd: float | None = None  # likewise
    max_cost_usd_by_via: dict[Via, float] | None = None  # the same, live and at a Batch API
