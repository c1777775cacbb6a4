"""How many of the jobs that `submit` queues could take a stored reply, or an equal job's."""

from collections.abc import Iterable, Sequence
from itertools import compress

from sqlalchemy.engine import Connection

from batchrunner.answer.decide import decide
from batchrunner.config import Config
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Draft, Lane
from batchrunner.core.steps import Send
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.targets import target_of
from batchrunner.protocols.request_key import request_keys, server_of
from batchrunner.store import reuse
from batchrunner.store.claims import job_from, policy_from
from batchrunner.store.database import Database

COUNTED = 5000  # jobs. Beyond them only a share is looked up, which keeps a large submit fast.
_SHARE = ("00", "01")  # of fingerprints, so that equal jobs are in it together
_ONE_IN = 128


class Savings:
    def __init__(self, config: Config, drafter: Drafter) -> None:
        self.jobs = 0  # that need not be bought
        self._config = config
        self._drafter = drafter
        self._targets: dict[tuple[str, str], tuple[list[bytes], Traits]] = {}
        self._seen: set[tuple[str, str]] = set()
        self._added = 0
        self._reuses = False

    def rehearse(self, database: Database | None, drafts: Sequence[Draft]) -> None:
        if not database:
            return self.add(None, drafts)
        with database.read() as connection:
            return self.add(connection, drafts)

    def add(self, connection: Connection | None, drafts: Iterable[Draft]) -> None:
        """Count drafts before they are queued, or a worker's answers to them would count."""
        firsts, weights = [], []
        for draft in drafts:
            self._added += 1
            if self._added <= COUNTED or draft.fingerprint.startswith(_SHARE):
                self._reuses = policy_from(draft.policy).reuse
                weight = 1 if self._added <= COUNTED else _ONE_IN
                if (identity := (draft.fingerprint, draft.variant)) in self._seen:
                    self.jobs += weight
                else:
                    self._seen.add(identity)
                    firsts.append(draft)
                    weights.append(weight)
        if firsts and connection and reuse.has_any(connection):
            self.jobs += sum(compress(weights, reuse.find(connection, [*map(self._ask, firsts)])))
        self.jobs = min(self.jobs, self._added)

    def note(self, *, queued: bool) -> str:
        some = f"{'About ' * (self._added > COUNTED)}{self.jobs:,} of the jobs"
        if self._reuses:
            return f"{some} can reuse a stored answer, or an equal job's, at no cost."
        how = "submit again with --reuse --on-conflict update" if queued else "add --reuse"
        return f"{some} could reuse a stored answer, or an equal job's, at no cost: {how}."

    def _ask(self, draft: Draft) -> reuse.Lookup:
        servers, traits = self._target(draft.lane)
        job = job_from(draft.request, draft.policy, 1)
        send = decide(job, [], traits)
        assert isinstance(send, Send)
        return reuse.Lookup(
            request_keys(servers, self._drafter.as_offered(job), send, draft.variant)
        )

    def _target(self, lane: Lane) -> tuple[list[bytes], Traits]:
        if (key := (lane.endpoint, lane.model)) not in self._targets:
            endpoint, traits = target_of(self._config, lane)
            urls = endpoint.base_url, *self._config.other_urls.get(lane.endpoint, ())
            self._targets[key] = [server_of(endpoint, url) for url in urls], traits
        return self._targets[key]
