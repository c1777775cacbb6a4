"""The worker: it claims jobs for its free slots, flies them, and commits their work in groups."""

import asyncio
import logging
import math
import time
import traceback
from collections import Counter
from functools import partial
from typing import Literal

from batchrunner import log
from batchrunner.answer.details import detail
from batchrunner.answer.release import Release
from batchrunner.config import Config
from batchrunner.core.errors import BatchrunnerError
from batchrunner.core.process import Activity
from batchrunner.core.steps import Ending
from batchrunner.store.claims import Claim
from batchrunner.store.database import Database
from batchrunner.store.lanes import OpenLane
from batchrunner.store.worker_store import Group, Snapshot, WorkerStore
from batchrunner.store.writes import Verdict, Write
from batchrunner.worker import host
from batchrunner.worker.database_thread import DatabaseThread, Lease
from batchrunner.worker.job_runner import JobRunner
from batchrunner.worker.options import Options
from batchrunner.worker.scheduler import Scheduler
from batchrunner.worker.tally import Tally

StoppedBy = Literal["signal", "deadline", "budget", "limit", "blocked", "exclusive"]

TICK = 0.25
IDLE_TICK = 0.5
MAX_INTERNAL_ERRORS = 5
MAX_SET_ASIDE = 100  # then it is the budget that is too small
_GROUP_CHARACTERS = 16_000_000
_LAST_PATIENCE = 5.0  # for the database, once the calls in flight have been given up

_Pending = tuple[JobRunner, Write, "asyncio.Future[Verdict]"]


