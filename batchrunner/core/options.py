"""How one run is to behave."""

import math
from dataclasses import dataclass, fields

from batchrunner.core.errors import UsageError

PATIENCE = 60.0
PATIENCE_WHEN_BUSY = 600.0
MIN_LEASE = 0.5
MAX_LEASE = 86_400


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

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 1 if field.name in ("concurrency", "limit") else 0
            if type(value) in (int, float) and not least <= value < math.inf:
                flag = field.name.replace("_", "-")
                raise UsageError(f"--{flag} must be a number, {least} or more.")
        if self.no_wait and self.watch:
            raise UsageError("--no-wait leaves and --watch stays: give only one.")
        if not MIN_LEASE <= self.lease <= MAX_LEASE:
            raise UsageError(f"--lease must be from {MIN_LEASE} to {MAX_LEASE} seconds.")

    def patience_for(self, *, busy: bool = False) -> float:
        if self.watch:
            return math.inf
        usual = PATIENCE_WHEN_BUSY if busy else PATIENCE
        return usual if self.patience is None else self.patience
