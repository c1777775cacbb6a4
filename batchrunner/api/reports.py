"""What the API returns. Fields may be added in later releases; none is removed."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NotRequired, TypedDict

from batchrunner.api.budgets import BudgetReport
from batchrunner.core.hold import NO_FAULT, HoldKind, LiftedBy
from batchrunner.core.hold import Advice as Advice
from batchrunner.core.job import Status


class Result(TypedDict):
    """A row of `results`, with its JSON decoded."""

    job_id: int
    batch: str
    custom_id: str
    variant: str
    position: int
    status: Status
    reason: str | None
    detail: str | None
    finish_reason: str | None
    output: str | None
    partial_output: str | None
    reasoning: str | None
    doubts: list[str]
    endpoint: str
    model: str
    request: dict[str, Any]
    metadata: dict[str, Any]
    call_count: int
    continuation_count: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    usage_complete: bool
    cost_usd: float | None
    submitted_at: datetime
    finished_at: datetime | None
    reused_from: str | None
    confidence: float | None
    answers: NotRequired[list[str]]  # of a conversation: to each of its turns so far
    parsed: NotRequired[Any]  # with a Pydantic model as the schema: its instance, or None
    parse_error: NotRequired[str | None]  # why the model refused an answer


@dataclass(frozen=True, kw_only=True)
class Left:
    """Jobs that `retry` did not take."""

    reason: str
    count: int
    why: str


@dataclass(frozen=True, kw_only=True)
class RetryReport:
    batches: list[str]  # those in which jobs were queued
    queued: int
    inheriting: int  # of those, the ones that go on from their stored calls
    left: list[Left]
    resumed: list[str] = field(default_factory=list)  # batches whose pause or wait it ended
    starting_again: int = 0  # cut answers that most servers must write anew, at a higher limit


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Sums over calls. A sum is None when no call reported its part."""

    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    # The rest are given by `status` alone.
    cached_tokens: int | None = None  # of the input
    # The worst cases of calls that reported no bill. Budgets count them on top of the above.
    assumed_usd: float = 0.0
    assumed_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Wait:
    """Why some of a batch's jobs are not being sent."""

    kind: HoldKind
    message: str  # the cause and the advice, as one text
    until: datetime | None = None  # if it ends by itself at a known time
    cause: str = ""
    advice: tuple[Advice, ...] = ()
    lifted_by: LiftedBy = "retry"
    server: str | None = None  # its URL, if the endpoint's other servers go on

    @property
    def is_a_fault(self) -> bool:
        return self.kind not in NO_FAULT


@dataclass(frozen=True, kw_only=True)
class UploadReport:
    """Jobs in one batch of a provider's Batch API."""

    id: str | None  # the provider's, once it is known
    endpoint: str
    model: str
    state: str  # the provider's word, or ours: preparing, unconfirmed, waiting for room
    jobs: int
    done: int  # as the provider last counted
    failed: int
    created_at: datetime
    deadline: datetime | None  # when the provider gives up on the lines that are left
    warning: str | None  # a sentence, such as that the results expire soon


@dataclass(frozen=True, kw_only=True)
class BatchReport:
    name: str
    created_at: datetime
    total: int
    statuses: dict[str, int]
    reasons: dict[str, dict[str, int]]  # by status
    doubts: dict[str, int]  # on succeeded jobs
    usage: Usage
    usage_by_outcome: dict[str, Usage]
    forecast_usd: float | None  # the cost so far, and that of the jobs that are left
    cut_at: int | None  # the limit at which most cut answers were cut
    jobs_per_second: float  # 0 until it can be told
    seconds_left: float | None
    holds: list[str]  # the messages of `waits`
    waits: list[Wait] = field(default_factory=list)
    uploads: list[UploadReport] = field(default_factory=list)  # the open ones
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    usage_by_server: dict[str, Usage] = field(default_factory=dict)  # by URL
    # live, batch and reused. The last were never sent, so they are in none of the other sums.
    usage_by_via: dict[str, Usage] = field(default_factory=dict)
    budget: BudgetReport | None = None
    withdrawn: int = 0  # jobs whose rows have left the input. No other count has them.
    workers: int = 0  # the live ones that cover it
    oldest_call_at: datetime | None = None  # when the oldest of its calls in flight was sent


@dataclass(frozen=True, kw_only=True)
class WorkerReport:
    id: int
    host: str
    pid: int
    batches: list[str]  # empty if it covers all
    jobs_per_second: float
    started_at: datetime


@dataclass(frozen=True, kw_only=True)
class StatusReport:
    batches: list[BatchReport]
    workers: list[WorkerReport]
    # What the caps count: the whole database's usage, by UTC's calendar.
    today: Usage = Usage()
    this_month: Usage = Usage()
    caps: list[BudgetReport] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """A run so far, or at its end. The counts are of the jobs that this run ended."""

    statuses: dict[str, int]
    reasons: dict[str, dict[str, int]]  # by status
    doubts: dict[str, int]  # on succeeded jobs
    usage: Usage
    seconds: float
    jobs_per_second: float
    in_flight: int
    remaining: int  # queued or running in the batches that the run covers
    holds: list[str]
    waiting_for: list[str]  # rate limits and budgets that are slowing it just now
    ceilings: dict[str, int]  # the endpoints that their concurrency ceiling held back
    stopped_by: str | None  # signal, deadline, budget, limit, blocked or exclusive
    exit_status: int | None  # None until the run has ended
    reused: int = 0  # stored replies that took the place of a call
    uploaded: int = 0  # of the remaining, those that it has left at providers, once it has ended
