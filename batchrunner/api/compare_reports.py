"""What `compare` and `side_by_side` return."""

from dataclasses import dataclass

from batchrunner.api.reports import Usage
from batchrunner.core.job import Status


@dataclass(frozen=True, kw_only=True)
class Side:
    """The jobs of one variant of one batch."""

    name: str
    batch: str
    variant: str
    models: list[str]
    jobs: int
    statuses: dict[str, int]
    usage: Usage
    seconds_per_job: float | None  # spent in calls
    scored: int  # jobs that have a truth and have run; one with no answer is wrong
    right: int


@dataclass(frozen=True, kw_only=True)
class Comparison:
    sides: list[Side]
    rows: int  # one for each id
    compared: int  # rows with at least two answers
    agreed: int  # of those, the rows whose answers all say the same
    differing: int
    fields: list[str]  # of the answers that are JSON objects


@dataclass(frozen=True, kw_only=True)
class Answer:
    side: str
    job_id: int
    batch: str
    variant: str
    model: str
    status: Status
    reason: str | None
    prompt: str
    text: str | None  # `output`, or else `partial_output`
    value: str | None  # what is compared: `output`, or a field of it
    right: bool | None  # None if it is not scored


@dataclass(frozen=True, kw_only=True)
class ComparedRow:
    custom_id: str
    truth: str | None
    differs: bool  # the jobs that have run do not all give one answer, or it is not the truth
    answers: list[Answer]


@dataclass(frozen=True, kw_only=True)
class SideBySide:
    rows: list[ComparedRow]
    previous: str | None  # cursors; None at either end
    next: str | None
