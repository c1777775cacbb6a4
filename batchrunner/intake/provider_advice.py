"""What `submit` says of how a provider will treat the jobs' schema and their shared start."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from batchrunner.config import Config
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.job import Lane
from batchrunner.core.origin import Draft
from batchrunner.core.steps import Send
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.estimate import target_of
from batchrunner.money.prices import Prices
from batchrunner.protocols import caching, protocol_named, schemas
from batchrunner.store.claims import job_from

_LOOKED_AT = 200  # jobs of a lane, spread over each chunk
_WORTH_SAYING = 0.10  # USD
# The fewest tokens that a model caches, by the first pattern that its name holds.
_SHORTEST = {r"haiku-4|opus-4-[56]": 4096, r"opus-4-7|haiku-3": 2048, r"": 1024}


@dataclass
class _Sample:
    endpoint: Endpoint
    traits: Traits
    jobs: int = 0
    looked_at: int = 0
    starts: caching.Starts = field(default_factory=caching.Starts)
    sharing: Counter[caching.Start] = field(default_factory=Counter)


class ProviderAdvice:
    def __init__(self, config: Config, drafter: Drafter) -> None:
        self._config = config
        self._drafter = drafter
        self._samples: dict[Lane, _Sample] = {}
        self._of_schemas: dict[str, None] = {}

    def add(self, drafts: Sequence[Draft]) -> None:
        by_lane = defaultdict(list)
        for draft in drafts:  # a provider knows nothing of priorities
            by_lane[msgspec.structs.replace(draft.lane, priority=0)].append(draft)
        for lane, own in by_lane.items():
            if lane not in self._samples and len(self._samples) >= _LOOKED_AT:
                continue
            sample = self._samples.get(lane) or self._new_sample(lane)
            sample.jobs += len(own)
            if sample.looked_at < _LOOKED_AT:
                for draft in own[:: 1 + len(own) // _LOOKED_AT]:
                    self._look_at(draft, sample)

    def notes(self) -> list[str]:
        saving = sum(self._saving(lane, sample) for lane, sample in self._samples.items())
        if saving < _WORTH_SAYING:
            return [*self._of_schemas]
        return [
            *self._of_schemas,
            "These prompts begin alike, and the provider caches only what is marked: "
            f"--cache-prompt would save about ${saving:,.2f}. For jobs that are queued, submit "
            "again with it and --on-conflict update.",
        ]

    def _new_sample(self, lane: Lane) -> _Sample:
        return self._samples.setdefault(lane, _Sample(*target_of(self._config, lane)))

    def _look_at(self, draft: Draft, sample: _Sample) -> None:
        job = job_from(draft.request, draft.policy, 1)
        sample.looked_at += 1
        if note := schemas.unenforced(job.request, sample.endpoint, job.policy.via):
            self._of_schemas[note] = None
        if sample.traits.cache_mark and not job.policy.cache_prompt:
            protocol = protocol_named(sample.endpoint.protocol)
            _, body = protocol.encode(self._drafter.as_offered(job), Send(), sample.traits)
            if not caching.has_marks(body) and (start := sample.starts.add(sample.looked_at, body)):
                sample.sharing[start] += 1

    def _saving(self, lane: Lane, sample: _Sample) -> float:
        shortest = next(n for names, n in _SHORTEST.items() if re.search(names, lane.model))
        prices, saving = Prices(self._config), 0.0
        for start, count in sample.sharing.items():
            if not start.is_shared or (tokens := start.tokens) < shortest:
                continue
            price = prices.find(sample.endpoint, sample.traits, lane.model, tokens, lane.via)
            if price and price.cached_input is not None:
                reads = count * sample.jobs / sample.looked_at - 1
                write = (price.long_write if lane.via == "batch" else price.write) - price.input
                saving += tokens * (reads * (price.input - price.read) - write) / 1e6
        return saving
