"""What `submit` returns. Fields may be added in later releases; none is removed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from batchrunner.core.job import Via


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
