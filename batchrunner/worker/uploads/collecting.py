"""A batch that the provider has: to its end, its results, and the last of its files."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from batchrunner.core.call import Reply
from batchrunner.core.hold import Hold
from batchrunner.core.text import storable
from batchrunner.core.upload import Remote
from batchrunner.pacing.evidence import FIRST_JOBS
from batchrunner.protocols.batches.api import ResultLine
from batchrunner.store import upload_lines
from batchrunner.worker.uploads import advice, rejections
from batchrunner.worker.uploads.provider import MALFORMED, Failed, decode_line, may_pass
from batchrunner.worker.uploads.task import PAGE_LINES, Held, UploadTask, unanswered

T = TypeVar("T")

_PAGE_BYTES = 4 * 2**20
_MOST_UNREADABLE = 20  # lines with no good one among them; then the fault is no line's


async def poll(task: UploadTask) -> None:
    upload, provider, before = task.upload, task.provider, task.upload.notes.remote
    assert before
    try:
        remote = await provider.repeat(partial(provider.api.get, before.id))
    except Failed as failure:
        if failure.reply.http_status != 404:
            raise
        if not await task.has_waited_out_lag():
            return await task.sleep()
        return await _hold(task, advice.unknown(upload.lane, before.id))
    # Once collecting has begun, it holds fewer jobs for that reason alone.
    begun = before.over and upload.notes.until
    if not (upload.notes.cancelled or begun) and await _is_unwanted(task):
        await task.save(cancelled=True)
    if before.phase == "cancelling" and not remote.over:
        remote.phase = "cancelling"  # not every provider has a word for it
    if (kept := task.to_keep(remote)) != before:
        was_accepted = upload.accepted
        await task.save(remote=kept, until=upload.notes.until if before.over else None)
        if upload.accepted and not was_accepted:
            await rejections.note_acceptance(task)
    if remote.over:
        return await _collect(task, remote)
    if upload.notes.cancelled and remote.phase != "cancelling":
        return await _cancel(task, kept)
    return await task.sleep()


async def delete_files(task: UploadTask) -> None:
    """Trouble that may pass leaves the upload open, for a later run to try again."""
    upload, provider = task.upload, task.provider
    urls = provider.api.stored_for(upload)
    if upload.notes.size:  # a copy of its file may have arrived though the reply did not
        urls += await _if_possible(task, partial(provider.api.files_named_for, upload)) or []
    for url in dict.fromkeys(urls):
        await _if_possible(task, partial(provider.http.ask, "DELETE", url))
    await task.save("closed")


async def _if_possible(task: UploadTask, request: Callable[[], Awaitable[T]]) -> T | None:
    try:
        return await task.provider.repeat(request, task.context.options.patience_for())
    except Failed as failure:
        if may_pass(failure.reply):
            raise
        if failure.reply.http_status != 404:
            task.log(logging.INFO, "a file stays at the provider", error=failure.reply.error)
    return None


async def _hold(task: UploadTask, hold: Hold) -> None:
    """Its lines may be paid for, so its jobs are never sent again unasked."""
    if await task.count_wanted():
        raise Held(hold)
    await task.release(billed=True)


async def _is_unwanted(task: UploadTask) -> bool:
    upload, wanted = task.upload, await task.count_wanted()
    return upload.overdue or task.provider.api.should_cancel(upload.notes.size, wanted)


async def _cancel(task: UploadTask, remote: Remote) -> None:
    task.log(logging.INFO, "cancelling an upload")
    try:
        await task.provider.repeat(partial(task.provider.api.cancel, remote.id))
    except Failed as failure:
        if failure.reply.outcome != "rejected":  # as it is if the batch has just ended
            raise
        return await task.sleep()
    task.intervals = task.provider.intervals()
    return await task.save(remote=replace(remote, phase="cancelling"))


async def _collect(task: UploadTask, remote: Remote) -> None:
    context, upload = task.context, task.upload
    is_last = await task.has_waited_out_lag()
    got = _Results(task)
    await got.download(remote)
    if await context.database.read(upload_lines.left, upload.id, 1):
        if not (got.whole or is_last):
            return await task.sleep()
        if got.lines > _MOST_UNREADABLE and not got.ours:
            return await _hold(task, advice.unreadable(upload.lane, remote.id))
        if remote.phase == "failed" and remote.errors and not remote.written:
            read = task.provider.http.reply
            replies = {e.line: read(e.status, {"error": e.error}) for e in remote.errors}
            named = {line: reply for line, reply in replies.items() if line}
            return await rejections.handle(task, next(iter(replies.values())), named)
        if not got.whole:
            task.log(logging.WARNING, "results are missing or have expired, so jobs are sent again")
        why = f"the provider's batch ended as {remote.state}, with no line for it"
        lost = not got.whole or got.ours < max(remote.written, remote.done)
        await task.hand_in_the_rest(unanswered(why), billed=lost)
    task.log(logging.INFO, "collected", state=remote.state, jobs=upload.notes.size)
    if remote.done:
        context.blamed.pop(upload.lane_id, None)
        context.failed.pop(upload.lane_id, None)
    return await task.release(billed=True)


class _Results:
    """One reading of a batch's files of results, which hands in their lines a page at a time."""

    def __init__(self, task: UploadTask) -> None:
        self.lines = 0
        self.ours = 0  # of those, the ones that could be read and are the upload's
        self.whole = True
        self._task = task
        self._gave_something = False
        self._failed = 0

    async def download(self, remote: Remote) -> None:
        for name in remote.results:
            try:
                await self._task.provider.repeat(partial(self._read, name))
            except Failed as failure:
                if failure.reply.http_status not in (404, 410):
                    raise
                self.whole = False
        self.whole &= self.lines >= remote.written

    async def _read(self, name: str) -> None:
        api, upload = self._task.provider.api, self._task.upload
        page: dict[int, Reply] = {}
        count, ours, size, whole = 0, 0, 0, True
        async with aclosing(api.download(name)) as lines:
            async for line in lines:
                count += bool(line.strip())
                try:
                    result = api.result(decode_line(line))
                    if (job_id := upload.job_id(result.line_id)) is not None:
                        page.setdefault(job_id, self._reply(result))
                        ours, size = ours + 1, size + len(line)
                except MALFORMED:
                    whole = line.endswith(b"\n")  # then no later download will read better
                if len(page) >= PAGE_LINES or size >= _PAGE_BYTES:
                    await self._hand_in(page)
                    page, size = {}, 0
        await self._hand_in(page)
        self.lines, self.ours, self.whole = self.lines + count, self.ours + ours, self.whole & whole

    def _reply(self, result: ResultLine) -> Reply:
        if result.status is None:
            return unanswered(f"the provider's batch did not run it: {result.body}")
        reply = self._task.provider.http.reply(result.status, result.body)
        reply.request_id = storable(str(result.request_id or ""))[:200] or None
        if reply.outcome == "busy":
            reply.cause = "unanswered"
        return reply

    async def _hand_in(self, page: Mapping[int, Reply]) -> None:
        """An upload's lines are their own probes, so its failures need no others."""
        task = self._task
        got = await task.hand_in(page)
        # Of lines that an earlier reading stored, nothing is known.
        self._gave_something |= got.gave_something or got.lines < len(page)
        self._failed += got.failed
        if self._failed >= FIRST_JOBS and not self._gave_something:
            task.context.scheduler.holds.pause(task.upload.lane)
