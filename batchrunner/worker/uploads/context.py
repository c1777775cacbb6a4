"""What all of a worker's uploads share: the worker's parts, and the news of its last look."""

import time
from collections import Counter
from dataclasses import dataclass, field

from batchrunner.core.hold import Hold
from batchrunner.core.options import Options
from batchrunner.core.upload import Upload
from batchrunner.servers.server import Server
from batchrunner.store.worker_store import WorkerStore
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.database_thread import DatabaseThread, Lease
from batchrunner.worker.scheduler import Scheduler
from batchrunner.worker.stop import Stop
from batchrunner.worker.tally import Tally
from batchrunner.worker.uploads.provider import Provider

RETEST_AFTER = 60.0  # for what has held a lane, under --watch


@dataclass
class Context:
    options: Options
    stop: Stop
    store: WorkerStore
    database: DatabaseThread
    lease: Lease
    scheduler: Scheduler
    budgeter: Budgeter
    tally: Tally
    open: dict[int, Upload] = field(default_factory=dict)  # of all workers and batches
    looked_at: float = 0.0
    changed_at: dict[int, float] = field(default_factory=dict)  # by lane
    rejected: Counter[int] = field(default_factory=Counter)  # files in a row, by lane
    no_room: Counter[int] = field(default_factory=Counter)  # for one line, in a row, by lane
    _providers: dict[Server, Provider] = field(default_factory=dict)
    _held_at: dict[int, float] = field(default_factory=dict)

    def provider(self, endpoint: str) -> Provider:
        """Raises UsageError. An upload is found again only where it was made: the first server."""
        server = self.scheduler.route_to(endpoint).servers[0]
        if server not in self._providers:
            # A run that waits for hours bears a longer outage than one that is about to leave.
            patience = self.options.patience_for(busy=not self.options.no_wait)
            self._providers[server] = Provider(server.address, server.client, patience)
        return self._providers[server]

    def hold(self, lane_id: int, hold: Hold) -> None:
        self.scheduler.holds.imposed[lane_id] = hold
        if self.options.watch and hold.kind != "paused":
            self._held_at[lane_id] = time.monotonic()

    def lift_old_holds(self) -> None:
        for lane_id, held_at in list(self._held_at.items()):
            if time.monotonic() > held_at + RETEST_AFTER:
                del self._held_at[lane_id]
                self.scheduler.holds.imposed.pop(lane_id, None)

    def changed(self, lane_id: int) -> None:
        self.changed_at[lane_id] = time.monotonic()

    def is_stale(self, lane_id: int) -> bool:
        """Whether the last look is older than something done to the lane."""
        return self.changed_at.get(lane_id, -1.0) >= self.looked_at
