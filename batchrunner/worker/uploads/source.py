"""Uploads as the pool sees them: they take a job's Send, and want a look now and then."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Collection

import msgspec

from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.core.upload import HandOver, Notes, Sent, Upload
from batchrunner.protocols.caching import Starts, marked
from batchrunner.store import uploads
from batchrunner.store.lanes import OpenLane
from batchrunner.store.workers import Peer
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.creating import LineFile
from batchrunner.worker.uploads.stages import UploadTasks
from batchrunner.worker.uploads.task import Context
from batchrunner.worker.uploads.trial import Trials

AT_ONCE = 500  # of a lane's jobs in hand, on their way to its upload
_QUIET = 0.2  # seconds with no new line, after which an upload goes
_QUIET_WATCHING = 2.0  # since more may be being submitted
_QUIET_WORKING = 60.0  # while tools or checks may yet give more lines
_ASK_FOR_MONEY_EVERY = 5.0
_STREAMING = ("stream", "stream_options")

_encode = msgspec.json.Encoder().encode


class Uploads:
    def __init__(self, context: Context, running: Collection[ClaimedJob]) -> None:
        self._context = context
        self._running = running
        self._tasks = UploadTasks(context)
        self._trials = Trials(context)
        self._filling: dict[int, LineFile] = {}  # by lane
        self._full: list[LineFile] = []
        self._caps: dict[int, int] = {}
        self._starts: dict[int, Starts] = defaultdict(Starts)
        self._opening = asyncio.Lock()

    @property
    def busy(self) -> bool:
        """Whether the run must stay. One that does not wait may leave an upload that sleeps."""
        context, stop = self._context, self._context.stop
        if time.monotonic() >= stop.grace_ends:
            return False
        waits = not (context.options.no_wait or stop.is_leaving or context.scheduler.limit_reached)
        unseen = not stop.is_leaving and any(map(context.is_stale, context.changed_at))
        tasks = (task for task in self._tasks.by_id.values() if not task.running.done())
        at_work = any(waits or not task.asleep for task in tasks)
        return bool(self._filling or self._full or unseen or at_work)

    def room(self, where: OpenLane) -> int:
        """How many of a lane's jobs this worker may have in hand."""
        context, cap = self._context, self._caps.get(where.id)
        if where.id not in self._trials.passed or context.is_stale(where.id):
            return 0
        if short_at := context.budgeter.short_at.get(where.lane):
            is_due = time.monotonic() > short_at + _ASK_FOR_MONEY_EVERY
            return int(is_due or context.changed_at.get(where.id, 0) > short_at)
        if lines := self._filling.get(where.id):
            return min(AT_ONCE, lines.room)
        for upload in context.open.values():
            # After a rejection, each upload waits to hear how the one before it has fared.
            unheard = cap and not upload.accepted and upload.stage != "deleting"
            if upload.lane_id == where.id and (unheard or upload.stage == "no_room"):
                return 0
        return min(AT_ONCE, cap or AT_ONCE)

    async def prepare(self, job: ClaimedJob, send: Send, fields: Object) -> Object | None:
        """The body of the job's line, if it may go."""
        if self._context.stop.why:
            return None
        if job.job.policy.cache_prompt and (
            start := self._starts[job.where.id].add(job.id, fields)
        ):
            await asyncio.sleep(0)  # so that the jobs claimed with this one show what they share
            fields = marked(fields, start, job.channel.traits.cache_mark, send, batch=True)
        return {key: value for key, value in fields.items() if key not in _STREAMING}

    async def ask(self, job: ClaimedJob, send: Send, path: str, body: Object) -> Wait | None:
        """Hand the job to an upload, or say how it goes back to the queue."""
        context, where = self._context, job.where
        api = context.provider(where.lane.endpoint).api
        entry = job.entry or context.budgeter.entry_for(job, send, body)
        while True:
            if not (lines := self._filling.get(where.id) or await self._open(where, path)):
                return Wait()
            line = _encode(api.line(lines.upload.line_id(job.id), path, body))
            if lines.fits(line):
                break
            self._close(lines)
        try:
            number = lines.add(line)
        except OSError as error:
            self._give_up(lines, error)
            return Wait()
        sent = Sent.of(send, job.job.attempt, entry.spend, open_ended=entry.open_ended)
        write = job.write()
        write.then = HandOver(lines.upload, number, sent)
        lines.unstored += 1
        await job.store(write)
        lines.unstored -= 1
        lines.touched_at = time.monotonic()
        if not lines.room:
            self._close(lines)
        return None

    async def look(self, peers: Collection[Peer], began: float) -> None:
        """Follows the pool's own look, which `began` then."""
        context, scheduler = self._context, self._context.scheduler
        lanes = [where for where in scheduler.lanes.values() if where.lane.via == "batch"]
        self._send_what_is_ready()
        context.open = {
            upload.id: upload for upload in await context.database.read(uploads.open_uploads)
        }
        self._caps = (
            await context.database.read(uploads.caps, [w.id for w in lanes]) if lanes else {}
        )
        context.looked_at = began
        async with self._opening:
            unsent = {one.upload.id for one in (*self._filling.values(), *self._full)}
            await self._tasks.look({peer.id for peer in peers if peer.live}, unsent)
        for where in lanes:
            waiting = where.ready and where.id not in self._trials.passed
            if waiting and not context.stop.why and not scheduler.holds.given_up(where):
                await self._trials.consider(where)

    async def close(self) -> None:
        self._trials.close()
        await self._tasks.close()
        for lines in (*self._filling.values(), *self._full):
            lines.close()

    async def _open(self, where: OpenLane, path: str) -> LineFile | None:
        """None if the lane is held."""
        context = self._context
        async with self._opening:
            if where.id not in self._filling and not context.scheduler.holds.on_lane(where):
                upload = Upload(
                    id=0,
                    token=secrets.token_hex(10),
                    batch_id=where.batch_id,
                    lane_id=where.id,
                    lane=where.lane,
                    worker_id=context.store.worker_id,
                    stage="preparing",
                    overdue=False,
                    created_at=time.time(),
                    notes=Notes(path=path),
                )
                api, cap = context.provider(where.lane.endpoint).api, self._caps.get(where.id)
                try:
                    lines = LineFile(upload, api, cap)
                except OSError as error:
                    context.hold(where.lane, advice.no_disk(error))
                    return None
                upload.id = await context.database.write(uploads.begin, upload)
                self._filling[where.id] = lines
            return self._filling.get(where.id)

    def _close(self, lines: LineFile) -> None:
        """It takes no more lines, and goes once those that it has are committed."""
        lane_id = lines.upload.lane_id
        if self._filling.get(lane_id) is lines:
            self._full.append(self._filling.pop(lane_id))
            self._context.changed(lane_id)

    def _send_what_is_ready(self) -> None:
        context, now = self._context, time.monotonic()
        idle = _QUIET_WATCHING if context.options.watch else _QUIET
        for lane_id, lines in list(self._filling.items()):
            # The jobs that are being collected may each have another line to add.
            working = any(job.where.id == lane_id for job in self._running)
            quiet = _QUIET_WORKING if working or context.is_stale(lane_id) else idle
            if now - lines.touched_at > quiet or context.stop.is_leaving:
                self._close(lines)
        for lines in [one for one in self._full if not one.unstored]:
            self._full.remove(lines)
            try:
                lines.finish()
            except OSError as error:
                self._give_up(lines, error)
            self._tasks.start(lines.upload, lines)

    def _give_up(self, lines: LineFile, error: OSError) -> None:
        """Its upload gives the jobs back unsent."""
        lines.broken = True
        self._close(lines)
        self._context.hold(lines.upload.lane, advice.no_disk(error))
