"""Finding out which jobs to hold back, from the config, the servers and how other jobs end."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from batchrunner import log
from batchrunner.answer.reasons import CUT, REASONS
from batchrunner.config import Config
from batchrunner.core.call import Call
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold, Scope
from batchrunner.core.job import Lane
from batchrunner.core.options import Options
from batchrunner.core.steps import Ending
from batchrunner.functions.toolbox import Toolbox
from batchrunner.pacing.evidence import Failure, Trial
from batchrunner.servers import advice
from batchrunner.servers.route import Route
from batchrunner.store.holds import Row
from batchrunner.store.lanes import OpenLane
from batchrunner.store.workers import Peer
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.hold_table import HoldTable, alike

_WORTH_SAYING = 5.0  # seconds of waiting for a rate limit

TrialKey = tuple[str, str, str]  # a batch, an endpoint and a model


class Holds:
    def __init__(
        self,
        table: HoldTable,
        config: Config,
        options: Options,
        route_to: Callable[[str], Route],
        toolbox: Toolbox,
        budgeter: Budgeter,
    ) -> None:
        """`route_to` raises UsageError for an endpoint that cannot be called."""
        self.table = table
        self.said: list[Hold] = []  # those that need a person, and have been logged
        self._options = options
        self._route_to = route_to
        self._toolbox = toolbox
        self._budgeter = budgeter
        self._answered: set[tuple[Lane, str | None]] = set()  # and on which server, since `changes`
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._vetted: set[Lane] = set()
        self._trials: dict[TrialKey, Trial] = {}
        self.table.drop(bool)

    def vet_again(self) -> None:
        """A budget or a cap has changed."""
        self.table.drop(lambda hold: hold.lifted_by in ("budget", "config"))
        self._vetted.clear()

    def update(self, open_lanes: Sequence[OpenLane], rows: Sequence[Row], worker_id: int) -> None:
        """Take in a fresh list of the lanes, and the stored holds."""
        table, lanes = self.table, dict.fromkeys(where.lane for where in open_lanes)
        if self._vetted - lanes.keys():  # a hold goes with the jobs that it held
            in_use = {scope for lane in lanes for scope in Scope.around(lane)}
            table.drop(lambda hold: hold.scope not in in_use)
            self._vetted &= lanes.keys()
            if table.drop(lambda hold: hold.kind == "config"):
                self._vetted.clear()
            keys = set(map(trial_key, lanes))
            self._trials = {
                k: t for k, t in self._trials.items() if k in keys or not t.streak.proven
            }
        for hold in table.read(rows):
            self._forget(hold, filter(hold.scope.covers, lanes))
        for lane in lanes:
            if lane not in self._vetted:
                self._vet(lane)
        paid = [row.hold for row in rows if row.hold.settings and row.worker_id != worker_id]
        table.inherited = {
            pause.scope: pause
            for pause in paid
            if pause.stands(time.time()) and not self._options.keep_going
            if any(
                pause.settings == self._settings_of(one)
                for one in filter(pause.scope.covers, lanes)
            )
        }

    def trial_of(self, lane: Lane) -> Trial:
        key = trial_key(lane)
        if key not in self._trials:
            options = self._options
            self._trials[key] = Trial(cautious=not (options.concurrency or options.keep_going))
        return self._trials[key]

    def observe(
        self,
        lane: Lane,
        ending: Ending,
        calls: Sequence[Call],
        began: float,
        *,
        probe: bool = False,
    ) -> bool | None:
        """Whether a job's ending speaks for the settings or against them, if it does either."""
        if calls and calls[-1].via == "reused":  # it says nothing of the server as it is now
            return None
        trial = self.trial_of(lane)
        if is_an_answer(ending):
            was_paused = trial.streak.proven
            trial.usable(began)
            if was_paused and not trial.streak.proven:
                self.table.drop(lambda hold: hold.scope == Scope(*trial_key(lane)))
            self._answered.add((lane, calls[-1].server if calls else None))
            return True
        if not REASONS[ending.reason].mends:
            return None
        if not self._options.keep_going:
            trial.failed(failure_of(ending, calls), began, time.monotonic(), probe=probe)
            self._pause_if_proven(lane)
        return False

    def pause(self, lane: Lane, failures: Iterable[Failure] = ()) -> None:
        """For evidence that needs no probes, as when every line of an upload has failed."""
        trial, now = self.trial_of(lane), time.monotonic()
        for failure in failures:
            trial.failed(failure, now, now, probe=False)
        if trial.streak.length:
            trial.streak.probes_left = 0
            self._pause_if_proven(lane)

    def on_lane(self, where: OpenLane) -> Hold | None:
        """What keeps a lane's jobs in the queue, whatever its servers could take."""
        return self.table.on(where.lane)

    def given_up(self, where: OpenLane) -> Hold | None:
        """Why this run does not wait for a lane's jobs."""
        if hold := self.on_lane(where) or self._rate_limit(
            where, self._options.patience_for(busy=True)
        ):
            return hold
        hold = self._route_to(where.lane.endpoint).given_up(where.lane.model)
        return hold and replace(hold, scope=Scope(*trial_key(where.lane)))

    def changes(
        self, lanes: Collection[OpenLane], worker_id: int, peers: Sequence[Peer]
    ) -> tuple[list[Hold], list[Row], list[Hold]]:
        """The holds to store, the rows to end, and all the holds that need a person."""
        for where in lanes:
            self._pause_if_proven(where.lane)
        urgent = [hold for where in lanes for hold in self._troubles(where)]
        waits = filter(None, (self._passing_wait(w) for w in lanes if not self.given_up(w)))
        unfit = {hold.scope.batch for hold in urgent if hold.lifted_by == "config"}
        answered, self._answered = self._answered, set()
        live = {peer.id: peer.activity.endpoints for peer in peers if peer.live}

        def is_over(row: Row) -> bool:
            batch, mine = row.hold.scope.batch, self._options.batches
            if any(row.hold.is_disproved_by(*answer) for answer in answered):
                return True
            # One that cannot run a batch at all knows nothing of the pause that it is under.
            can_tell = (not mine or batch in mine) and not (row.hold.settings and batch in unfit)
            return row.worker_id == worker_id or (can_tell and row.worker_id not in live)

        def is_disputed(hold: Hold) -> bool:
            return any(hold.scope.endpoint in ("", *used) for used in live.values() if used)

        new, over = self.table.changes(worker_id, [*urgent, *waits], is_over, is_disputed)
        return new, over, list({hold.message: hold for hold in urgent}.values())

    def say(self, urgent: list[Hold]) -> None:
        """Log each hold once."""
        for hold in urgent:
            if not any(alike(hold, earlier) for earlier in self.said):
                log.hold(hold)
        self.said = urgent

    def _troubles(self, where: OpenLane) -> list[Hold]:
        if hold := self.given_up(where):
            return [hold]
        lane = where.lane
        by_server = self._route_to(lane.endpoint).troubles(lane.model)
        return [
            replace(hold, scope=Scope(*trial_key(lane), url)) for url, hold in by_server.items()
        ]

    def _passing_wait(self, where: OpenLane) -> Hold | None:
        """One that needs nobody, but lasts long enough for the batch to look stuck."""
        lane = where.lane
        if hold := self._rate_limit(where, _WORTH_SAYING):
            return hold
        wait = self._route_to(lane.endpoint).next_call_in(lane.model) if lane.via == "live" else 0
        if wait > _WORTH_SAYING:
            return advice.paced(lane, time.time() + wait)
        hold = self._budgeter.shortage(lane, _WORTH_SAYING)
        return hold and replace(hold, scope=Scope(lane.batch, lane=lane))

    def _rate_limit(self, where: OpenLane, longer_than: float) -> Hold | None:
        paused = self._route_to(where.lane.endpoint).pause_left(where.lane.model)
        wait = max(paused, 0 if where.ready else where.wait)
        return advice.told_to_wait(where.lane, time.time() + wait) if wait > longer_than else None

    def _vet(self, lane: Lane) -> None:
        """Hold what this worker cannot run at all."""
        self._vetted.add(lane)
        try:
            route = self._route_to(lane.endpoint)
        except UsageError as error:
            return self.table.impose(lane, advice.unusable(lane, error))
        try:
            self._toolbox.load(filter(None, lane.functions.split(",")))
            self._budgeter.vet(lane, route.channels(lane.model)[0])
        except UsageError as error:
            self.table.impose(lane, advice.misconfigured(lane, error))

    def _pause_if_proven(self, lane: Lane) -> None:
        trial = self.trial_of(lane)
        if trial.streak.proven and not ((held := self.table.on(lane)) and held.reason):
            self.table.impose(lane, advice.paused(lane, trial, self._settings_of(lane)))

    def _forget(self, lifted: Hold, lanes: Iterable[Lane]) -> None:
        """A person says that the fault is mended, so the evidence for it counts no more."""
        for lane in lanes:
            self._vetted.discard(lane)
            if lifted.kind == "paused":
                self._trials.pop(trial_key(lane), None)
            if lifted.lifted_by == "retry":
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
    if ending.status != "failed":
        return True
    return ending.reason in (*CUT, "context_full") and bool(ending.text.strip())


def failure_of(ending: Ending, calls: Sequence[Call]) -> Failure:
    paid = any(call.reply.has_output or call.reply.output_tokens for call in calls)
    return Failure(ending.reason, ending.cause, paid)


def trial_key(lane: Lane) -> TrialKey:
    return lane.batch, lane.endpoint, lane.model
