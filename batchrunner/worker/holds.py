"""Why a lane's jobs are not being sent: what this run has found, and what earlier runs left."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import msgspec

from batchrunner import log
from batchrunner.answer.reasons import CUT, REASONS
from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.core.options import Options
from batchrunner.core.steps import Ending
from batchrunner.functions.toolbox import Toolbox
from batchrunner.pacing.pauses import Failure, Trial
from batchrunner.servers import advice
from batchrunner.servers.route import Route
from batchrunner.store.lanes import OpenLane
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.claimed import ClaimedJob

_WORTH_SAYING = 5.0  # seconds of waiting for a rate limit

TrialKey = tuple[str, str, str]  # a batch, an endpoint and a model


class Holds:
    def __init__(
        self,
        config: Config,
        options: Options,
        route_to: Callable[[str], Route],
        toolbox: Toolbox,
        budgeter: Budgeter,
    ) -> None:
        """`route_to` raises UsageError for an endpoint that cannot be called."""
        self.said: list[Hold] = []  # those that stand, and have been logged
        self._options = options
        self._route_to = route_to
        self._toolbox = toolbox
        self._budgeter = budgeter
        self._stored: dict[int, Hold | None] = {}  # what this worker last wrote or first read
        self._open: set[int] = set()  # the lanes at the last look
        self._ended: Counter[str] = Counter()  # by batch
        self._refused: Counter[str] = Counter()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self.imposed: dict[int, Hold] = {}  # by a Batch API
        self._unusable: dict[int, Hold | None] = {}
        self._misconfigured: dict[str, Hold] = {}  # by batch
        self._trials: dict[TrialKey, Trial] = {}
        self._own_pauses: dict[TrialKey, Hold | None] = {}  # None once a late success has lifted it
        self._earlier_pauses: dict[int, Hold] = {}

    def update(self, lanes: Sequence[OpenLane]) -> None:
        """Take in a fresh list of the lanes, with the holds that the database has on them."""
        # A pause goes with the jobs that it held: mended ones may be in another lane.
        standing = {trial_key(where.lane) for where in lanes if where.id in self._open}
        for key in self._trials.keys() - standing:
            if self._trials[key].streak.proven:
                del self._trials[key]
        self._open = {where.id for where in lanes}
        self._misconfigured, self._earlier_pauses = {}, {}
        for where in lanes:
            lane, stored = where.lane, where.hold
            if where.id not in self._unusable:
                self._unusable[where.id] = self._admit(lane)
            if (hold := self._unusable[where.id]) and hold.kind == "config":
                self._misconfigured.setdefault(lane.batch, hold)
            # Against the stored one only at first: another worker may see things differently.
            if self._stored.setdefault(where.id, stored) and not stored:
                self._lift(where)
            if stored and self._still_stands(stored, lane):
                self._earlier_pauses[where.id] = stored

    def trial_of(self, lane: Lane) -> Trial:
        key = trial_key(lane)
        if key not in self._trials:
            options = self._options
            self._trials[key] = Trial(cautious=not (options.concurrency or options.keep_going))
        return self._trials[key]

    def observe(self, job: ClaimedJob, ending: Ending) -> None:
        lane, status = job.where.lane, ending.status
        self._ended[lane.batch] += 1
        self._refused[lane.batch] += status == "refused"
        if is_an_answer(ending):
            self.trial_of(lane).usable(job.claimed_at)
        elif REASONS[ending.reason].setting and not self._options.keep_going:
            paid = any(call.reply.has_output or call.reply.output_tokens for call in job.calls)
            failure = Failure(ending.reason, ending.detail or "", paid)
            self.trial_of(lane).failed(failure, job.claimed_at, time.monotonic(), probe=job.probe)

    def on_lane(self, where: OpenLane) -> Hold | None:
        """What keeps a lane's jobs in the queue, whatever its servers could take."""
        return (
            self._misconfigured.get(where.lane.batch)
            or self._unusable[where.id]
            or self._own_pause(where.lane)
            or self._earlier_pauses.get(where.id)
            or self.imposed.get(where.id)
            or self._budgeter.hold_on(where.lane)
        )

    def given_up(self, where: OpenLane) -> Hold | None:
        """Why this run does not wait for a lane's jobs."""
        if hold := self.on_lane(where):
            return hold
        wait = self._rate_limit(where, self._options.patience_for(busy=True))
        return wait or self._route_to(where.lane.endpoint).given_up(where.lane.model)

    def news(self, lanes: Mapping[int, OpenLane]) -> tuple[dict[int, Hold | None], list[Hold]]:
        """The lanes whose hold has changed, and all the holds that need a person."""
        changed = {}
        standing: dict[str, Hold] = {}
        for where in lanes.values():
            holds = [self.given_up(where)]
            if not holds[0]:
                holds = self._route_to(where.lane.endpoint).troubles(where.lane.model)
            standing |= {hold.message: hold for hold in holds if hold}
            hold = holds[0] if all(holds) else self._passing_wait(where)
            stored = self._stored[where.id]
            # A worker that cannot run a lane at all must not wipe out the pause that it is under.
            unfit = self._unusable[where.id] or where.lane.batch in self._misconfigured
            if not _alike(hold, stored) and not (unfit and stored and stored.settings):
                changed[where.id] = self._stored[where.id] = hold
        return changed, list(standing.values())

    def say(self, standing: list[Hold]) -> None:
        """Log each hold once."""
        for hold in standing:
            if not any(_alike(hold, earlier) for earlier in self.said):
                log.event(logging.WARNING, hold.message)
        self.said = standing

    def tell_of_refusals(self) -> None:
        for batch, refused in self._refused.items():
            if 2 * refused > self._ended[batch]:
                log.event(
                    logging.WARNING,
                    f"Most of batch {batch!r} was refused: {refused:,} of the "
                    f"{self._ended[batch]:,} jobs that this run ended. Read their `detail`.",
                )

    def _own_pause(self, lane: Lane) -> Hold | None:
        key, trial = trial_key(lane), self.trial_of(lane)
        if trial.streak.proven and not self._own_pauses.get(key):
            self._own_pauses[key] = advice.paused(lane, trial, self._settings_of(lane))
        elif not trial.streak.proven and key in self._own_pauses:
            self._own_pauses[key] = None
        return self._own_pauses.get(key)

    def _still_stands(self, stored: Hold, lane: Lane) -> bool:
        """Whether it is a pause that another run paid for, and nothing has changed since."""
        if self._options.keep_going or trial_key(lane) in self._own_pauses:
            return False
        return stored.settings is not None and stored.settings == self._settings_of(lane)

    def _passing_wait(self, where: OpenLane) -> Hold | None:
        """One that needs nobody, but lasts long enough for the batch to look stuck."""
        lane = where.lane
        if hold := self._rate_limit(where, _WORTH_SAYING):
            return hold
        wait = self._route_to(lane.endpoint).next_call_in(lane.model) if lane.via == "live" else 0
        if wait > _WORTH_SAYING:
            return advice.paced(lane, time.time() + wait)
        return self._budgeter.shortage(lane, _WORTH_SAYING)

    def _rate_limit(self, where: OpenLane, longer_than: float) -> Hold | None:
        paused = self._route_to(where.lane.endpoint).pause_left(where.lane.model)
        wait = max(paused, 0 if where.ready else where.wait)
        return advice.told_to_wait(where.lane, time.time() + wait) if wait > longer_than else None

    def _admit(self, lane: Lane) -> Hold | None:
        """Why this worker cannot run the lane at all."""
        try:
            route = self._route_to(lane.endpoint)
        except UsageError as error:
            return Hold("blocked", f"Endpoint {lane.endpoint!r} is blocked: {error}.")
        try:
            self._toolbox.load(filter(None, lane.functions.split(",")))
            self._budgeter.vet(lane, route.channels(lane.model)[0])
        except UsageError as error:
            return Hold("config", f"Batch {lane.batch!r} cannot run: {error}.")
        return None

    def _lift(self, where: OpenLane) -> None:
        """`retry` has cleared this worker's hold: forget the evidence for it."""
        lane = where.lane
        self._stored[where.id] = None
        self.imposed.pop(where.id, None)
        self._trials.pop(trial_key(lane), None)
        if not self._unusable[where.id]:
            for channel in self._route_to(lane.endpoint).channels(lane.model):
                channel.forgive()

    def _settings_of(self, lane: Lane) -> str:
        """All that is outside the jobs and could mend them: a pause ends when it changes."""
        config = self._config
        known = config.knows(lane.endpoint)
        endpoint = known and [config.endpoint(lane.endpoint), config.base_url(lane.endpoint)]
        code = [self._toolbox.version(table) for table in lane.functions.split(",")]
        settings = msgspec.json.encode([endpoint, code, self._options.concurrency])
        return hashlib.blake2b(settings, digest_size=8).hexdigest()


def is_an_answer(ending: Ending) -> bool:
    """A refusal is one, and so is a cut that has text: neither speaks of a bad setting."""
    cut_with_text = ending.reason in (*CUT, "context_full") and bool(ending.text.strip())
    return ending.status != "failed" or cut_with_text


def trial_key(lane: Lane) -> TrialKey:
    return lane.batch, lane.endpoint, lane.model


def _alike(one: Hold | None, other: Hold | None) -> bool:
    """The time in a hold may creep, which is no news."""
    if one and other and one.until and other.until:
        return one.kind == other.kind and abs(one.until - other.until) < _WORTH_SAYING
    return one == other