class Pool:
    def __init__(self, database: Database, config: Config, options: Options, tally: Tally) -> None:
        self._wake = asyncio.Event()
        self.board = Scheduler(config, options, self._wake.set)
        self.toolbox, self.prices = self.board.toolbox, self.board.prices
        self.budget = options.budget
        self.lease = Lease(options.lease)
        self.stopped_by: StoppedBy | None = None
        self.flights: set[JobRunner] = set()
        self.waiting_for: list[str] = []
        self._shift = WorkerStore(database, options.batches, options.lease, self.budget)
        self._clerk = DatabaseThread(self._shift, self.lease, max(options.patience_for(), 1.0))
        self._options = options
        self._tally = tally
        self._loop = asyncio.get_running_loop()
        self._me = host.this_process()
        self._by_job: dict[int, JobRunner] = {}
        self._pending: list[_Pending] = []
        self._money_moved = asyncio.Event()
        self._short_of_money = False
        self._set_aside: set[int] = set()
        self._grace_ends = math.inf
        self._look_due = False
        self._internal_errors = 0

    async def run(self) -> None:
        shift, clerk = self._shift, self._clerk
        is_gone = partial(host.is_gone, self._me)
        ticker = asyncio.create_task(self._tick())
        try:
            exclusive = self._options.exclusive
            if await clerk.do(partial(shift.register, self._me, is_gone, exclusive=exclusive)):
                self.stopped_by = "exclusive"
                return
            log.event(logging.DEBUG, "worker started", worker_id=shift.worker_id)
            try:
                await self._work()
            finally:
                for flight in self.flights:
                    flight.task.cancel()
                await asyncio.gather(*(f.task for f in self.flights), return_exceptions=True)
                await clerk.do(shift.leave)
        finally:
            ticker.cancel()
            clerk.close()
            for gate in self.board.gates.values():
                await gate.close()

    def stop(self, why: StoppedBy, grace: float = math.inf) -> None:
        """Start no new call, and give those in flight `grace` seconds."""
        if not self.stopped_by:
            self.stopped_by = why
            log.event(logging.INFO, "stopping", why=why, jobs_in_flight=len(self.flights))
        self._grace_ends = min(self._grace_ends, time.monotonic() + grace)
        self._sweep(time.monotonic())
        self._wake.set()

    def store(self, flight: JobRunner, write: Write) -> "asyncio.Future[Verdict]":
        verdict: asyncio.Future[Verdict] = self._loop.create_future()
        self._pending.append((flight, write, verdict))
        self._wake.set()
        return verdict

    async def money_moved(self) -> None:
        self._short_of_money = True
        await self._money_moved.wait()

    def set_aside(self, job_id: int) -> Release:
        """A job that alone is over the budget waits behind the others, and stops the run last."""
        if not self._set_aside:
            why = "a job could use more than the whole budget, so it stays queued"
            log.event(logging.WARNING, why, job_id=job_id)
        again = job_id in self._set_aside
        self._set_aside.add(job_id)
        if len(self._set_aside) > MAX_SET_ASIDE or (
            again and self._by_job.keys() <= self._set_aside
        ):
            self.stop("budget")
        return Release(TICK, to_back=not again)

    def has_last_life_flight(self) -> bool:
        return any(flight.on_last_life for flight in self.flights)

    async def _work(self) -> None:
        await self._look(first=True)
        while True:
            self._wake.clear()
            if self._internal_errors >= MAX_INTERNAL_ERRORS and not self.flights:
                raise BatchrunnerError("Stopped after repeated internal errors; see the log above.")
            if self._look_due:
                await self._look()
            if await self._commit():
                continue
            if not self.flights and self._is_done():
                return
            await self._wake.wait()

    def _is_done(self) -> bool:
        if self.stopped_by:
            return True
        board = self.board
        limit_reached = board.limit_reached
        if not limit_reached and (self._options.watch or board.has_work()):
            return False
        if board.lanes:
            self.stopped_by = "limit" if limit_reached else "blocked"
        return True

    async def _commit(self) -> bool:
        """Store what is pending and claim for the slots that frees. False if there was nothing."""
        pending = self._take_pending()
        leaving: Counter[str] = Counter()
        for flight, write, _ in pending:
            write.lost = flight.lost
            if write.then:
                leaving[flight.gate.name] += 1
        holds = self.board.news()
        wants = [] if self.stopped_by else self.board.wants(leaving)
        if not (pending or wants or holds):
            return False
        term = self.lease.term
        receipt = await self._clerk.commit(Group([write for _, write, _ in pending], wants, holds))
        for (flight, write, future), verdict in zip(pending, receipt.verdicts, strict=True):
            flight.term = term
            self._stored(flight, write, verdict)
            future.set_result(verdict)
        for want, claims in zip(wants, receipt.claims, strict=True):
            self.board.claimed(want, claims)
            for claim in claims:
                self._launch(self.board.lanes[want.lane_id], claim).term = term
        # Not after an empty claim: a lane can look ready for as long as another holds its locks.
        self._look_due |= bool(pending) and not self.flights
        if self.budget and any(write.call or write.then for _, write, _ in pending):
            self._stir_money()
        return True

    def _take_pending(self) -> list[_Pending]:
        size = count = 0
        for _, write, _ in self._pending:
            if size > _GROUP_CHARACTERS:
                break
            if call := write.call:
                size += len(call.reply.text) + len(call.reply.reasoning)
            count += 1
        taken, self._pending = self._pending[:count], self._pending[count:]
        return taken

    def _stored(self, flight: JobRunner, write: Write, verdict: Verdict) -> None:
        then = write.then
        if write.call:
            self._tally.count_call(write.call.reply)
        if verdict == "lost":
            flight.lost = True
        elif isinstance(then, Ending):
            self._tally.count_ending(write.job_id, write.lane.batch, then)
            self.board.ended(write.job_id)
            if then.reason != "finished":
                log.event(logging.DEBUG, "job ended", job_id=write.job_id, reason=then.reason)
        elif then:
            delay = then.delay and then.delay + 0.005  # SQLite's clock counts milliseconds
            self._loop.call_later(delay, self.board.reopen, flight.where.id)
        if then:
            self._land(flight)

    def _launch(self, where: OpenLane, claim: Claim) -> JobRunner:
        if earlier := self._by_job.get(claim.job_id):
            earlier.lost = True  # the job was taken from it, and has come round again
        flight = JobRunner(self, self.board.gates[where.lane.endpoint], where, claim)
        flight.gate.claimed += 1
        self.board.running[where.id] += 1
        self.flights.add(flight)
        self._by_job[claim.job_id] = flight
        flight.task = self._loop.create_task(self._fly(flight))
        return flight

    async def _fly(self, flight: JobRunner) -> None:
        try:
            await flight.fly()
        except Exception:
            # A fault of ours that one job brings out must not stop the others.
            log.event(
                logging.ERROR, "internal error", job_id=flight.job_id, error=traceback.format_exc()
            )
            self._internal_errors += 1
            if self._internal_errors >= MAX_INTERNAL_ERRORS:
                self.stop("blocked", self._options.grace)
            ending = Ending("failed", "internal_error", detail=detail("internal_error"))
            await flight.store(flight.write(flight.unstored, ending))
        if flight in self.flights:
            self._land(flight)
            self._wake.set()

    def _land(self, flight: JobRunner) -> None:
        self.flights.remove(flight)
        flight.gate.claimed -= 1
        self.board.running[flight.where.id] -= 1
        if self._by_job.get(flight.job_id) is flight:
            del self._by_job[flight.job_id]

    async def _look(self, *, first: bool = False) -> None:
        self._look_due = False
        board = self.board
        started = board.places.taken if board.places else {}
        look = partial(self._shift.look, self._by_job.keys() | started.keys())
        outlook = await self._clerk.do(look)
        if await self._take_over(outlook):
            outlook = await self._clerk.do(look)
        board.update(outlook.lanes, first=first)
        for job_id in outlook.ended:
            board.ended(job_id)
        board.free_held_places(self._by_job)
        for job_id in outlook.taken | outlook.ended:
            if flight := self._by_job.get(job_id):
                flight.lost = True
                # A call whose job another worker took is paid for, so it is left to finish.
                if job_id in outlook.ended or flight.phase == "waiting":
                    flight.abort("the job was cancelled, or ended by another worker")
        sharing = Counter(name for p in outlook.peers if p.live for name in p.activity.endpoints)
        for name, gate in board.gates.items():
            gate.pacer.workers = 1 + sharing[name]
        self._tally.sample(time.monotonic())
        in_use = {where.lane.endpoint for where in outlook.lanes if not board.hold_on(where)}
        self._shift.activity = Activity(self._tally.rates, tuple(in_use))
        self._stir_money()

    async def _take_over(self, outlook: Snapshot) -> bool:
        gone = [peer.id for peer in outlook.peers if host.is_gone(self._me, peer.process)]
        lapsed = [p.id for p in outlook.peers if not p.live and self.lease.others_could_renew]
        if not gone and not lapsed:
            return False
        if count := await self._clerk.do(partial(self._shift.take_over, lapsed, gone)):
            log.event(logging.INFO, "took over the jobs of a dead worker", jobs=count)
        return True

    def _stir_money(self) -> None:
        self._money_moved.set()
        self._money_moved.clear()

    async def _tick(self) -> None:
        if (max_time := self._options.max_time) is not None:
            self._loop.call_later(max_time, self.stop, "deadline", self._options.grace)
        while True:
            before = time.monotonic()
            await asyncio.sleep(TICK if self.board.lanes else IDLE_TICK)
            now = time.monotonic()
            if now - before < 4 * IDLE_TICK:  # after a freeze, read the sockets before blaming them
                self._sweep(now)
            self._note_waits(now)
            self._look_due = True
            self._wake.set()

    def _note_waits(self, now: float) -> None:
        limited = [name for name, gate in self.board.gates.items() if gate.pacer.is_limiting(now)]
        waits = [f"the rate limit of {name!r}" for name in limited]
        self.waiting_for = waits + ["room in the budget"] * self._short_of_money
        self._short_of_money = False

    def _sweep(self, now: float) -> None:
        """Abort what has run out of time. One sweep costs less than a timer for every read."""
        if now >= self._grace_ends:
            self._clerk.give_up_after(_LAST_PATIENCE)
        for gate in self.board.gates.values():
            gate.check_patience(now)
        for flight in self.flights:
            if now >= self._grace_ends or (self.stopped_by and flight.phase == "waiting"):
                flight.abort("the worker stopped")
            elif transfer := flight.transfer:
                limits = flight.gate.endpoint
                if why := transfer.overdue(now, limits.first_token_timeout, limits.read_timeout):
                    flight.abort(why, timed_out=True)
