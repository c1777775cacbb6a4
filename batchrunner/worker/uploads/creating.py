"""Buying an upload exactly once: a create is never repeated, and one in doubt is searched for."""

import logging
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from functools import partial

from msgspec.structs import replace

from batchrunner.core.call import Reply
from batchrunner.core.upload import HOUR, Remote, Upload
from batchrunner.protocols.batches.api import BatchApi
from batchrunner.store import uploads
from batchrunner.worker.uploads import rejections
from batchrunner.worker.uploads.provider import Failed, Provider, decode_line
from batchrunner.worker.uploads.task import Lost, UploadTask

_CLOCKS_DIFFER = HOUR
_ENVELOPE = 10_000  # bytes left for what a request adds to its file


class LineFile:
    """An upload's lines, in a file that has no name and so outlives no crash."""

    def __init__(self, upload: Upload, api: BatchApi, cap: int | None) -> None:
        self.upload = upload
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - whoever sends it closes it
        self.count = 0
        self.broken = False
        self.unstored = 0  # lines whose jobs are on their way to a commit
        self.touched_at = time.monotonic()
        self._most = min(api.MAX_LINES, cap or api.MAX_LINES)
        self._opening, self._between, self._closing = api.FRAME
        self._bytes_left = api.MAX_BYTES - _ENVELOPE

    @property
    def room(self) -> int:
        return self._most - self.count

    def fits(self, line: bytes) -> bool:
        """A line that is too large for any file goes alone, for the provider to reject."""
        return not self.count or (self.room > 0 and len(line) < self._bytes_left)

    def add(self, line: bytes) -> int:
        """Return the line's number."""
        self._bytes_left -= self.file.write((self._between if self.count else self._opening) + line)
        self.count += 1
        return self.count

    def finish(self) -> None:
        self.file.write(self._closing)
        self.file.flush()

    def close(self) -> None:
        with suppress(OSError):  # it tries once more to write what did not fit
            self.file.close()


async def create(task: UploadTask, lines: LineFile) -> None:
    """If the upload is still `preparing` afterwards, nothing was bought."""
    context, provider, upload, api = task.context, task.provider, task.upload, task.provider.api
    await task.save(size=lines.count, results_kept=api.RESULTS_KEPT)
    try:
        stored = await provider.repeat(partial(api.send_file, upload, lines.file))
        await task.save(file_id=stored.id)
        if not stored.ready:
            await provider.repeat(partial(_require_ready, provider, stored.id))
        earlier = [] if api.LABELLED else await _candidates(provider, upload)
    except Failed as failure:
        if failure.reply.outcome != "rejected":
            return task.hold_lane(failure.reply)
        return await rejections.handle(task, failure.reply)
    if context.stop.is_leaving or await task.count_wanted() < lines.count:
        return None

    term = context.lease.term
    await task.save("unconfirmed", not_ours=tuple(remote.id for remote in earlier))
    if not context.lease.unbroken_since(term):  # after a freeze it may be another's
        return await task.release()
    try:
        remote = await provider.once(api.create(upload, lines.file))
    except Failed as failure:
        reply, status = failure.reply, failure.reply.http_status or 0
        if reply.outcome == "blocked" and not status:  # it was never sent
            return await task.release()
        if (400 <= status < 500 and status not in (408, 409)) or status == 501:
            return await rejections.handle(task, reply)
        doubt = "an upload may or may not have arrived, so it is searched for"
        return task.log(logging.WARNING, doubt, http_status=reply.http_status, error=reply.error)
    await _confirm(task, remote)
    return None if remote.over else await task.sleep()


async def search(task: UploadTask) -> None:
    """Only a list that is read after the longest lag proves that nothing was bought."""
    provider, upload = task.provider, task.upload
    is_last = await task.has_waited_out_lag()
    for remote in await _candidates(provider, upload):
        ours = await provider.repeat(partial(_is_ours, task, remote))
        if ours:
            return await _confirm(task, remote)
        if ours is None:
            is_last = False
        else:
            await task.save(not_ours=(*upload.notes.not_ours, remote.id))
    return await (task.release() if is_last else task.sleep())


async def _require_ready(provider: Provider, file_id: str) -> None:
    if not await provider.api.is_ready(file_id):
        raise Failed(Reply("busy", error="it is still processing the file"))


async def _confirm(task: UploadTask, remote: Remote) -> None:
    upload, provider = task.upload, task.provider
    notes = replace(upload.notes, remote=task.to_keep(remote), until=None, not_ours=())
    if not await task.context.database.write(uploads.confirm, upload.id, notes):
        await provider.repeat(partial(provider.api.cancel, remote.id))
        raise Lost  # given up while this worker was frozen, and its jobs sent anew
    upload.stage, upload.notes = "created", notes
    task.log(logging.INFO, "uploaded", jobs=notes.size)
    if warning := upload.warning(time.time()):
        task.log(logging.WARNING, "results expire soon", cause=warning)
    if upload.accepted:
        await rejections.note_acceptance(task)


async def _candidates(provider: Provider, upload: Upload) -> list[Remote]:
    """The batches that may be the upload's. Where they have labels, one that is."""
    found, earliest = [], upload.created_at - _CLOCKS_DIFFER
    async for remote in _listed(provider, earliest):
        if {upload.label, upload.notes.file_id} & set(remote.labels):
            return [remote]
        alike = remote.total == upload.notes.size and (remote.created_at or earliest) >= earliest
        if alike and not provider.api.LABELLED and remote.id not in upload.notes.not_ours:
            found.append(remote)
    return found


async def _is_ours(task: UploadTask, remote: Remote) -> bool | None:
    """Without a label only its results can tell, so it is None until there are some."""
    if task.provider.api.LABELLED:
        return True
    known = (one.notes.remote for one in task.context.open.values() if one.id != task.upload.id)
    if any(other and other.id == remote.id for other in known):
        return False
    if not (remote.over and remote.results):
        return None
    async with aclosing(task.provider.api.download(remote.results[0])) as lines:
        first = task.provider.api.result(decode_line(await anext(lines, b"")))
    return task.upload.job_id(first.line_id) is not None


async def _listed(provider: Provider, earliest: float) -> AsyncIterator[Remote]:
    """At least all the account's batches since then."""
    cursor, seen = None, set[str | None]()
    while cursor not in seen:  # a server that ignores the cursor gives the same page again
        seen.add(cursor)
        batches, cursor = await provider.repeat(partial(provider.api.page, cursor))
        for remote in batches:
            yield remote
        # Few providers promise an order, so only a page that shows one ends the search early.
        times = [remote.created_at or earliest for remote in batches]
        if times and times[-1] < min(earliest, times[0]) and times == sorted(times, reverse=True):
            return
