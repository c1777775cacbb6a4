"""Several workers, each in a process of its own, that stop and report as one.

They share the queue as any workers do. The first process only relays: orders to stop go down to
them, and their progress and log records come up.
"""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from typing import Any

from sqlalchemy.engine import URL

from batchrunner import log
from batchrunner.config import Config
from batchrunner.core.errors import BatchrunnerError
from batchrunner.core.options import Options
from batchrunner.store.database import Database
from batchrunner.worker import host
from batchrunner.worker.claimed import Stop
from batchrunner.worker.pool import LOCK_WAIT, Pool
from batchrunner.worker.tally import Progress, Tally

_BEAT = 0.05
_MOST_REPLACED = 10
_ECHO = 30.0  # seconds within which one process's event, from another, is the same news
_SAME_NEWS = "event", "kind", "batch", "endpoint", "model", "server", "job_id", "upload"
_MAIN = "from batchrunner.worker.crew import serve; serve()"


@dataclass
class _Child:
    share: int
    process: "subprocess.Popen[bytes]"
    line: Connection
    progress: Progress = field(default_factory=Progress)
    is_done: bool = False  # it has given its last word


class Crew:
    def __init__(self, database: Database, config: Config, options: Options, tally: Tally) -> None:
        self.stop = Stop(self._pass_on_stop)
        self._url = database.url
        self._config = replace(config, environ=dict(config.environ))
        self._options = options
        self._tally = tally
        self._children: list[_Child] = []
        self._failure: Exception | None = None
        self._told: dict[object, tuple[int, float]] = {}

    def progress(self) -> Progress:
        whole = Progress.of([child.progress for child in self._children])
        for name in list(whole.ceilings):  # or else the sum is only some of the run's ceiling
            if not all(name in child.progress.ceilings for child in self._children):
                del whole.ceilings[name]
        if self.stop.why or any(not c.progress.stopped_by for c in self._at_work()):
            whole.stopped_by = self.stop.why
        return whole

    async def run(self) -> None:
        unstarted = list(range(self._options.processes))
        try:
            while True:
                # The others would find the first, so it alone asks whether the jobs are covered.
                while unstarted and not self.stop.why and self._may_start_another():
                    self._start(unstarted.pop(0))
                await asyncio.sleep(_BEAT)
                unstarted += [c.share for c in self._at_work() if self._has_died(c)]
                if not self._at_work() and not (unstarted and self._may_start_another()):
                    break
        finally:
            for child in self._children:
                child.line.close()  # which stops it
                child.process.wait()
        if self._failure:
            raise self._failure
        if self._children and not any(child.is_done for child in self._children):
            raise BatchrunnerError("Stopped, as its workers died; see the log above.")

    def _at_work(self) -> list[_Child]:
        return [child for child in self._children if not child.line.closed]

    def _may_start_another(self) -> bool:
        asking = self._options.exclusive and self._children
        return not self.stop.why and (not asking or self._children[0].progress.has_joined)

    def _start(self, share: int) -> None:
        options = replace(self._options, share=share)
        if self._children:
            options = replace(options, exclusive=False)
        if options.max_time is not None:
            spent = time.monotonic() - self._tally.began
            options = replace(options, max_time=max(0.0, options.max_time - spent))
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen([sys.executable, "-P", "-c", _MAIN], stdin=theirs.fileno())
        self._children.append(_Child(share, process, ours))
        level, follow = log.LOGGER.getEffectiveLevel(), self._tally.ended_ids is not None
        with suppress(OSError):  # its death is seen soon
            ours.send((sys.path, self._url, self._config, options, level, follow))

    def _has_died(self, child: _Child) -> bool:
        """Take in what it has said. True if another is to take its place."""
        try:
            while child.line.poll():
                self._hear(child, child.line.recv())
            return False
        except (EOFError, OSError):
            child.line.close()
        if child.is_done:
            return False
        status = child.process.wait()
        log.event(logging.WARNING, "a worker died", pid=child.process.pid, status=status)
        child.progress.in_flight, child.progress.rate, child.progress.holds = 0, 0.0, []
        # How much of its share of a limit it had used is not known.
        if len(self._children) < self._options.processes + _MOST_REPLACED:
            return not self._options.limit
        self._fail(BatchrunnerError("Stopped, as workers keep dying; see the log above."))
        return False

    def _hear(self, child: _Child, message: Any) -> None:
        if isinstance(message, logging.LogRecord):
            fields, now = getattr(message, "event", {"event": message.msg}), time.monotonic()
            news = tuple(map(fields.get, _SAME_NEWS))
            self._told = {key: by for key, by in self._told.items() if now - by[1] < _ECHO}
            if (
                "job_id" in fields
                or self._told.setdefault(news, (child.share, now))[0] == child.share
            ):
                logging.getLogger(message.name).handle(message)
        elif isinstance(message, Exception):
            child.is_done = True
            self._fail(message)
        else:
            child.progress, ended_ids, child.is_done = message
            if self._tally.ended_ids is not None:
                self._tally.ended_ids += ended_ids

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self.stop.ask("blocked", self._options.grace)

    def _pass_on_stop(self, _first: bool) -> None:
        for child in self._at_work():
            with suppress(OSError):
                child.line.send((self.stop.why, self.stop.grace_ends - time.monotonic()))


class _Uplink(QueueHandler):
    """A worker's end of the line. Its threads all log."""

    def __init__(self) -> None:
        logging.Handler.__init__(self)
        self.line = Connection(os.dup(0))
        self._turn = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # for the user's functions

    def enqueue(self, message: object) -> None:
        with self._turn, suppress(OSError):
            self.line.send(message)


def serve() -> None:
    """Be one worker of a crew, whose line is on standard input."""
    uplink, signals = _Uplink(), list[int]()
    # Ctrl-C reaches the whole group, and counts as a first stop. Only the line gives a second.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    sys.path[:], url, config, options, level, follow = uplink.line.recv()
    logging.basicConfig(handlers=[uplink], format="%(message)s")
    logging.captureWarnings(True)
    log.LOGGER.setLevel(level)
    try:
        host.run(_work(uplink, signals, url, config, options, Tally(keep_ids=follow)))
    except BatchrunnerError as error:
        uplink.enqueue(error)


async def _work(
    uplink: _Uplink, signals: list[int], url: URL, config: Config, options: Options, tally: Tally
) -> None:
    with closing(Database(url, lock_wait=LOCK_WAIT, check_idle=False)) as database:
        pool = Pool(database, config, options, tally)
        running = asyncio.create_task(pool.run())
        while not running.done():
            try:
                while uplink.line.poll():
                    pool.stop.ask(*uplink.line.recv())
            except (EOFError, OSError):  # the first process is gone
                signals.append(signal.SIGHUP)
            if signals and not pool.stop.is_leaving:
                pool.stop.ask("signal", options.grace)
            await asyncio.wait([running], timeout=2 * _BEAT)
            uplink.enqueue((pool.progress(), tally.ended_ids, running.done()))
            if tally.ended_ids:
                del tally.ended_ids[:]
        await running
