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
from functools import partial
from typing import Any, TypeVar

from batchrunner import log
from batchrunner.core.errors import DatabaseError
from batchrunner.store.database import Unavailable
from batchrunner.store.shift import Group, Receipt, Shift

T = TypeVar("T")


class Clerk:
    def __init__(self, shift: Shift, lease: float, patience: float) -> None:
        self.shift = shift
        self.patience = patience
        self._lease = lease
        self._loop = asyncio.get_running_loop()
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._failure: Exception | None = None
        # Wall time, which unlike the steady clock goes on while a laptop sleeps.
        self._renewed_at = time.time()
        self._stalled_at = 0.0
        threading.Thread(target=self._serve, name="batchrunner-database", daemon=True).start()

    @property
    def lease_lapsed(self) -> bool:
        return time.time() > self._renewed_at + self._lease

    @property
    def others_could_renew(self) -> bool:
        """False for a lease's length after a stall, which may have hit the other workers too."""
        return time.time() > self._stalled_at + self._lease and not self.lease_lapsed

    def commit(self, group: Group) -> "asyncio.Future[Receipt]":
        return self.do(partial(self._commit, group))

    def do(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = self._loop.create_future()

        def errand() -> None:
            try:
                self._settle(future, future.set_result, self._insist(work))
            except Exception as error:
                self._settle(future, future.set_exception, error)

        self._errands.put(errand)
        return future

    def close(self) -> None:
        self.patience = 0
        self._errands.put(None)

    def _serve(self) -> None:
        while True:
            due = self._renewed_at + self._lease / 3 - time.time()
            idle = not self.shift.worker_id or self._failure
            if due <= 0 and not idle:
                try:
                    self._insist(partial(self._commit, Group()))
                except Exception as error:
                    self._failure = error  # the next errand reports it
            try:
                errand = self._errands.get(timeout=min(max(due, 0.05), self._lease / 3))
            except queue.Empty:
                continue
            if errand is None:
                return
            errand()

    def _commit(self, group: Group) -> Receipt:
        began = time.time()
        receipt = self.shift.commit(group)
        if time.time() > self._renewed_at + self._lease * 2 / 3:
            self._stalled_at = time.time()
        self._renewed_at = began
        return receipt

    def _insist(self, work: Callable[[], T]) -> T:
        if self._failure:
            raise self._failure
        began, delay, warned = time.monotonic(), 0.02, False
        while True:
            try:
                result = work()
            except Unavailable as error:
                waited, self._stalled_at = time.monotonic() - began, time.time()
                if waited >= self.patience:
                    self._failure = DatabaseError(f"{error} Gave up after {waited:.0f} s.")
                    raise self._failure from error
                if waited > 1 and not warned:
                    log.event(logging.WARNING, "waiting for the database", cause=str(error))
                    warned = True
                time.sleep(delay)
                delay = min(2 * delay, 1.0)
            else:
                if warned:
                    log.event(logging.INFO, "the database is back")
                return result

    def _settle(
        self, future: "asyncio.Future[Any]", setter: Callable[[Any], None], value: Any
    ) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(lambda: None if future.done() else setter(value))
