"""An upload's life. Each is a task, which any worker can take up at any stage."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from batchrunner import log
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold
from batchrunner.core.upload import Stage, Upload
from batchrunner.store import uploads
from batchrunner.worker.uploads import advice, creating, polling, rejections
from batchrunner.worker.uploads.context import RETEST_AFTER, Context
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.line_file import LineFile
from batchrunner.worker.uploads.task import Lost, UploadTask

# Each ends by committing the next stage, or by sleeping.
_STEPS: dict[Stage, Callable[[UploadTask], Awaitable[None]]] = {
    "preparing": UploadTask.release,  # its lines were lost with its worker, or are not to be sent
    "unconfirmed": creating.search,
    "created": polling.poll,
    "no_room": rejections.wait_for_room,
    "deleting": polling.delete_files,
}


class UploadTasks:
    def __init__(self, context: Context) -> None:
        self.by_id: dict[int, UploadTask] = {}
        self._context = context
        self._left_at: dict[int, float] = {}  # those that this run can do no more for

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
        everything = not batches or self._waits_for_a_cap()
        covered = [u for u in context.open.values() if everything or u.lane.batch in batches]
        usable = [upload for upload in covered if self._is_usable(upload)]
        if overdue := [upload for upload in usable if self._is_newly_overdue(upload)]:
            await context.database.write(uploads.mark_overdue, [upload.id for upload in overdue])
            for upload in overdue:
                upload.overdue = True
        taken = self.by_id.keys() | unsent
        free = [u.id for u in usable if u.id not in taken and u.worker_id not in live_workers]
        if free and not context.stop.is_leaving:
            for upload in await context.database.write(
                uploads.adopt, context.store.worker_id, free
            ):
                self.start(upload)
        for task in self.by_id.values():
            task.wake_for_news()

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
                    with lines.file:
                        await creating.create(task, lines)
                while upload.stage != "closed":
                    await _STEPS[upload.stage](task)
        except Failed as failure:
            self._leave(upload, advice.trouble(task.provider, upload.lane, failure.reply))
        except advice.Held as held:
            self._leave(upload, held.hold)
        finally:
            self._context.changed(upload.lane_id)

    def _waits_for_a_cap(self) -> bool:
        """All batches share a day's and a month's, so any upload may give back what is needed."""
        budgeter, lanes = self._context.budgeter, self._context.scheduler.lanes.values()
        is_capped = bool(budgeter.budget.keys() - {"run"})
        return is_capped and any(budgeter.shortage(where.lane, 0) for where in lanes)

    def _is_usable(self, upload: Upload) -> bool:
        if (left_at := self._left_at.get(upload.id)) is not None:
            if not self._context.options.watch or time.monotonic() < left_at + RETEST_AFTER:
                return False
            del self._left_at[upload.id]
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

    def _leave(self, upload: Upload, hold: Hold) -> None:
        self._left_at[upload.id] = time.monotonic()
        if upload.lane_id in self._context.scheduler.lanes and upload.stage != "deleting":
            self._context.hold(upload.lane_id, hold)
        else:  # it keeps no job waiting
            log.event(logging.WARNING, hold.message)
