"""One upload while this worker has it: its row, its waits, and the replies that it hands in."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner import log
from batchrunner.answer.conclude import Evidence, with_partial
from batchrunner.core.call import Call, Reply
from batchrunner.core.events import Event, calls_in
from batchrunner.core.hold import Hold
from batchrunner.core.job import Job, Lane
from batchrunner.core.options import Options
from batchrunner.core.steps import Ending, Wait
from batchrunner.core.text import storable
from batchrunner.core.upload import Remote, Stage, Upload
from batchrunner.servers.server import Channel, Server
from batchrunner.store import upload_lines, uploads
from batchrunner.store.upload_lines import Line
from batchrunner.store.worker_store import WorkerStore
from batchrunner.store.writes import Write
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.claimed import Stop
from batchrunner.worker.database_thread import DatabaseThread, Lease
from batchrunner.worker.scheduler import Scheduler
from batchrunner.worker.settle import Delivery, settle
from batchrunner.worker.tally import Tally
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.provider import Provider

RETEST_AFTER = 60.0  # for what has held a lane, under --watch
PAGE_LINES = 500  # to each transaction
_ACCOUNTS = ("key", "credit")  # faults that no line can cause


class Lost(Exception):
    """Another worker has taken the upload over, or moved it on."""


class Held(Exception):
    """This run can do no more for an upload."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.cause)
        self.hold = hold


@dataclass
class Context:
    """What all of a worker's uploads share: the worker's parts, and the news of its last look."""

    options: Options
    stop: Stop
    store: WorkerStore
    database: DatabaseThread
    lease: Lease
    scheduler: Scheduler
    budgeter: Budgeter
    tally: Tally
    open: dict[int, Upload] = field(default_factory=dict)  # of all workers and batches
    looked_at: float = 0.0
    changed_at: dict[int, float] = field(default_factory=dict)  # by lane
    # Files in a row, by lane: that failed a job, that found no room, and the sizes of the rest.
    blamed: Counter[int] = field(default_factory=Counter)
    no_room: Counter[int] = field(default_factory=Counter)
    failed: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    _providers: dict[Server, Provider] = field(default_factory=dict)

    def provider(self, endpoint: str) -> Provider:
        """Raises UsageError. An upload is found again only where it was made: the first server."""
        server = self.scheduler.route_to(endpoint).servers[0]
        if server not in self._providers:
            # A run that waits for hours bears a longer outage than one that is about to leave.
            patience = self.options.patience_for(busy=not self.options.no_wait)
            self._providers[server] = Provider(server.address, server.client, patience)
        return self._providers[server]

    def hold(self, lane: Lane, hold: Hold) -> None:
        retests = self.options.watch and hold.kind != "paused"
        self.scheduler.holds.table.impose(lane, hold, RETEST_AFTER if retests else math.inf)

    def changed(self, lane_id: int) -> None:
        self.changed_at[lane_id] = time.monotonic()

    def is_stale(self, lane_id: int) -> bool:
        """Whether the last look is older than something done to the lane."""
        return self.changed_at.get(lane_id, -1.0) >= self.looked_at


class _LineCase(Struct):
    id: int
    job: Job
    history: list[Event]
    channel: Channel
    blank: Write
    probe: bool = False
    unstored: Call | None = None

    def write(self) -> Write:
        return self.blank


class Settled(Struct):
    """What came of a page of lines."""

    lines: int = 0
    gave_something: bool = False
    failed: int = 0  # in a way that a setting could be behind


