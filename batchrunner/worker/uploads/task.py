"""One upload while this worker has it: its row, its waits, and what is said of it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner import log
from batchrunner.core.call import Reply
from batchrunner.core.upload import Remote, Stage, Upload
from batchrunner.store import uploads
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.collector import Collector
from batchrunner.worker.uploads.context import Context


class Lost(Exception):
    """Another worker has taken the upload over, or moved it on."""


class UploadTask:
    running: "asyncio.Task[None]"

    def __init__(self, context: Context, upload: Upload) -> None:
        self.context = context
        self.upload = upload
        self.provider = context.provider(upload.lane.endpoint)
        self.collector = Collector(context, self.provider, upload)
        self.intervals = self.provider.intervals()
        self.asleep = False  # it waits for the provider, so a run may leave it here
        self._woken = asyncio.Event()
        self._has_news: Callable[[], bool] = lambda: False

    async def save(self, stage: Stage | None = None, **changes: Any) -> None:
        upload = self.upload
        stage, notes = stage or upload.stage, replace(upload.notes, **changes)
        if not await self.context.database.write(uploads.save, upload, stage, notes):
            raise Lost
        upload.stage, upload.notes = stage, notes

    async def release(self) -> None:
        """Give back the jobs that it still holds. None of their lines may yet be run."""
        upload = self.upload

        def release(connection: Connection) -> bool:
            if mine := uploads.save(connection, upload, "deleting", upload.notes):
                uploads.release(connection, upload)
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
        self.context.hold(upload.lane_id, advice.trouble(self.provider, upload.lane, reply))

    def say(self, level: int, what: str, **fields: Any) -> None:
        remote = self.upload.notes.remote
        named = {"id": remote.id} if remote else {}
        log.event(level, what, batch=self.upload.lane.batch, **named, **fields)
