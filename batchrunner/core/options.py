"""How one run is to behave."""

import math
import secrets
from dataclasses import dataclass, field, fields

from batchrunner.core.errors import UsageError

PATIENCE = 60.0
PATIENCE_WHEN_BUSY = 600.0
MIN_LEASE = 0.5
MAX_LEASE = 86_400
MAX_PROCESSES = 64


@dataclass(frozen=True)
class Options:
    batches: tuple[str, ...] = ()
    concurrency: int | None = None
    watch: bool = False
    limit: int | None = None
    max_time: float | None = None
    max_cost: float | None = None
    max_total_tokens: int | None = None
    exclusive: bool = False
    lease: float = 30.0
    grace: float = 30.0
    patience: float | None = None
    keep_going: bool = False
    no_wait: bool = False
    live_after: float | None = None
    processes: int = 1
    share: int = 0  # which of those this worker is
    run_id: int = field(default_factory=lambda: secrets.randbits(62))  # the same for all of them

    def __post_init__(self) -> None:
        for name in (one.name for one in fields(self)):
            value, flag = getattr(self, name), f"--{name.replace('_', '-')}"
            least = 1 if name in ("concurrency", "limit", "processes") else 0
            lifts_a_budget = value == math.inf and name in ("max_cost", "max_total_tokens")
            if type(value) in (int, float) and not (least <= value < math.inf or lifts_a_budget):
                raise UsageError(f"{flag} must be a number, {least} or more.")
        if self.processes > MAX_PROCESSES:
            raise UsageError(f"--processes must be {MAX_PROCESSES} at most.")
        # Each must have something to do.
        most = min(self.processes, self.concurrency or MAX_PROCESSES, self.limit or MAX_PROCESSES)
        object.__setattr__(self, "processes", most)
        if self.no_wait and self.watch:
            raise UsageError("--no-wait leaves and --watch stays: give only one.")
        if not MIN_LEASE <= self.lease <= MAX_LEASE:
            raise UsageError(f"--lease must be from {MIN_LEASE} to {MAX_LEASE} seconds.")

    def share_of(self, whole: int | None) -> int | None:
        """This worker's part of a number that binds all the run's processes together."""
        return whole and (whole + self.share) // self.processes

    def patience_for(self, *, busy: bool = False) -> float:
        if self.watch:
            return math.inf
        usual = PATIENCE_WHEN_BUSY if busy else PATIENCE
        return usual if self.patience is None else self.patience
