"""An upload's life. Each is a task, which any worker can take up at any stage."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress

from msgspec.structs import replace

from batchrunner import log
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold, Scope
from batchrunner.core.upload import Stage, Upload
from batchrunner.store import uploads
from batchrunner.worker.uploads import advice, collecting, creating, rejections
from batchrunner.worker.uploads.creating import LineFile
from batchrunner.worker.uploads.provider import Failed
from batchrunner.worker.uploads.task import RETEST_AFTER, Context, Held, Lost, UploadTask

# Each ends by committing the next stage, or by sleeping.
_STEPS: dict[Stage, Callable[[UploadTask], Awaitable[None]]] = {
    "preparing": UploadTask.release,  # its lines were lost with its worker, or are not to be sent
    "unconfirmed": creating.search,
    "created": collecting.poll,
    "no_room": rejections.wait_for_room,
    "deleting": collecting.delete_files,
}


class UploadTasks:
    def __init__(self, context: Context) -> None:
        self.by_id: dict[int, UploadTask] = {}
        self._context = context
        self._left: dict[int, tuple[Hold, float]] = {}  # that this run can do no more for, since
        self._lanes_held: dict[int, list[int]] = {}

    def start(self, upload: Upload, lines: LineFile | None = None) -> None:
        task = self.by_id[upload.id] = UploadTask(self._context, upload)
        task.running = asyncio.create_task(self._run(task, lines))

    async def look(self, live_workers: set[int], unsent: set[int]) -> None:
        """Take up the uploads that no worker has, and pass the news on to all."""
        context, batches = self._context, self._context.options.batches
        for upload_id, task in list(self.by_id.items()):
            if task.running.done():
                del self.by_id[upload_id]
                task.running.result()  # a fault of ours, or the database's, stops the run
        lanes = [*context.scheduler.lanes]
        self._lanes_held = (
            await context.database.read(uploads.lanes_held, lanes) if context.open else {}
        )
        # Another batch's upload may have an equal line, or money that is needed.
        needed = self._lanes_held.keys() | context.budgeter.awaited
        covered = [
            upload
            for upload in context.open.values()
            if not batches or upload.lane.batch in batches or upload.id in needed
        ]
        usable = [upload for upload in covered if self._is_usable(upload)]
        if overdue := [upload for upload in usable if self._is_newly_overdue(upload)]:
            await context.database.write(uploads.mark_overdue, [upload.id for upload in overdue])
            for upload in overdue:
                upload.overdue = True
        taken = self.by_id.keys() | unsent
        free = [u.id for u in usable if u.id not in taken and u.worker_id not in live_workers]
        if free and not context.stop.is_leaving:
            me = context.store.worker_id, context.store.run_id
            for upload in await context.database.write(uploads.adopt, *me, free):
                self.start(upload)
        for task in self.by_id.values():
            task.wake_for_news()
        context.budgeter.idle_uploads = dict(self._idle(live_workers))

    async def close(self) -> None:
        tasks = [task.running for task in self.by_id.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, task: UploadTask, lines: LineFile | None) -> None:
        upload = task.upload
        try:
            with suppress(Lost):
                if lines:
                    with closing(lines):
                        if not lines.broken:
                            await creating.create(task, lines)
                while upload.stage != "closed":
                    await _STEPS[upload.stage](task)
        except Failed as failure:
            await self._give_up(task, advice.trouble(task.provider, upload.lane, failure.reply))
        except Held as held:
            await self._give_up(task, held.hold)
        finally:
            self._context.changed(upload.lane_id)

    def _idle(self, live_workers: set[int]) -> Iterator[tuple[int, str]]:
        """The uploads that will not be collected while this run lasts, each with its trouble."""
        leaves = self._context.options.no_wait
        for upload in self._context.open.values():
            task, is_anothers = self.by_id.get(upload.id), upload.worker_id in live_workers
            if left := self._left.get(upload.id):
                yield upload.id, left[0].cause
            elif is_anothers and (upload.notes.trouble or leaves):
                yield upload.id, upload.notes.trouble
            elif leaves and task and task.asleep:
                yield upload.id, ""

    def _is_usable(self, upload: Upload) -> bool:
        if left := self._left.get(upload.id):
            hold, left_at = left
            if not self._context.options.watch or time.monotonic() < left_at + RETEST_AFTER:
                self._hold_its_jobs(upload, hold)  # equal ones may have joined it since
                return False
            del self._left[upload.id]
        try:
            self._context.provider(upload.lane.endpoint)
        except UsageError as error:
            name = upload.lane.endpoint
            self._leave(upload, Hold("blocked", f"Endpoint {name!r} is blocked: {error}."))
            return False
        return True

    def _is_newly_overdue(self, upload: Upload) -> bool:
        after, batches = self._context.options.live_after, self._context.options.batches
        if after is None or (batches and upload.lane.batch not in batches):
            return False
        if upload.overdue or upload.stage in ("preparing", "deleting"):
            return False
        batch_only = self._context.provider(upload.lane.endpoint).endpoint.batch_only
        return time.time() - upload.created_at > after and not batch_only

    async def _give_up(self, task: UploadTask, hold: Hold) -> None:
        self._leave(task.upload, hold)
        with suppress(Lost):
            await task.save(trouble=hold.cause)

    def _leave(self, upload: Upload, hold: Hold) -> None:
        self._left[upload.id] = hold, time.monotonic()
        if not self._hold_its_jobs(upload, hold):
            log.hold(replace(hold, scope=Scope(upload.lane.batch, lane=upload.lane)))

    def _hold_its_jobs(self, upload: Upload, hold: Hold) -> bool:
        """Return whether it keeps any waiting."""
        scheduler = self._context.scheduler
        own = [upload.lane_id] * (upload.stage != "deleting")
        held = scheduler.lanes.keys() & {*own, *self._lanes_held.get(upload.id, ())}
        for where in map(scheduler.lanes.__getitem__, held):
            if not scheduler.holds.on_lane(where):
                self._context.hold(where.lane, hold)
        return bool(held)
