"""One worker's side of the table of holds: those that bind it, and what it owes the stored rows."""

import math
import time
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from batchrunner.core.hold import Hold, HoldKind, Scope
from batchrunner.core.job import Lane
from batchrunner.store.holds import Row

CREEP = 5.0  # seconds by which a hold's end may move and be no news

_Key = tuple[Scope, HoldKind]


class HoldTable:
    def __init__(self) -> None:
        self.inherited: dict[Scope, Hold] = {}  # other workers' rows that bind this one too
        self._imposed: dict[Scope, tuple[Hold, float]] = {}  # and when to try again
        self._rows: dict[_Key, Row] = {}
        self._written: dict[_Key, Hold] = {}

    def impose(self, lane: Lane, hold: Hold, retest_after: float = math.inf) -> None:
        """Claim no job in its scope, which is the lane unless it has a wider one."""
        if not hold.scope.batch:
            hold = replace(hold, scope=Scope(lane.batch, lane=lane))
        self._imposed[hold.scope] = hold, min(time.time() + retest_after, hold.until or math.inf)

    def drop(self, which: Callable[[Hold], bool]) -> bool:
        """Whether there was any to drop."""
        before = self._imposed
        self._imposed = {scope: entry for scope, entry in before.items() if not which(entry[0])}
        return len(self._imposed) < len(before)

    def on(self, lane: Lane) -> Hold | None:
        """The widest that keeps the lane's jobs in the queue."""
        for scope in Scope.around(lane) if self._imposed or self.inherited else ():
            hold, retest_at = self._imposed.get(scope, (None, 0.0))
            if hold := hold if time.time() < retest_at else self.inherited.get(scope):
                return hold
        return None

    def read(self, rows: Iterable[Row]) -> list[Hold]:
        """Take in the stored rows. Return this worker's holds that a person has lifted."""
        self._rows = {_key(row.hold): row for row in rows}
        lifted = [self._written.pop(key) for key in self._written.keys() - self._rows.keys()]
        for hold in lifted:
            self._imposed.pop(hold.scope, None)
        return lifted

    def changes(
        self,
        worker_id: int,
        found: Collection[Hold],
        is_over: Callable[[Row], bool],
        is_disputed: Callable[[Hold], bool],
    ) -> tuple[list[Hold], list[Row]]:
        """The holds to write and the rows to end, given all that this worker finds just now.

        A row of its own that another worker has ended stays so while it `is_disputed`.
        """
        now, mine = time.time(), {_key(hold): hold for hold in found}
        standing = {key: row for key, row in self._rows.items() if row.hold.stands(now)}
        over = [row for key, row in standing.items() if key not in mine and is_over(row)]
        for hold in self.inherited.values():
            mine.pop(_key(hold), None)
        new = {
            key: hold
            for key, hold in mine.items()
            if not alike(hold, self._written.get(key)) or not (key in standing or is_disputed(hold))
        }
        self._written = {key: new.get(key) or self._written[key] for key in mine}
        self._rows |= {key: Row(hold, worker_id) for key, hold in new.items()}
        for row in over:
            del self._rows[_key(row.hold)]
        return list(new.values()), over


def alike(one: Hold, other: Hold | None) -> bool:
    if other and one.until and other.until:
        return one.kind == other.kind and abs(one.until - other.until) < CREEP
    return bool(other and one.message == other.message)


def _key(hold: Hold) -> _Key:
    return hold.scope, hold.kind
