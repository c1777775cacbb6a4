"""The lanes that have work, the routes that they lead to, and what to claim from them next."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile

from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.events import calls_in
from batchrunner.core.options import Options
from batchrunner.core.steps import Ending
from batchrunner.functions.toolbox import Toolbox
from batchrunner.pacing.balance import Places, share_out
from batchrunner.pacing.evidence import PROBES, Streak
from batchrunner.servers.route import Route
from batchrunner.servers.server import Channel
from batchrunner.store.claims import Claim, Want
from batchrunner.store.lanes import OpenLane
from batchrunner.worker import host
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.hold_table import HoldTable
from batchrunner.worker.holds import Holds, TrialKey, trial_key

MAX_BYTES = 24 * 2**20  # of the requests in hand; each is in memory a few times over

_PROBE_AT = (1.0, 0.5, 0.75, 0.25, 0.9)  # how far down the queue

_Target = tuple[str, str]  # an endpoint and a model


class Scheduler:
    def __init__(
        self,
        table: HoldTable,
        config: Config,
        options: Options,
        toolbox: Toolbox,
        budgeter: Budgeter,
        running: Collection[ClaimedJob],
        wake: Callable[[], None],
    ) -> None:
        self.routes: dict[str, Route] = {}
        self.lanes: dict[int, OpenLane] = {}
        self.holds = Holds(table, config, options, self.route_to, toolbox, budgeter)
        self.places = Places(limit) if (limit := options.share_of(options.limit)) else None
        self._config = config
        self._options = options
        self._running = running
        self._wake = wake
        self._sockets = host.sockets_allowed()
        self._by_target: dict[_Target, list[OpenLane]] = {}  # the highest priority first
        self._uploaded: list[OpenLane] = []  # these need no slot at a server
        self._retired: list[Route] = []
        self._in_lane: Counter[int] = Counter()  # this worker's jobs
        self._in_trial: Counter[TrialKey] = Counter()
        self._jobs = self._bytes = 0
        self._cursors: dict[int, int] = {}
        self._sizes: dict[int, int] = {}  # of each lane's latest requests
        self._served_at: dict[int, float] = {}

    def configure(self, config: Config) -> None:
        """Calls in flight to an endpoint that has changed end on its old route."""
        self._config = config
        self.holds.configure(config)
        for name, route in list(self.routes.items()):
            try:
                same = config.addresses(name) == route.addresses
            except UsageError:
                same = False
            if not same:
                self._retired.append(self.routes.pop(name))

    @property
    def shared_lanes(self) -> list[int]:
        """Those that several servers share, for which it matters how many jobs are left."""
        names = {name for name, route in self.routes.items() if len(route.servers) > 1}
        return [where.id for where in self.lanes.values() if where.lane.endpoint in names]

    def update(self, lanes: Sequence[OpenLane], waiting: Mapping[int, float]) -> None:
        self.lanes = {where.id: where for where in lanes}
        self._by_target, self._uploaded = defaultdict(list), []
        for where in sorted(lanes, key=lambda where: -where.lane.priority):
            if where.lane.via == "batch":
                self._uploaded.append(where)
            else:
                self._by_target[where.lane.endpoint, where.lane.model].append(where)
        self._cursors.clear()
        for (name, model), its_lanes in self._by_target.items():
            if route := self.routes.get(name):
                route.waiting[model] = sum(waiting.get(where.id, math.inf) for where in its_lanes)

    @property
    def limit_reached(self) -> bool:
        return self.places is not None and self.places.used_up

    def has_work(self) -> bool:
        return any(not self.holds.given_up(where) for where in self._awaited())

    def is_held(self) -> bool:
        return any(self.holds.given_up(where) for where in self.lanes.values())

    def wants(self, upload_room: Callable[[OpenLane], int]) -> list[Want]:
        wants: list[Want] = []
        room_left, only = self._sockets - self._jobs, None
        if places := self.places:
            only = None if places.free else list(places.taken)
            room_left = min(room_left, places.free or len(places.taken))
        if (bytes_left := MAX_BYTES - self._bytes) <= 0:
            return wants
        # The longest unserved first, since models may share a ceiling.
        targets = sorted(self._by_target.values(), key=lambda lanes: self._last_served(lanes[0]))
        promised: Counter[str] = Counter()
        for lanes in targets:
            lane = lanes[0].lane
            if route := self.routes.get(lane.endpoint):
                spare = route.spare - promised[lane.endpoint]
                for want in self._share(
                    route, lanes, min(route.room(lane.model), spare, room_left)
                ):
                    want.only = only
                    wants.append(want)
                    room_left -= want.count
                    promised[lane.endpoint] += want.count
        for where in self._uploaded:
            count = min(upload_room(where) - self._in_lane[where.id], room_left)
            if count > 0 and where.ready and not self.holds.on_lane(where):
                wants.append(Want(where.id, count, self._cursors.get(where.id, 0), only))
                room_left -= count
        for want in wants:
            want.most_bytes = bytes_left // len(wants)
            # The store reads a request to measure it, so ask for no more than are likely to fit.
            want.count = min(want.count, want.most_bytes // self._sizes.get(want.lane_id, 1) + 1)
        return wants

    def claimed(self, want: Want, claims: Sequence[Claim]) -> None:
        size = sum(claim.size for claim in claims)
        full = len(claims) == want.count or size >= want.most_bytes
        if claims:
            self._sizes[want.lane_id] = size // len(claims)
        if self.places:
            for lane_id, its in groupby(claims, lambda claim: claim.lane_id):
                self.places.take((claim.job_id for claim in its), lane_id)
        if claims and want.at is not None:
            claims[0].probe = True  # and it says nothing of the jobs around it
            return
        for lane_id in (want.lane_id, *want.lower):
            if claims and full and lane_id == claims[-1].lane_id:
                self._cursors[lane_id] = claims[-1].rank
                return
            if want.after and lane_id == want.lane_id:
                self._cursors.pop(lane_id, None)  # there may be more before it
            else:
                self.lanes[lane_id].ready = False

    def enter(self, where: OpenLane, claim: Claim) -> Channel:
        """Count a claimed job, and choose its server."""
        self._count(where, claim.size, +1)
        calls = calls_in(claim.history)
        before = next((c.server for c in reversed(calls) if c.reply.has_output), None)
        route = self.routes[where.lane.endpoint]
        channel = route.assign(where.lane.model, before, claim.start)
        claim.probe |= len(route.servers) > 1 and bool(channel.suspicion)  # the others do the rest
        return channel

    def leave(self, job: ClaimedJob, then: object = None) -> None:
        """Free a job's slot, so that the commit which lets it go can claim the next."""
        if not job.left:
            job.left = True
            job.channel.claimed -= 1
            self._count(job.where, job.size, -1)
            if isinstance(then, Ending) and not job.lost:
                channel, lane, began = job.channel, job.where.lane, job.claimed_at
                channel.witnesses.forget(job.id)
                usable = self.holds.observe(lane, then, job.calls, began, probe=job.probe)
                if usable:
                    channel.rest.end()
                elif usable is not None:
                    channel.rest.failed(began, time.monotonic())

    def reopen(self, lane_id: int) -> None:
        """A job that this worker released is ready again."""
        self._cursors.pop(lane_id, None)
        if where := self.lanes.get(lane_id):
            where.ready = True
            self._wake()

    def ended(self, job_id: int) -> None:
        if self.places:
            self.places.use(job_id)

    def free_held_places(self, running: Container[int]) -> None:
        """A job that cannot end in this run leaves its place under --limit to one that can."""
        if places := self.places:
            held = {where.id for where in self.lanes.values() if self.holds.given_up(where)}
            for job_id, lane_id in list(places.taken.items()):
                if lane_id in held and job_id not in running:
                    places.give_back(job_id)

    async def close(self) -> None:
        for route in (*self.routes.values(), *self._retired):
            await route.close()

    def _awaited(self) -> Iterator[OpenLane]:
        waits = not self._options.no_wait
        return (w for w in self.lanes.values() if waits or w.in_hand or w.lane.via == "live")

    def _share(self, route: Route, lanes: Sequence[OpenLane], room: int) -> Iterator[Want]:
        """Share one model's free slots among its lanes. A lower priority gets what is left."""
        given: Counter[TrialKey] = Counter()
        suspicion = route.suspicion(lanes[0].lane.model)
        levels = self._ready_by_priority(lanes)
        while room > 0 and (ready := next(levels, None)):
            ready.sort(key=self._last_served)
            for lane_id, share in share_out(room, [w.id for w in ready], self._in_lane).items():
                where = self.lanes[lane_id]
                trial, key = self.holds.trial_of(where.lane), trial_key(where.lane)
                if streak := suspicion or (trial.streak.suspected_at and trial.streak):
                    wants = self._probes(where, streak, share, given[key])
                else:
                    count = int(min(share, trial.room - self._in_trial[key] - given[key]))
                    wants = [Want(lane_id, count, self._cursors.get(lane_id, 0))] * (count > 0)
                    if wants and len(ready) == 1 and count == room:
                        wants[0].lower = _next_of_its_batch(where, islice(levels, count))
                taken = sum(want.count for want in wants)
                self._served_at[lane_id] = time.monotonic()
                given[key] += taken
                room -= taken
                yield from wants

    def _ready_by_priority(self, lanes: Sequence[OpenLane]) -> Iterator[list[OpenLane]]:
        ready = (where for where in lanes if where.ready and not self.holds.on_lane(where))
        return (list(equals) for _, equals in groupby(ready, lambda where: where.lane.priority))

    def _probes(self, where: OpenLane, streak: Streak, share: int, given: int) -> list[Want]:
        since, key = streak.suspected_at or 0.0, trial_key(where.lane)
        out = given + sum(
            job.claimed_at >= since and trial_key(job.where.lane) == key
            for job in self._running
            if job.probe and not job.left
        )
        begun = PROBES - streak.probes_left + out
        return [Want(where.id, 1, at=at) for at in _PROBE_AT[begun : begun + share]]

    def _last_served(self, where: OpenLane) -> float:
        return self._served_at.get(where.id, 0.0)

    def _count(self, where: OpenLane, size: int, change: int) -> None:
        self._jobs += change
        self._bytes += change * size
        self._in_lane[where.id] += change
        self._in_trial[trial_key(where.lane)] += change

    def route_to(self, name: str) -> Route:
        if name not in self.routes:
            addresses = self._config.addresses(name)
            self.routes[name] = Route(name, addresses, self._options, self._sockets, self._wake)
        return self.routes[name]


def _next_of_its_batch(first: OpenLane, levels: Iterable[list[OpenLane]]) -> list[int]:
    """Lanes that one claim may run on into, so that many priorities need no commit each."""
    alone = takewhile(lambda level: [w.batch_id for w in level] == [first.batch_id], levels)
    return [where.id for (where,) in alone]
