"""The worker's database thread. It retries a failed write, so that nobody need retry a call.

It also renews the lease by itself whenever the event loop has given it nothing to commit, so a
blocked loop loses no jobs.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy.engine import Connection

from batchrunner import log
from batchrunner.core.errors import DatabaseError
from batchrunner.store.database import Unavailable
from batchrunner.store.worker_store import Group, Receipt, WorkerStore

P = ParamSpec("P")
T = TypeVar("T")


class Lease:
    """What a worker can tell of its own lease without asking the database.

    It goes by wall time, which unlike the steady clock runs on while a laptop sleeps.
    """

    def __init__(self, length: float) -> None:
        self.length = length
        self.term = 0  # counts the lapses, in each of which any job may have been taken over
        self._renewed_at = time.time()
        self._stalled_at = 0.0

    @property
    def age(self) -> float:
        return abs(time.time() - self._renewed_at)  # a clock set back proves nothing either

    @property
    def others_could_renew(self) -> bool:
        """False for a lease's length after a stall, which may have hit the other workers too."""
        return self.age < self.length < abs(time.time() - self._stalled_at)

    def unbroken_since(self, term: int) -> bool:
        return self.age < self.length and term == self.term

    def stalled(self) -> None:
        self._stalled_at = time.time()

    def renewed(self, asked_at: float) -> None:
        if (age := self.age) > self.length * 2 / 3:
            self.stalled()
            self.term += age >= self.length
        self._renewed_at = asked_at  # last, since the loop's thread reads these without a lock


class DatabaseThread:
    """Runs one task at a time. After it has given up on the database, every task fails."""

    def __init__(self, store: WorkerStore, lease: Lease, patience: float) -> None:
        self._store = store
        self._lease = lease
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._awaited: dict[asyncio.Future[Any], float] = {}  # the oldest first
        self._trouble: Unavailable | None = None
        self._failure: Exception | None = None
        threading.Thread(target=self._serve, name="batchrunner-database", daemon=True).start()

    async def commit(self, group: Group) -> Receipt:
        return await self.do(partial(self._commit, group))

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.do(partial(_on, self._store.read, query, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """One transaction. It is run again after a broken connection, so it must bear that."""
        return await self.do(partial(_on, self._store.write, change, *args, **kwargs))

    async def do(self, work: Callable[[], T]) -> T:
        if self._failure:
            raise self._failure
        future: asyncio.Future[T] = self._loop.create_future()

        def task() -> None:
            try:
                self._settle(future, future.set_result, self._insist(work))
            except Exception as error:
                self._settle(future, future.set_exception, error)

        self._tasks.put(task)
        self._awaited[future] = time.monotonic()
        try:
            return await future
        finally:
            del self._awaited[future]

    def give_up_after(self, seconds: float) -> None:
        """Fail all tasks once one has taken this long, even if the thread hangs in a statement."""
        waiting = [future for future in self._awaited if not future.done()]
        if waiting and time.monotonic() - self._awaited[waiting[0]] > seconds:
            cause = self._trouble or "The database does not answer."
            self._failure = DatabaseError(f"{cause} Stopped without it.")
            for future in waiting:
                future.set_exception(self._failure)

    def close(self) -> None:
        self._patience = 0
        self._tasks.put(None)

    def _serve(self) -> None:
        interval = self._lease.length / 3
        while True:
            renewing = self._store.worker_id and not self._failure
            if renewing and self._lease.age >= interval:
                try:
                    self._insist(partial(self._commit, Group()))
                except Exception as error:
                    self._failure = error  # the next task reports it
            with suppress(queue.Empty):
                task = self._tasks.get(timeout=max(interval - self._lease.age, 0.05))
                if task is None:
                    return
                task()

    def _commit(self, group: Group) -> Receipt:
        asked_at = time.time()
        receipt = self._store.commit(group)
        self._lease.renewed(asked_at)
        return receipt

    def _insist(self, work: Callable[[], T]) -> T:
        failing_since, delay, warned = 0.0, 0.02, False
        while not self._failure:
            try:
                result = work()
            except Unavailable as error:
                self._trouble = error
                self._lease.stalled()
                # From the first failure: the time before it may be this process's own freeze.
                failing_since = failing_since or time.monotonic()
                waited = time.monotonic() - failing_since
                if waited >= self._patience:
                    self._failure = DatabaseError(f"{error} Gave up after {waited:.0f} s.")
                    break
                if waited > 1 and not warned:
                    log.event(logging.WARNING, "waiting for the database", error=str(error))
                    warned = True
                time.sleep(delay)
                delay = min(2 * delay, 1.0)
            else:
                if warned:
                    log.event(logging.INFO, "the database is back")
                self._trouble = None
                return result
        raise self._failure

    def _settle(
        self, future: "asyncio.Future[Any]", setter: Callable[[Any], None], value: Any
    ) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: None if future.done() else setter(value))


def _on(
    connect: Callable[[], AbstractContextManager[Connection]],
    work: Callable[..., T],
    /,
    *args: Any,
    **kwargs: Any,
) -> T:
    with connect() as connection:
        return work(connection, *args, **kwargs)
