"""The uploads that this worker tends. Each is a task, which any worker can take up at any stage."""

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
from batchrunner.worker.uploads import advice, buying, following, refusals
from batchrunner.worker.uploads.context import RETEST_AFTER, Context
from batchrunner.worker.uploads.gathering import Gathering
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.tended import Lost, Tended

# Each ends by committing the next stage, or by resting.
_STEPS: dict[Stage, Callable[[Tended], Awaitable[None]]] = {
    "preparing": Tended.release,  # its lines were lost with its worker, or are not to be sent
    "unconfirmed": buying.resolve,
    "created": following.poll,
    "crowded": refusals.wait_for_room,
    "tidying": following.tidy,
}


class Tending:
    def __init__(self, context: Context) -> None:
        self.tended: dict[int, Tended] = {}
        self._context = context
        self._left_at: dict[int, float] = {}  # those that this run can do no more for

    def start(self, upload: Upload, gathering: Gathering | None = None) -> None:
        one = Tended(self._context, self._context.provider(upload.lane.endpoint), upload)
        one.task = asyncio.create_task(self._tend(one, gathering))
        self.tended[upload.id] = one

    async def look(self, live_workers: set[int], gathering: set[int]) -> None:
        """Take up the uploads that nobody tends, and pass the news on to all."""
        context, batches = self._context, self._context.options.batches
        for upload_id, one in list(self.tended.items()):
            if one.task.done():
                del self.tended[upload_id]
                one.task.result()  # a fault of ours, or the database's, stops the run
        covered = [u for u in context.open.values() if not batches or u.lane.batch in batches]
        usable = [upload for upload in covered if self._can_tend(upload)]
        if overdue := [upload for upload in usable if self._is_newly_overdue(upload)]:
            await context.write(uploads.mark_overdue, [upload.id for upload in overdue])
            for upload in overdue:
                upload.overdue = True
        taken = self.tended.keys() | gathering
        free = [u.id for u in usable if u.id not in taken and u.worker_id not in live_workers]
        if free and not context.stop.is_leaving:
            for upload in await context.write(uploads.adopt, context.store.worker_id, free):
                self.start(upload)
        for one in self.tended.values():
            one.stir()

    async def close(self) -> None:
        tasks = [one.task for one in self.tended.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _tend(self, one: Tended, gathering: Gathering | None) -> None:
        upload = one.upload
        try:
            with suppress(Lost):
                if gathering:
                    with gathering.file:
                        await buying.buy(one, gathering)
                while upload.stage != "closed":
                    await _STEPS[upload.stage](one)
        except Failed as failure:
            self._leave(upload, advice.trouble(one.provider, upload.lane, failure.reply))
        except advice.Held as held:
            self._leave(upload, held.hold)
        finally:
            self._context.changed(upload.lane_id)

    def _can_tend(self, upload: Upload) -> bool:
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
        after = self._context.options.live_after
        if after is None or upload.overdue or upload.stage in ("preparing", "tidying"):
            return False
        batch_only = self._context.provider(upload.lane.endpoint).endpoint.batch_only
        return time.time() - upload.created_at > after and not batch_only

    def _leave(self, upload: Upload, hold: Hold) -> None:
        self._left_at[upload.id] = time.monotonic()
        if upload.lane_id in self._context.scheduler.lanes:
            self._context.hold(upload.lane_id, hold)
        else:  # its jobs were cancelled, so no hold would be shown
            log.event(logging.WARNING, hold.message)