class UploadTask:
    running: "asyncio.Task[None]"

    def __init__(self, context: Context, upload: Upload) -> None:
        self.context = context
        self.upload = upload
        self.provider = context.provider(upload.lane.endpoint)
        self.intervals = self.provider.intervals()
        self.asleep = False  # it waits for the provider, so a run may leave it here
        self._channel = context.scheduler.route_to(upload.lane.endpoint).channels(
            upload.lane.model
        )[0]
        self._woken = asyncio.Event()
        self._has_news: Callable[[], bool] = lambda: False

    async def save(self, stage: Stage | None = None, **changes: Any) -> None:
        upload = self.upload
        stage, notes = stage or upload.stage, replace(upload.notes, **changes)
        if not await self.context.database.write(uploads.save, upload, stage, notes):
            raise Lost
        upload.stage, upload.notes = stage, notes

    async def release(self, *, billed: bool = False) -> None:
        """Give back the jobs that it still holds. Lines that may be `billed` are assumed to be."""
        upload = self.upload

        def release(connection: Connection) -> bool:
            if mine := uploads.save(connection, upload, "deleting", upload.notes):
                uploads.release(connection, upload)
                self.context.store.page().close_upload(connection, upload.id, billed=billed)
            return mine

        if not await self.context.database.write(release):
            raise Lost
        upload.stage = "deleting"
        self.context.changed(upload.lane_id)

    async def count_wanted(self) -> int:
        return await self.context.database.read(uploads.count_wanted, self.upload.id)

    async def has_waited_out_lag(self) -> bool:
        """The wait begins when this is first asked, by whichever worker."""
        if (until := self.upload.notes.until) is None:
            await self.save(until=time.time() + self.provider.lag)
        return until is not None and time.time() >= until

    async def sleep(
        self, seconds: float | None = None, has_news: Callable[[], bool] = lambda: False
    ) -> None:
        """By default, until the next poll."""
        self.asleep, self._has_news = True, has_news
        self._woken.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), seconds or next(self.intervals))
        self.asleep = False

    def wake_for_news(self) -> None:
        if self.asleep:
            upload = self.upload
            newly_overdue = self.context.open.get(upload.id, upload).overdue and not upload.overdue
            upload.overdue |= newly_overdue
            if newly_overdue or self._has_news():
                self.asleep = False
                self._woken.set()

    def to_keep(self, remote: Remote) -> Remote:
        """Errors may quote a key, so only the calls that are made of them are stored."""
        deadline = remote.deadline or self.upload.created_at + self.provider.api.WINDOW
        return replace(remote, errors=(), deadline=deadline)

    def hold_lane(self, reply: Reply) -> None:
        upload = self.upload
        self.context.hold(upload.lane, advice.trouble(self.provider, upload.lane, reply))

    def log(self, level: int, event: str, **fields: Any) -> None:
        lane, remote = self.upload.lane, self.upload.notes.remote
        named = {"upload": remote.id} if remote else {}
        log.event(level, event, batch=lane.batch, endpoint=lane.endpoint, **named, **fields)

    async def hand_in(
        self, replies: Mapping[int, Reply | None], *, billed: bool = False
    ) -> Settled:
        """Settle lines, by job. One with no reply never ran. One that is stored is passed over.

        Lines that may be `billed` beyond what their replies say stay in the ledger.
        """
        context, upload = self.context, self.upload

        def settle_line(line: Line) -> Write:
            write = self._settle(line, replies[line.job_id])
            write.closes = None if billed else write.closes
            return write

        def store(connection: Connection) -> list[tuple[Line, Write]]:
            page = context.store.page()
            stored = upload_lines.store(connection, page, upload, replies, settle_line)
            if upload.overdue:
                rest = [i for i, reply in replies.items() if reply and reply.cause == "unanswered"]
                uploads.move_live(connection, upload.batch_id, upload.lane, rest)
            return stored

        got = Settled()
        for line, write in await context.database.write(store):
            self._report(line, write, got)
        context.changed(upload.lane_id)
        return got

    async def hand_in_the_rest(self, reply: Reply | None, *, billed: bool = False) -> None:
        database = self.context.database
        while left := await database.read(upload_lines.left, self.upload.id, PAGE_LINES):
            await self.hand_in(dict.fromkeys(left, reply), billed=billed)

    def _settle(self, line: Line, reply: Reply | None) -> Write:
        upload, sent, remote = self.upload, line.sent, self.upload.notes.remote
        write = Write(line.job_id, upload.batch_id, upload.lane)
        write.closes = uploads.entry_of(upload, sent)
        unwanted = upload.notes.cancelled or not line.held
        if reply is None or (reply.cause == "unanswered" and unwanted):
            write.then = Wait(to_back=reply is None)
            return write
        evidence = Evidence(
            self._channel.traits,
            upload.created_at,
            duration_ms=max(0, round((time.time() - upload.created_at) * 1000)),
            server=self.provider.endpoint.base_url,
            via="batch",
            attempt=sent.attempt,
        )
        if reply.outcome == "blocked" and reply.cause not in _ACCOUNTS and remote and remote.done:
            evidence.blame = "own"  # other lines passed
        case = _LineCase(line.job_id, line.job or Job({}), line.history, self._channel, write)
        send = with_partial(case.job, case.history, sent.send)
        got = Delivery(reply, evidence, late=line.job is None)
        settle(case, send, got, self.context.budgeter.prices)
        write.then = write.then or Wait()  # any other step is for the job's next claim
        return write

    def _report(self, line: Line, write: Write, got: Settled) -> None:
        """As the pool does for the jobs that it has claimed."""
        context, lane, call = self.context, self.upload.lane, write.call
        got.lines += 1
        if not call:
            return
        context.tally.count_call(call.reply)
        if call.reply.outcome == "blocked":
            self.hold_lane(call.reply)
        if not (line.held and isinstance(write.then, Ending)):
            got.gave_something |= call.reply.has_output
            return
        context.tally.count_ending(write.job_id, lane.batch, write.then)
        context.scheduler.ended(write.job_id)
        began = time.monotonic() - (time.time() - self.upload.created_at)
        passed = context.scheduler.holds.observe(lane, write.then, calls_in(line.history), began)
        got.gave_something |= bool(passed)
        got.failed += passed is False


def unanswered(why: str) -> Reply:
    return Reply("busy", error=storable(why)[:2000], cause="unanswered")
