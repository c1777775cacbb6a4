"""A worker on a thread of its own, so that scripts, async code and notebooks use it alike."""

import asyncio
import atexit
import threading
import time
from array import array
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, nullcontext, suppress
from typing import Any

from batchrunner.api.arguments import as_result
from batchrunner.api.reports import Result, RunReport, Usage
from batchrunner.api.status import by_status
from batchrunner.api.uploads import count_at_providers
from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.options import Options
from batchrunner.store import reads, totals
from batchrunner.store.database import Database
from batchrunner.worker import host
from batchrunner.worker.crew import Crew
from batchrunner.worker.pool import LOCK_WAIT, Pool
from batchrunner.worker.tally import Progress, Tally

_POLL = 0.05


class Run:
    """A run in progress. Wait for it, await it, or iterate over it for results as they finish:

        for result in queue.start():
            print(result["custom_id"], result["output"])

    Whoever walks away stops it: by leaving that loop or a `with` block, by Ctrl-C, by cancelling
    the task that awaits it, or by exiting. The calls in flight are still stored.
    """

    def __init__(
        self, database: Database, config: Config, options: Options, *, follow: bool
    ) -> None:
        self._database = database
        self._options = options
        self._tally = Tally(keep_ids=follow)
        self._stops = 0
        self._remaining_at_start = 0
        self._worker: tuple[asyncio.AbstractEventLoop, Pool | Crew] | None = None
        self._outcome: Future[RunReport] = Future()
        self._outcome.set_running_or_notify_cancel()
        # A daemon thread would die at exit with paid calls in flight, and any other would hang.
        atexit.register(self._abandon)
        self._outcome.add_done_callback(lambda _: atexit.unregister(self._abandon))
        threading.Thread(target=self._main, args=[config], name="batchrunner", daemon=True).start()

    def wait(self, timeout: float | None = None) -> RunReport:
        """The final report; or, if `timeout` passes first, the report so far."""
        try:
            wait([self._outcome], timeout)
        except KeyboardInterrupt:
            self.stop()
            self._abandon()
            raise
        return self._outcome.result() if self._outcome.done() else self._report()

    def stop(self) -> None:
        """Start no new call, and give those in flight their grace. A second stop ends them."""
        self._stops += 1
        if self._worker:
            with suppress(RuntimeError):  # the run has just ended
                self._worker[0].call_soon_threadsafe(self._pass_on_stop, self._worker[1])

    def __await__(self) -> Generator[Any, None, RunReport]:
        return self._finished().__await__()

    def __iter__(self) -> Iterator[Result]:
        pages = self._pages()
        try:
            for page in pages:
                yield from page
                if not page:
                    wait([self._outcome], _POLL)
        finally:
            self._abandon()

    async def __aiter__(self) -> AsyncIterator[Result]:
        pages = self._pages()
        try:
            while (page := await asyncio.to_thread(next, pages, None)) is not None:
                for result in page:
                    yield result
                if not page:
                    await asyncio.sleep(_POLL)
        finally:
            self._stop_once()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._abandon()
        if not failure:
            self._outcome.result()

    async def __aenter__(self) -> "Run":
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        self._stop_once()
        with suppress(Exception) if failure else nullcontext():
            await self

    async def _finished(self) -> RunReport:
        try:
            return await asyncio.wrap_future(self._outcome)
        except asyncio.CancelledError:
            self._stop_once()
            raise

    def _stop_once(self) -> None:
        if not self._stops:
            self.stop()

    def _abandon(self) -> None:
        """Stop, and wait for the calls in flight. Ctrl-C meanwhile ends them."""
        self._stop_once()
        try:
            wait([self._outcome])
        except KeyboardInterrupt:
            self.stop()
            wait([self._outcome])
            raise

    def _pages(self) -> Iterator[list[Result]]:
        """Newly ended jobs, or an empty page while there are none."""
        if (ids := self._tally.ended_ids) is None:
            raise UsageError("Start the run with follow=True to iterate over its results.")
        return self._pages_of(ids)

    def _pages_of(self, ids: "array[int]") -> Iterator[list[Result]]:
        seen = 0
        while True:
            over = self._outcome.done()
            fresh = ids[seen : seen + 200].tolist()
            if over and not fresh:
                self._outcome.result()
                return
            seen += len(fresh)
            yield list(map(as_result, reads.results_of(self._database, fresh)))

    def _main(self, config: Config) -> None:
        try:
            database = Database(self._database.url, lock_wait=LOCK_WAIT, check_idle=False)
            with closing(database):
                self._remaining_at_start = self._standing()[0]
                host.run(self._work(database, config))
            self._outcome.set_result(self._report(final=True))
        except BaseException as error:
            self._outcome.set_exception(error)

    async def _work(self, database: Database, config: Config) -> None:
        kind = Crew if self._options.processes > 1 else Pool
        pool = kind(database, config, self._options, self._tally)
        self._worker = asyncio.get_running_loop(), pool
        if self._stops:
            self._pass_on_stop(pool)
        await pool.run()

    def _pass_on_stop(self, pool: Pool | Crew) -> None:
        pool.stop.ask("signal", self._options.grace if self._stops == 1 else 0)

    def _standing(self, *, judged: bool = False) -> tuple[int, int, bool]:
        """The jobs still to end in the run's batches, those at providers, and if any failed."""
        remaining, uploaded, flawed = 0, 0, False
        with self._database.read() as connection:
            for batch in reads.batches_named(connection, self._options.batches, missing_ok=True):
                remaining += totals.pending(connection, batch.id)
                uploaded += count_at_providers(connection, batch.id)
                flawed = flawed or (judged and totals.any_flawed(connection, batch.id))
        return remaining, uploaded, flawed

    def _report(self, *, final: bool = False) -> RunReport:
        now = self._worker[1].progress() if self._worker else Progress()
        statuses, reasons = by_status(now.endings)
        seconds = time.monotonic() - self._tally.began
        remaining = max(0, self._remaining_at_start - statuses.total())
        stopped_by, holds = now.stopped_by, now.holds
        exit_status, uploaded = None, 0
        if final:
            remaining, uploaded, flawed = self._standing(judged=bool(self._options.batches))
            flawed = flawed or "failed" in statuses or "review" in statuses
            exit_status = 5 if uploaded and self._options.no_wait else 3 if flawed else 0
            left_queued = self._options.no_wait and not uploaded  # for want of money, or of room
            exit_status = 4 if remaining and (stopped_by or left_queued) else exit_status
            exit_status = 0 if stopped_by == "exclusive" else exit_status
            if now.is_in_vain(holds):
                raise UsageError("\n".join(hold.message for hold in holds))
            if any(hold.kind == "config" for hold in holds):
                exit_status = 2
        return RunReport(
            statuses=dict(statuses),
            reasons=reasons,
            doubts=dict(now.doubts),
            usage=Usage(
                calls=now.calls,
                input_tokens=now.input_tokens,
                output_tokens=now.output_tokens,
                cost_usd=now.cost_usd,
            ),
            seconds=seconds,
            jobs_per_second=statuses.total() / seconds if final else now.rate,
            reused=now.reused,
            in_flight=now.in_flight,
            remaining=remaining,
            uploaded=uploaded,
            holds=[hold.message for hold in holds],
            waiting_for=[] if final else now.waiting_for,
            ceilings=dict(now.ceilings),
            stopped_by=stopped_by,
            exit_status=exit_status,
        )
