"""What this run has done so far. The worker's thread writes it, and any thread may read it."""

import time
from array import array
from collections import Counter, deque

from batchrunner.core.call import Reply
from batchrunner.core.steps import Ending

_RATE_WINDOW = 30.0


class Tally:
    def __init__(self, *, keep_ids: bool) -> None:
        self.began = time.monotonic()
        self.endings: Counter[tuple[str, str]] = Counter()
        self.doubts: Counter[str] = Counter()
        self.by_batch: Counter[str] = Counter()
        self.ended_ids = array("q") if keep_ids else None
        self.calls = 0
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost_usd: float | None = None
        self.rates: dict[str, float] = {}
        self._samples = deque([(self.began, Counter[str]())])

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
        self.by_batch[batch] += 1
        if ending.doubts and ending.status == "succeeded":
            self.doubts.update(ending.doubts)
        if self.ended_ids is not None:
            self.ended_ids.append(job_id)

    def sample(self, now: float) -> None:
        """Bring `rates`, the recent jobs a second in each batch, up to date."""
        while len(self._samples) > 1 and self._samples[0][0] < now - _RATE_WINDOW:
            self._samples.popleft()
        then, before = self._samples[0]
        recent = self.by_batch - before
        self.rates = {batch: count / max(now - then, 0.1) for batch, count in recent.items()}
        self._samples.append((now, self.by_batch.copy()))
