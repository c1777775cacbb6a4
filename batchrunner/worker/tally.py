"""What this run has done so far. The worker's thread writes it, and any thread may read it."""

import logging
import operator
import time
from array import array
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import reduce

from batchrunner import log
from batchrunner.core.call import Reply
from batchrunner.core.hold import Hold
from batchrunner.core.steps import Ending
from batchrunner.pacing.speed import Speed
from batchrunner.worker.claimed import StoppedBy


@dataclass
class Progress:
    """A run at one moment."""

    endings: Counter[tuple[str, str]] = field(default_factory=Counter)
    doubts: Counter[str] = field(default_factory=Counter)
    calls: int = 0
    reused: int = 0  # stored replies, which are not among the calls
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    rate: float = 0.0
    in_flight: int = 0
    holds: list[Hold] = field(default_factory=list)
    waiting_for: list[str] = field(default_factory=list)
    ceilings: Counter[str] = field(default_factory=Counter)
    stopped_by: StoppedBy | None = None
    has_joined: bool = False  # the database knows its worker

    def is_in_vain(self, holds: Sequence[Hold]) -> bool:
        """Whether a wrong config is all that there is to report."""
        return {hold.kind for hold in holds} == {"config"} and not (self.calls or self.endings)

    @staticmethod
    def of(parts: Sequence["Progress"]) -> "Progress":
        """Several workers' as one."""
        whole = Progress()
        for name in vars(whole).keys() - {"stopped_by"}:
            if values := [value for part in parts if (value := getattr(part, name)) is not None]:
                setattr(whole, name, reduce(operator.add, values))
        whole.holds = list({(hold.scope, hold.kind): hold for hold in whole.holds}.values())
        whole.waiting_for = list(dict.fromkeys(whole.waiting_for))
        stops = [part.stopped_by for part in parts if part.stopped_by]
        whole.stopped_by = min(stops, key=lambda why: why == "limit", default=None)
        return whole


class Tally:
    def __init__(self, *, keep_ids: bool) -> None:
        self.began = time.monotonic()
        self.endings: Counter[tuple[str, str]] = Counter()
        self.doubts: Counter[str] = Counter()
        self.ended_ids = array("q") if keep_ids else None
        self.calls = 0
        self.reused = 0
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost_usd: float | None = None
        self.rates: dict[str, float] = {}  # jobs a second by batch; 0 until it can be told
        self._refused: Counter[tuple[str, bool]] = Counter()  # endings by batch, refused or not
        self._by_batch: Counter[str] = Counter()
        self._speeds: dict[str, Speed] = {}

    def count_call(self, reply: Reply) -> None:
        self.calls += 1
        if reply.input_tokens is not None:
            self.input_tokens = (self.input_tokens or 0) + reply.input_tokens
        if reply.output_tokens is not None:
            self.output_tokens = (self.output_tokens or 0) + reply.output_tokens
        if reply.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + reply.cost_usd

    def count_ending(self, job_id: int, batch: str, ending: Ending) -> None:
        self.endings[ending.status, ending.reason] += 1
        self._by_batch[batch] += 1
        self._refused[batch, ending.status == "refused"] += 1
        if ending.doubts and ending.status == "succeeded":
            self.doubts.update(ending.doubts)
        if self.ended_ids is not None:
            self.ended_ids.append(job_id)

    def progress(self) -> Progress:
        counts = Counter(dict(self.endings)), Counter(dict(self.doubts)), self.calls, self.reused
        used = self.input_tokens, self.output_tokens, self.cost_usd
        return Progress(*counts, *used, sum(self.rates.values()))

    def tell_of_refusals(self) -> None:
        for (batch, is_refused), refused in self._refused.items():
            if is_refused and refused > (others := self._refused[batch, False]):
                cause = (
                    f"Most of batch {batch!r} was refused: {refused:,} of the "
                    f"{refused + others:,} jobs that this run ended. Read their `detail`."
                )
                log.event(logging.WARNING, "mostly refused", batch=batch, jobs=refused, cause=cause)

    def sample(self, now: float, at_work: Container[str]) -> None:
        """Bring `rates` up to date. A batch that is idle or held is measured afresh afterwards."""
        for batch, ended in list(self._by_batch.items()):
            if batch in at_work:
                self._speeds.setdefault(batch, Speed()).note(now, ended)
            else:
                del self._by_batch[batch]
                self._speeds.pop(batch, None)
        rates = {name: one.rate(now) if one.known else 0.0 for name, one in self._speeds.items()}
        self.rates = {batch: rate for batch, rate in rates.items() if rate is not None}
