"""How many of the jobs that `submit` queues could take a stored reply, or an equal job's."""

from collections.abc import Sequence
from itertools import compress

from sqlalchemy.engine import Connection

from batchrunner.answer.decide import decide
from batchrunner.answer.reuse import Stored
from batchrunner.config import Config
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Lane
from batchrunner.core.origin import Draft
from batchrunner.core.steps import Send
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.estimate import target_of
from batchrunner.protocols.request_key import request_keys, server_of
from batchrunner.store import reuse
from batchrunner.store.claims import job_from, policy_from

COUNTED = 5000  # jobs. Beyond them only a share is looked up, which keeps a large submit fast.
_SHARE = ("00", "01")  # of fingerprints, so that equal jobs are in it together
_ONE_IN = 128
_FINAL = ("finished", "stop_sequence", "refused")


class Savings:
    def __init__(self, config: Config, drafter: Drafter) -> None:
        self.jobs = 0  # that need not be bought
        self._config = config
        self._drafter = drafter
        self._targets: dict[tuple[str, str], tuple[list[bytes], Traits]] = {}
        self._seen: set[tuple[str, str]] = set()
        self._added = 0
        self._reuses = self._guessed = False

    def add(
        self, connection: Connection | None, drafts: Sequence[Draft], *, exactly: bool = False
    ) -> list[Draft]:
        """Count drafts before they are queued, or a worker's answers to them would count.

        Return those that would be bought, which is known `exactly` only at a price.
        """
        firsts, spared = [], []
        for draft in drafts:
            self._added += 1
            sure = self._added <= COUNTED or (exactly and policy_from(draft.policy).reuse)
            if sure or draft.fingerprint.startswith(_SHARE):
                self._reuses = policy_from(draft.policy).reuse
                self._guessed |= not sure
                counted = draft, 1 if sure else _ONE_IN
                if (identity := (draft.fingerprint, draft.variant)) in self._seen:
                    spared.append(counted)
                else:
                    self._seen.add(identity)
                    firsts.append(counted)
        free = {id(draft) for draft, _ in spared}
        if firsts and connection and reuse.has_any(connection):
            found = reuse.find(connection, [self._ask(draft) for draft, _ in firsts])
            spared += compress(firsts, found)
            whole = map(self._ends_with, (draft for draft, _ in firsts), found)
            free.update(id(draft) for draft, _ in compress(firsts, whole))
        self.jobs = min(self.jobs + sum(weight for _, weight in spared), self._added)
        return [d for d in drafts if not (id(d) in free and policy_from(d.policy).reuse)]

    def note(self, *, queued: bool) -> str:
        some = f"{'About ' * self._guessed}{self.jobs:,} of the jobs"
        if self._reuses:
            return f"{some} can reuse a stored answer, or an equal job's, at no cost."
        how = "submit again with --reuse --on-conflict update" if queued else "add --reuse"
        return f"{some} could reuse a stored answer, or an equal job's, at no cost: {how}."

    def _ends_with(self, draft: Draft, stored: Stored | None) -> bool:
        """Whether a stored reply leaves nothing to buy: no turn, piece, tool's round or re-ask."""
        job = job_from(draft.request, draft.policy, 1)
        goes_on = job.policy.reasks or job.policy.use_tools or "turns" in job.request
        return bool(stored and not goes_on and stored.call.reply.outcome in _FINAL)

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
