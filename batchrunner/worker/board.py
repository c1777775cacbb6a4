"""The lanes that have work, the gates that they lead to, and what to claim from them next."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from batchrunner import log
from batchrunner.config import Config
from batchrunner.core.endpoint import Listing, traits_of
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Lane
from batchrunner.core.shares import share_out
from batchrunner.protocols import protocol_named
from batchrunner.store.claims import Claim, Want
from batchrunner.store.lanes import OpenLane
from batchrunner.worker import host
from batchrunner.worker.gate import Gate
from batchrunner.worker.options import Options
from batchrunner.worker.prices import Prices
from batchrunner.worker.toolbox import Toolbox


class Board:
    def __init__(self, config: Config, options: Options, wake: Callable[[], None]) -> None:
        self.toolbox = Toolbox(config)
        self.prices = Prices(config)
        self.gates: dict[str, Gate] = {}
        self.lanes: dict[int, OpenLane] = {}
        self.running: Counter[int] = Counter()  # this worker's jobs, by lane
        self.holds: list[str] = []
        self._config = config
        self._options = options
        self._wake = wake
        self._sockets = host.sockets_allowed()
        self._unusable: dict[int, str | None] = {}
        self._cursors: dict[int, int] = {}
        self._served_at: dict[int, float] = {}
        self._admitted: set[int] = set()  # under --limit: the jobs started and not yet ended
        self._places = options.limit

    def update(self, lanes: Sequence[OpenLane], *, first: bool) -> None:
        """Take in a fresh list. At the start a lane that can never run is the user's error."""
        self.lanes = {where.id: where for where in lanes}
        self._cursors.clear()
        for where in lanes:
            if where.id not in self._unusable:
                self._unusable[where.id] = self._admit(where.lane, first=first)

    def hold_on(self, where: OpenLane) -> str | None:
        """Why this run will send no more of a lane's jobs."""
        return self._unusable[where.id] or self.gates[where.lane.endpoint].holds.on(where.lane)

    def news(self) -> dict[int, str | None]:
        """The lanes whose hold differs from the stored one. Each new hold is logged once."""
        changed = {}
        messages: dict[str, None] = {}
        for where in self.lanes.values():
            message = self.hold_on(where) or self.gates[where.lane.endpoint].down
            if message:
                messages[message] = None
            if message != where.hold:
                changed[where.id] = where.hold = message
        for message in messages:
            if message not in self.holds:
                log.event(logging.WARNING, message)
        self.holds = list(messages)
        return changed

    @property
    def limit_reached(self) -> bool:
        return self._places == 0 and not self._admitted

    def has_work(self) -> bool:
        return any(not self.hold_on(where) for where in self.lanes.values())

    def wants(self, leaving: Counter[str]) -> list[Want]:
        """What to claim, given how many of each endpoint's jobs the same commit lets go."""
        wants = []
        places = self._places
        free_sockets = self._sockets - self.running.total() + leaving.total()
        for name, gate in self.gates.items():
            room = min(gate.room(leaving[name]), places or free_sockets, free_sockets)
            if room <= 0 or self.limit_reached or not (ready := self._ready(name)):
                continue
            if places == 0 and self._places:
                break  # the last places went to another endpoint in this very round
            only = list(self._admitted) if places == 0 else None
            for lane_id, count in share_out(room, ready, self.running).items():
                wants.append(Want(lane_id, count, self._cursors.get(lane_id, 0), only))
                self._served_at[lane_id] = time.monotonic()
            free_sockets -= room
            places = places and places - room
        return wants

    def claimed(self, want: Want, claims: Sequence[Claim]) -> None:
        if claims:
            self._cursors[want.lane_id] = claims[-1].rank
        if len(claims) < want.count and not (want.after and self._cursors.pop(want.lane_id, 0)):
            self.lanes[want.lane_id].ready = False
        if self._places is not None:
            new = {claim.job_id for claim in claims} - self._admitted
            self._admitted |= new
            self._places -= len(new)

    def reopen(self, lane_id: int) -> None:
        """A job that this worker released is ready again."""
        self._cursors.pop(lane_id, None)
        if where := self.lanes.get(lane_id):
            where.ready = True
            self._wake()

    def forget(self, job_id: int) -> None:
        self._admitted.discard(job_id)

    @property
    def admitted(self) -> frozenset[int]:
        return frozenset(self._admitted)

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
                gate = Gate(lane.endpoint, address, self._options, self._sockets, self._wake)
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
