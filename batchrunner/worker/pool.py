"""The worker: it claims jobs for its free slots, runs them, and commits their work in groups."""

import asyncio
import logging
import math
import time
import traceback
from collections import Counter
from functools import partial

from batchrunner import log
from batchrunner.answer.decide import decide
from batchrunner.config import Config
from batchrunner.core.errors import BatchrunnerError
from batchrunner.core.events import GivenUp
from batchrunner.core.job import Request
from batchrunner.core.options import Options
from batchrunner.core.process import Activity
from batchrunner.core.steps import Ending, Wait
from batchrunner.functions.judging import Judging
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store import holds, workers
from batchrunner.store.claims import Claim
from batchrunner.store.database import Database
from batchrunner.store.lanes import OpenLane
from batchrunner.store.worker_store import Group, Snapshot, WorkerStore
from batchrunner.store.workers import Peer
from batchrunner.store.writes import Write, WriteResult
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.claimed import ClaimedJob, Outbox, Stop, StoppedBy
from batchrunner.worker.database_thread import DatabaseThread, Lease
from batchrunner.worker.hold_table import HoldTable
from batchrunner.worker.host import ConfigWatch
from batchrunner.worker.job_runner import JobRunner
from batchrunner.worker.live import LiveCalls
from batchrunner.worker.scheduler import Scheduler
from batchrunner.worker.stored import StoredReplies
from batchrunner.worker.tally import Progress, Tally
from batchrunner.worker.uploads.source import Uploads
from batchrunner.worker.uploads.task import Context

LOCK_WAIT = 1.0  # short, because the worker retries and must notice a stop meanwhile
TICK = 0.25
IDLE_TICK = 0.5
MAX_INTERNAL_ERRORS = 5
_LOOK_PER_LANE = 0.001  # seconds between looks, each of which reads every lane
_FLEX_SILENCE = 1800.0  # a call on a flex tier waits until the provider has room
_LAST_PATIENCE = 5.0  # for the database, once the calls in flight have been given up


