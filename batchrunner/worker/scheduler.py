"""The lanes that have work, the gates that they lead to, and what to claim from them next."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence

from batchrunner import log
from batchrunner.config import Config
from batchrunner.core.endpoint import Listing, traits_of
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Lane
from batchrunner.pacing.shares import Places, share_out
from batchrunner.protocols import protocol_named
from batchrunner.store.claims import Claim, Want
from batchrunner.store.lanes import OpenLane
from batchrunner.worker import host
from batchrunner.worker.options import Options
from batchrunner.worker.prices import Prices
from batchrunner.worker.server import Server
from batchrunner.worker.toolbox import Toolbox


class Scheduler:
    def __init__(self, config: Config, options: Options, wake: Callable[[], None]) -> None:
        self.toolbox = Toolbox(config)
        self.prices = Prices(config)
        self.gates: dict[str, Server] = {}
        self.lanes: dict[int, OpenLane] = {}
        self.running: Counter[int] = Counter()  # this worker's jobs, by lane
        self.holds: list[str] = []
        self.places = Places(options.limit) if options.limit else None
        self._config = config
        self._options = options
        self._wake = wake
        self._sockets = host.sockets_allowed()
        self._unusable: dict[int, str | None] = {}
        self._cursors: dict[int, int] = {}
        self._served_at: dict[int, float] = {}
        self._reported: dict[int, str | None] = {}

    def update(self, lanes: Sequence[OpenLane], *, first: bool) -> None:
        """Take in a fresh list. At the start a lane that can never run is the user's error."""
        self.lanes = {where.id: where for where in lanes}
        self._cursors.clear()
        for where in lanes:
            if where.id not in self._unusable:
                self._unusable[where.id] = self._admit(where.lane, first=first)

    def hold_on(self, where: OpenLane) -> str | None:
        """Why this run will send no more of a lane's jobs."""
        return self._unusable[where.id] or self.gates[where.lane.endpoint].hold_on(where.lane)

    def news(self) -> dict[int, str | None]:
        """The lanes whose hold has changed. Each new hold is logged once."""
        changed = {}
        messages: dict[str, None] = {}
        for where in self.lanes.values():
            message = self.hold_on(where) or self.gates[where.lane.endpoint].down
            if message:
                messages[message] = None
            # Against the stored one only at first: another worker may see things differently.
            if message != self._reported.setdefault(where.id, where.hold):
                changed[where.id] = self._reported[where.id] = message
        for message in messages:
            if message not in self.holds:
                log.event(logging.WARNING, message)
        self.holds = list(messages)
        return changed

    @property
    def limit_reached(self) -> bool:
        return self.places is not None and self.places.used_up

    def has_work(self) -> bool:
        return any(not self.hold_on(where) for where in self.lanes.values())

    def wants(self, leaving: Counter[str]) -> list[Want]:
        """What to claim, given how many of each endpoint's jobs the same commit lets go."""
        wants = []
        room_left = self._sockets - self.running.total() + leaving.total()
        only = None
        if places := self.places:
            only = None if places.free else list(places.taken)
            room_left = min(room_left, places.free or len(places.taken))
        for name, gate in self.gates.items():
            room = min(gate.room(leaving[name]), room_left)
            if room <= 0 or not (ready := self._ready(name)):
                continue
            for lane_id, count in share_out(room, ready, self.running).items():
                wants.append(Want(lane_id, count, self._cursors.get(lane_id, 0), only))
                self._served_at[lane_id] = time.monotonic()
            room_left -= room
        return wants

    def claimed(self, want: Want, claims: Sequence[Claim]) -> None:
        if len(claims) == want.count:
            self._cursors[want.lane_id] = claims[-1].rank
        elif want.after:
            self._cursors.pop(want.lane_id, None)  # there may be more before it
        else:
            self.lanes[want.lane_id].ready = False
        if self.places:
            self.places.take((claim.job_id for claim in claims), want.lane_id)

    def reopen(self, lane_id: int) -> None:
        """A job that this worker released is ready again."""
        self._cursors.pop(lane_id, None)
        if where := self.lanes.get(lane_id):
            where.ready = True
            self._wake()

    def ended(self, job_id: int) -> None:
        if self.places:
            self.places.use(job_id)

    def free_held_places(self, flying: Container[int]) -> None:
        """A job that cannot end in this run leaves its place under --limit to one that can."""
        if places := self.places:
            held = {where.id for where in self.lanes.values() if self.hold_on(where)}
            for job_id, lane_id in list(places.taken.items()):
                if lane_id in held and job_id not in flying:
                    places.give_back(job_id)

    def _ready(self, endpoint: str) -> dict[int, int]:
        """The priority of each of an endpoint's ready lanes, the longest unserved first."""
        ready = [
            where
            for where in self.lanes.values()
            if where.ready and where.lane.endpoint == endpoint and not self.hold_on(where)
        ]
        ready.sort(key=lambda where: self._served_at.get(where.id, 0.0))
        return {where.id: where.lane.priority for where in ready}

    def _admit(self, lane: Lane, *, first: bool) -> str | None:
        try:
            if lane.endpoint not in self.gates:
                address = self._config.address(lane.endpoint)
                gate = Server(lane.endpoint, address, self._options, self._sockets, self._wake)
                self.gates[lane.endpoint] = gate
        except UsageError as error:
            return f"Endpoint {lane.endpoint!r} is blocked: {error}."
        try:
            self.toolbox.load(filter(None, lane.functions.split(",")))
            self._check_worst_case_is_known(lane)
        except UsageError as error:
            message = f"Batch {lane.batch!r} cannot run: {error}."
            if first:
                raise UsageError(message) from None
            return message
        return None

    def _check_worst_case_is_known(self, lane: Lane) -> None:
        if not (budget := self._options.budget):
            return
        endpoint = self.gates[lane.endpoint].endpoint
        traits = traits_of(endpoint, Listing(), protocol_named(endpoint.protocol).DEFAULT_LIMIT)
        if not lane.limited and not traits.default_limit:
            raise UsageError(
                "a budget needs each job's worst case, and some have no output limit; submit "
                "them again with --max-tokens N --on-conflict update"
            )
        if budget.usd is not None and not self.prices.find(endpoint, traits, lane.model, 0):
            raise UsageError(
                f'--max-cost needs a price for {lane.model!r}; add [prices."{lane.model}"] with '
                f"input and output, in USD a million tokens, to {self._config.path}"
            )
