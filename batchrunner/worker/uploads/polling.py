"""A batch that the provider has: to its end, its results, and the last of its files."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from batchrunner.core.hold import Hold
from batchrunner.core.upload import Remote
from batchrunner.store import upload_lines
from batchrunner.worker.uploads import advice, rejections
from batchrunner.worker.uploads.collector import unanswered
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.provider import may_pass
from batchrunner.worker.uploads.task import UploadTask

T = TypeVar("T")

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
            task.say(logging.INFO, f"a file stays at the provider{failure.reply.evidence}")
    return None


async def _hold(task: UploadTask, hold: Hold) -> None:
    """Its lines may be paid for, so its jobs are never sent again unasked."""
    if await task.count_wanted():
        raise advice.Held(hold)
    await task.release()


async def _is_unwanted(task: UploadTask) -> bool:
    upload, wanted = task.upload, await task.count_wanted()
    return upload.overdue or task.provider.api.should_cancel(upload.notes.size, wanted)


async def _cancel(task: UploadTask, remote: Remote) -> None:
    task.say(logging.INFO, "cancelling an upload")
    try:
        await task.provider.repeat(partial(task.provider.api.cancel, remote.id))
    except Failed as failure:
        if failure.reply.outcome != "rejected":  # as it is if the batch has just ended
            raise
        return await task.sleep()
    task.intervals = task.provider.intervals()
    return await task.save(remote=replace(remote, phase="cancelling"))


async def _collect(task: UploadTask, remote: Remote) -> None:
    collector, upload = task.collector, task.upload
    is_last = await task.has_waited_out_lag()
    got = await collector.collect(remote)
    if await task.context.database.read(upload_lines.left, upload.id, 1):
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
            task.say(logging.WARNING, "results are missing or have expired, so jobs are sent again")
        why = f"the provider's batch ended as {remote.state}, with no line for it"
        await collector.store_the_rest(unanswered(why), lost=not got.whole)
    task.say(logging.INFO, "collected", state=remote.state, jobs=upload.notes.size)
    if remote.done:
        task.context.rejected.pop(upload.lane_id, None)
    return await task.release()
