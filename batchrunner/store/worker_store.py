"""One worker's dealings with the database, from registering to leaving."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.errors import UsageError
from batchrunner.core.process import Activity, Process
from batchrunner.money.budget import Budget, Entry
from batchrunner.store import budgets, claims, lanes, ledger, migrate, sql, workers, writes
from batchrunner.store.claims import Claim, Want
from batchrunner.store.database import Database
from batchrunner.store.lanes import OpenLane
from batchrunner.store.schema import queue
from batchrunner.store.workers import Peer
from batchrunner.store.writes import Write, WriteResult

# The queue swings between empty and millions of rows faster than its statistics follow, and
# every statement here is meant to use an index.
_INDEXES_ONLY = (
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_hashjoin",
    "enable_mergejoin",
    "jit",
)
# A worker that freezes inside a transaction must not keep its locks past its lease, nor one that
# waits for a lock do so in silence.
_TIMEOUTS = ("idle_in_transaction_session_timeout", "tcp_user_timeout", "lock_timeout")


class Group(Struct):
    """All that one commit does."""

    writes: Sequence[Write] = ()
    wants: Sequence[Want] = ()
    budgets: Sequence[Budget] = ()  # the run's own
    foresee: Callable[[Claim], Entry | None] = lambda _: None  # to enter a claimed job's first send


class Receipt(Struct):
    results: list[WriteResult] = []  # one for each write
    claims: list[list[Claim]] = []  # one list for each want


class Snapshot(Struct):
    lanes: list[OpenLane]
    peers: list[Peer]
    taken: set[int]  # this worker's jobs that are now another's
    ended: set[int]  # this worker's jobs that were cancelled, deleted or ended by another
    waiting: dict[int, float]  # the unclaimed jobs in the lanes that were to be counted


class WorkerStore:
    def __init__(
        self, database: Database, batches: Sequence[str], lease: float, run_id: int
    ) -> None:
        self._database = database
        self._batches = batches
        self._lease = lease
        self._settings = dict.fromkeys(_TIMEOUTS, round(lease * 1000))
        self._settings |= dict.fromkeys(_INDEXES_ONLY, 0)
        self._commits = 0
        self._in_doubt: Receipt | None = None
        self.worker_id = 0
        self.run_id = run_id
        self.activity = Activity()

    def register(
        self, me: Process, is_gone: Callable[[Process], bool], *, exclusive: bool
    ) -> Peer | None:
        """Join the workers; or, if `exclusive`, return a live one that covers the same jobs."""
        self._database.use_write_ahead_log()  # a file restored from a backup may have lost it
        with self.write() as connection:
            sql.lock(connection, sql.REGISTERING)
            for peer in workers.peers(connection):
                if not peer.live or peer.id == self.worker_id:  # itself, from a commit in doubt
                    continue
                if is_gone(peer.process):
                    workers.declare_dead(connection, [peer.id])
                elif not self._database.postgres and not me.shares_host_with(peer.process):
                    raise UsageError(
                        f"A worker on {peer.process.host} is using {self._database}. A SQLite "
                        "file serves one host: use Postgres for more."
                    )
                elif exclusive and _covers(peer.batches, self._batches):
                    return peer
            self.worker_id = workers.register(connection, me, self._batches, self._lease)
        return None

    def commit(self, group: Group) -> Receipt:
        """Renew the lease, store, reserve and claim. After an error, call it again unchanged."""
        number = self._commits + 1
        with self.write() as connection:
            # The connection may have broken after the last try's commit had gone through.
            if self._in_doubt and workers.last_commit(connection, self.worker_id) != number:
                self._in_doubt = None
            workers.heartbeat(connection, self.worker_id, number, self.activity)
            self._in_doubt = self._in_doubt or self._apply(connection, group)
        receipt, self._in_doubt, self._commits = self._in_doubt, None, number
        return receipt

    def look(self, job_ids: Collection[int], counted: Collection[int] = ()) -> Snapshot:
        """What there is to do, and which of the worker's `job_ids` it no longer holds."""
        with self._database.read() as connection:
            migrate.refuse_newer(connection)
            owners: dict[int, int | None] = {}
            if job_ids:
                query = _owners(self._database.postgres)
                found = connection.execute(query, {"ids": sql.as_json(list(job_ids))})
                owners = dict(msgspec.json.decode(found.scalar_one()))
            return Snapshot(
                lanes.open_lanes(connection, self._batches),
                [peer for peer in workers.peers(connection) if peer.id != self.worker_id],
                taken={job_id for job_id, owner in owners.items() if owner != self.worker_id},
                ended=set(job_ids) - owners.keys(),
                waiting=lanes.waiting(connection, counted),
            )

    def take_over(self, lapsed: Collection[int], gone: Collection[int]) -> int:
        with self.write() as connection:
            workers.declare_dead(connection, gone)
            return workers.take_over(connection, [*lapsed, *gone])

    def leave(self) -> None:
        with self.write() as connection:
            workers.leave(connection, self.worker_id)
            ledger.leave(connection, self.worker_id)

    def page(self) -> ledger.Page:
        return ledger.Page(self.worker_id, self.run_id)

    def _apply(self, connection: Connection, group: Group) -> Receipt:
        receipt, page = Receipt(), self.page()
        if group.writes:
            receipt.results = results = writes.store(connection, page, self.worker_id, group.writes)
            opening = {
                at: write.opens
                for at, write in enumerate(group.writes)
                if write.opens and results[at] == "stored"
            }
            if opening:
                page.post(connection)  # what this group gives back is room for it
                found = budgets.reserve(connection, group.budgets, self.run_id, [*opening.values()])
                for (at, entry), short in zip(opening.items(), found, strict=True):
                    if short:
                        results[at] = short
                    else:
                        page.open(entry)
        receipt.claims = [claims.claim(connection, self.worker_id, want) for want in group.wants]
        for claim in chain(*receipt.claims):
            if foreseen := group.foresee(claim):
                claim.entry = foreseen
                page.open(foreseen)
        page.post(connection)
        return receipt

    def read(self) -> AbstractContextManager[Connection]:
        return self._database.read()

    def write(self) -> AbstractContextManager[Connection]:
        return self._database.write(self._settings)


def _covers(theirs: Sequence[str], mine: Sequence[str]) -> bool:
    return not theirs or (bool(mine) and set(mine) <= set(theirs))


@cache
def _owners(postgres: bool) -> sql.Query:
    pairs = sql.Gather(queue.c.job_id, queue.c.worker_id)
    return sa.select(pairs).where(sql.among(postgres, queue.c.job_id))