class Pool:
    def __init__(self, database: Database, config: Config, options: Options, tally: Tally) -> None:
        self.stop = Stop(self._stop_asked)
        self.running: set[ClaimedJob] = set()
        self._waiting_for: list[str] = []
        self._by_id: dict[int, ClaimedJob] = {}
        self._options = options
        self._tally = tally
        self._wake = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._me = workers.this_process()
        self._look_due = False
        self._looked_at = 0.0
        self._peers: list[Peer] = []
        self._internal_errors = 0

        self._lease = Lease(options.lease)
        self._store = WorkerStore(database, options.batches, options.lease, options.run_id)
        self._thread = DatabaseThread(self._store, self._lease, max(options.patience_for(), 1.0))
        self._outbox = Outbox(self._wake.set)
        self._config_watch = ConfigWatch(config) if options.watch else None
        self._toolbox = Toolbox(config)
        self._judging = Judging(self._toolbox)
        table = HoldTable()
        self._budgeter = Budgeter(
            config, options, self.stop, self._by_id.keys(), table, self._thread
        )
        self.scheduler = Scheduler(
            table, config, options, self._toolbox, self._budgeter, self.running, self._wake.set
        )
        shared = self._store, self._thread, self._lease, self.scheduler, self._budgeter, tally
        self._uploads = Uploads(Context(options, self.stop, *shared), self.running)
        route_to = self.scheduler.route_to
        self._replies = StoredReplies(self._store, self._thread, route_to, self.stop)
        sources = self._replies, LiveCalls(self._lease, self.stop), self._uploads
        self._runner = JobRunner(
            *sources, self._budgeter, self._toolbox, self._judging, self.stop, self.running
        )

    def progress(self) -> Progress:
        """For any thread."""
        now, routes = self._tally.progress(), dict(self.scheduler.routes)
        now.in_flight, now.waiting_for = len(self.running), self._waiting_for
        now.holds, now.stopped_by = self.scheduler.holds.said, self.stop.why
        now.ceilings = +Counter({name: route.at_ceiling or 0 for name, route in routes.items()})
        now.has_joined = bool(self._store.worker_id)
        return now

    async def run(self) -> None:
        store, thread = self._store, self._thread
        is_gone = partial(workers.is_gone, self._me)
        ticker = asyncio.create_task(self._tick())
        try:
            await self._budgeter.look()  # its limits bind whichever worker does the work
            exclusive = self._options.exclusive
            if await thread.do(partial(store.register, self._me, is_gone, exclusive=exclusive)):
                self.stop.why = "exclusive"
                return
            log.event(logging.DEBUG, "worker started", worker_id=store.worker_id)
            try:
                await self._work()
            finally:
                for job in self.running:
                    job.task.cancel()
                await asyncio.gather(*(job.task for job in self.running), return_exceptions=True)
                self._replies.close()
                await self._uploads.close()
                await thread.do(store.leave)
            self._tally.tell_of_refusals()
        finally:
            ticker.cancel()
            thread.close()
            await self.scheduler.close()
            await self._judging.close()

    async def _work(self) -> None:
        await self._look()
        while True:
            self._wake.clear()
            if self._internal_errors >= MAX_INTERNAL_ERRORS and not self.running:
                raise BatchrunnerError("Stopped after repeated internal errors; see the log above.")
            if self._look_due:
                await self._look()
            if await self._commit():
                continue
            if not self.running and await self._is_done():
                return
            await self._wake.wait()

    async def _is_done(self) -> bool:
        scheduler = self.scheduler
        must_end = self.stop.why or scheduler.limit_reached
        if self._uploads.busy or (not must_end and (self._options.watch or scheduler.has_work())):
            return False
        await self._report_holds()
        if scheduler.lanes and not self.stop.why:
            capped = {hold.kind for hold in scheduler.holds.said} == {"budget"}
            held: StoppedBy | None = "blocked" if scheduler.is_held() else None
            held = "budget" if capped else held
            self.stop.why = "limit" if scheduler.limit_reached else held
        return True

    async def _commit(self) -> bool:
        """Store what is pending and claim for the slots that frees. False if there was nothing."""
        scheduler, pending = self.scheduler, self._outbox.take(len(self.running))
        for job, write, _ in pending:
            write.lost = job.lost
            if write.then:
                scheduler.leave(job, write.then)
        wants = [] if self.stop.why else scheduler.wants(self._uploads.room)
        if not (pending or wants):
            return False
        term = self._lease.term
        group = Group(
            [write for _, write, _ in pending], wants, self._budgeter.own, self._budgeter.foresee
        )
        receipt = await self._thread.commit(group)
        for (job, write, future), result in zip(pending, receipt.results, strict=True):
            job.term = term
            self._stored(job, write, result)
            future.set_result(result)
        for want, claims in zip(wants, receipt.claims, strict=True):
            scheduler.claimed(want, claims)
            for claim in claims:
                self._start(scheduler.lanes[claim.lane_id], claim, term)
        # Not after an empty claim: a lane can look ready for as long as another holds its locks.
        self._look_due |= bool(pending) and not self.running
        if any(write.closes for _, write, _ in pending):
            self._budgeter.stir()
        return True

    def _stored(self, job: ClaimedJob, write: Write, result: WriteResult) -> None:
        then = write.then
        if write.call and write.call.via == "reused":
            self._tally.reused += 1
        elif write.call:
            self._tally.count_call(write.call.reply)
        if result == "lost":
            job.lost = True
        elif isinstance(then, Ending):
            self._tally.count_ending(job.id, write.lane.batch, then)
            self.scheduler.ended(job.id)
            if then.reason != "finished":
                job.log(logging.DEBUG, "job ended", reason=then.reason)
        elif isinstance(then, Wait):
            delay = then.delay and then.delay + 0.005  # SQLite's clock counts milliseconds
            self._loop.call_later(delay, self.scheduler.reopen, job.where.id)
        if then:
            self._let_go(job)

    def _start(self, where: OpenLane, claim: Claim, term: int) -> None:
        if earlier := self._by_id.get(claim.job_id):
            earlier.lost = True  # the job was taken from it, and has come round again
        channel = self.scheduler.enter(where, claim)
        job = ClaimedJob(claim, where, channel, self._outbox, term)
        self.running.add(job)
        self._by_id[job.id] = job
        job.task = self._loop.create_task(self._run_job(job))

    async def _run_job(self, job: ClaimedJob) -> None:
        try:
            await self._runner.run(job)
        except Exception:
            # A fault of ours that one job brings out must not stop the others.
            job.log(logging.ERROR, "internal error", error=traceback.format_exc())
            self._internal_errors += 1
            if self._internal_errors >= MAX_INTERNAL_ERRORS:
                self.stop.ask("blocked", self._options.grace)
            write = job.write(job.unstored, fault := GivenUp("internal_error"))
            ending = decide(job.job, [fault], job.channel.traits)  # its calls may be the cause
            assert isinstance(ending, Ending)
            write.then = ending
            await job.store(write)
        if job in self.running:
            self._let_go(job)
            self._wake.set()

    def _let_go(self, job: ClaimedJob) -> None:
        self.scheduler.leave(job)
        self.running.remove(job)
        if self._by_id.get(job.id) is job:
            del self._by_id[job.id]

    async def _look(self) -> None:
        self._look_due = False
        scheduler, began = self.scheduler, time.monotonic()
        self._looked_at = began
        started = scheduler.places.taken if scheduler.places else {}
        mine = self._by_id.keys() | started.keys()
        look = partial(self._store.look, mine, scheduler.shared_lanes)
        # Holds first: whoever lifts one has moved its jobs before, and they must be seen too.
        rows = await self._thread.read(holds.read)
        snapshot = await self._thread.do(look)
        if await self._take_over(snapshot):
            snapshot = await self._thread.do(look)
        if self._config_watch and (config := self._config_watch.changed()):
            for part in (self._toolbox, self._budgeter, scheduler):
                part.configure(config)
        if await self._budgeter.look(snapshot.lanes):
            scheduler.holds.vet_again()
        scheduler.holds.update(snapshot.lanes, rows, self._store.worker_id)
        scheduler.update(snapshot.lanes, snapshot.waiting)
        self._peers = [p for p in snapshot.peers if not workers.is_gone(self._me, p.process)]
        self._drop_lost_jobs(snapshot)
        self._share_limits(snapshot)
        await self._uploads.look(snapshot.peers, began)
        self._budgeter.stir()
        await self._report_holds()

    async def _report_holds(self) -> None:
        scheduler, me = self.scheduler, self._store.worker_id
        new, over, urgent = scheduler.holds.changes(scheduler.lanes.values(), me, self._peers)
        if new or over:
            await self._thread.write(holds.write, me, new, over)
        is_ending = urgent and not (self._options.watch or scheduler.has_work())
        if is_ending and self._tally.progress().is_in_vain(urgent):
            scheduler.holds.said = urgent  # the run raises them as its error
        else:
            scheduler.holds.say(urgent)  # only now, as a `retry` must find them stored

    def _drop_lost_jobs(self, snapshot: Snapshot) -> None:
        for job_id in snapshot.ended:
            self.scheduler.ended(job_id)
        self.scheduler.free_held_places(self._by_id)
        for job_id in snapshot.taken | snapshot.ended:
            if job := self._by_id.get(job_id):
                job.lost = True
                # A call whose job another worker took is paid for, so it is left to finish.
                if job_id in snapshot.ended or job.phase == "waiting":
                    job.abort("the job was cancelled, or ended by another worker")

    def _share_limits(self, snapshot: Snapshot) -> None:
        scheduler = self.scheduler
        sharing = Counter(name for p in snapshot.peers if p.live for name in p.activity.endpoints)
        for name, route in scheduler.routes.items():
            for server in route.servers:
                server.pacers.workers = max(1 + sharing[name], self._options.processes)
        at_work = [w.lane for w in snapshot.lanes if not scheduler.holds.on_lane(w)]
        self._tally.sample(time.monotonic(), {lane.batch for lane in at_work})
        in_use = {lane.endpoint for lane in at_work}
        oldest: dict[str, float] = {}
        epoch = time.time() - time.monotonic()
        for job in self.running:
            if transfer := job.transfer:
                batch = job.where.lane.batch
                oldest[batch] = min(oldest.get(batch, math.inf), epoch + transfer.sent_at)
        self._store.activity = Activity(self._tally.rates, tuple(in_use), oldest)

    async def _take_over(self, snapshot: Snapshot) -> bool:
        gone = [peer.id for peer in snapshot.peers if workers.is_gone(self._me, peer.process)]
        lapsed = [p.id for p in snapshot.peers if not p.live and self._lease.others_could_renew]
        if not gone and not lapsed:
            return False
        if count := await self._thread.do(partial(self._store.take_over, lapsed, gone)):
            log.event(logging.INFO, "took over the jobs of a dead worker", jobs=count)
        return True

    def _stop_asked(self, first: bool) -> None:
        if first:
            log.event(logging.INFO, "stopping", why=self.stop.why, jobs_in_flight=len(self.running))
        self._sweep(time.monotonic())
        self._wake.set()

    async def _tick(self) -> None:
        if (max_time := self._options.max_time) is not None:
            self._loop.call_later(max_time, self.stop.ask, "deadline", self._options.grace)
        while True:
            before = time.monotonic()
            await asyncio.sleep(TICK if self.scheduler.lanes else IDLE_TICK)
            now = time.monotonic()
            if now - before < 4 * IDLE_TICK:  # after a freeze, read the sockets before blaming them
                self._sweep(now)
            self._note_waits(now)
            self._look_due |= now - self._looked_at > len(self.scheduler.lanes) * _LOOK_PER_LANE
            self._wake.set()

    def _note_waits(self, now: float) -> None:
        limited = [name for name, route in self.scheduler.routes.items() if route.is_limiting(now)]
        waits = [f"the rate limit of {name!r}" for name in limited]
        waits += ["room in the budget"] * self._budgeter.was_short
        self._waiting_for = waits + ["a provider's Batch API"] * self._uploads.busy
        self._budgeter.was_short = False

    def _sweep(self, now: float) -> None:
        """Abort what has run out of time. One sweep costs less than a timer for every read."""
        out_of_grace = now >= self.stop.grace_ends
        if out_of_grace:
            self._thread.give_up_after(_LAST_PATIENCE)
        for job in self.running:
            if out_of_grace or (self.stop.why and job.phase == "waiting"):
                job.abort("the worker stopped")
            elif transfer := job.transfer:
                limits = job.channel.server.endpoint
                timeouts = limits.first_token_timeout, limits.read_timeout
                if _is_flex(job.job.request):
                    timeouts = max(timeouts[0], _FLEX_SILENCE), max(timeouts[1], _FLEX_SILENCE)
                if why := transfer.overdue(now, *timeouts):
                    job.abort(why, timed_out=True)


def _is_flex(request: Request) -> bool:
    body = {**request, **request.get("native", {})}
    return "flex" in (body.get("service_tier"), body.get("serviceTier"))
