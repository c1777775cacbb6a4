"""What follows when a provider will not run a whole file, which costs nothing but time.

A lane's next upload is half the size of one that failed for no known line, and twice that of one
which passed. So a bad line ends up alone, and uploads come to fit a queue's quota. Even alone, a
line is blamed only if files without it pass.
"""

import asyncio
import logging
import time
from collections.abc import Mapping

from batchrunner.core.call import Reply
from batchrunner.core.upload import HOUR, Upload
from batchrunner.store import upload_lines, uploads
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.provider import FIRST_POLL, NO_ROUTE
from batchrunner.worker.uploads.task import UploadTask, unanswered

MAX_REJECTED = 20  # files in a row, after which no line is the likely cause
MAX_ALONE = 3  # files of one line in a row that fail, or find no room
_TOO_LARGE = 413
_REMEMBERED = 200  # of a lane's uploads


async def handle(task: UploadTask, reply: Reply, named: Mapping[int, Reply] = {}) -> None:
    """`named` holds the errors of particular lines, by their numbers."""
    size = task.upload.notes.size
    said = {"http_status": reply.http_status, "error": reply.error}
    task.log(logging.INFO, "an upload was rejected", jobs=size, **said)
    if reply.outcome == "blocked" or reply.http_status in NO_ROUTE:
        task.hold_lane(reply)
        return await task.release()
    if reply.outcome == "busy" or _is_over_quota(reply):
        return await _wait_or_split(task, reply)
    if size == 1 and reply.http_status == _TOO_LARGE:
        named = {1: reply}
    elif line := task.provider.api.line_named_in(reply.error or ""):
        named = {line: reply}
    if job_ids := await task.context.database.read(upload_lines.numbered, task.upload.id, named):
        return await _blame(task, {job_id: named[line] for line, job_id in job_ids.items()})
    return await _look_for_the_cause(task, reply)


async def wait_for_room(task: UploadTask) -> None:
    notes = task.upload.notes

    def has_room() -> bool:
        return not all(_takes_room(task.context.open.get(i)) for i in notes.ahead)

    wait = (notes.until or 0) - time.time()
    if wait <= FIRST_POLL:  # too short to leave to the next run
        await asyncio.sleep(wait)
    elif not (task.upload.overdue or has_room()):
        await task.sleep(wait, has_room)
    await task.release()


async def note_acceptance(task: UploadTask) -> None:
    """One that was not even full has emptied its lane, which then needs no cap."""
    context, lane_id, size = task.context, task.upload.lane_id, task.upload.notes.size
    if cap := (await context.database.read(uploads.caps, [lane_id])).get(lane_id):
        await context.database.write(uploads.set_cap, lane_id, 2 * size if size >= cap else None)
    context.no_room.pop(lane_id, None)
    if _has_passed(task, task.upload):
        context.failed.pop(lane_id, None)
    context.changed(lane_id)


async def _blame(task: UploadTask, replies: Mapping[int, Reply]) -> None:
    context, upload = task.context, task.upload
    await task.hand_in(replies)
    context.blamed[upload.lane_id] += 1
    if context.blamed[upload.lane_id] >= MAX_REJECTED and not context.options.keep_going:
        count, reply = context.blamed.pop(upload.lane_id), next(iter(replies.values()))
        context.hold(upload.lane, advice.lines_rejected(upload.lane, count, reply))
    await task.release()


async def _look_for_the_cause(task: UploadTask, reply: Reply) -> None:
    """Halve the file. Its last line goes to the back of the queue, so that others are tried."""
    context, upload, size = task.context, task.upload, task.upload.notes.size
    if size > 1:
        await context.database.write(uploads.set_cap, upload.lane_id, _half(size))
    elif left := await context.database.read(upload_lines.left, upload.id, 1):
        if await _is_at_fault(task, left[0]):
            return await _blame(task, {left[0]: reply})
        await task.save(suspect=left[0])
        await task.hand_in_the_rest(None)
    (failed := context.failed[upload.lane_id]).append(size)
    if failed.count(1) >= MAX_ALONE or len(failed) >= MAX_REJECTED:
        failed.clear()
        context.hold(upload.lane, advice.files_fail(upload.lane, reply))
    elif size == 1 and failed.count(1) > 1:
        await task.save("no_room", until=time.time() + _pause(task))
        return context.changed(upload.lane_id)
    return await task.release()


async def _is_at_fault(task: UploadTask, job_id: int) -> bool:
    """It failed alone before, and a file has passed since; or it is all that is left of one."""
    database, upload = task.context.database, task.upload
    latest = await database.read(uploads.latest, upload.lane_id, _REMEMBERED)
    others = [one for one in latest if one.id != upload.id]
    passed = next((one.id for one in others if _has_passed(task, one)), 0)
    if any(one.notes.suspect == job_id and one.id < passed for one in others):
        return True
    files = [one for one in others if one.notes.suspect != job_id and one.notes.size]
    was_halved = any(one.notes.size > 1 and not one.accepted for one in files)
    is_last = was_halved and not await database.read(uploads.has_waiting, upload.lane_id)
    return is_last and _has_passed(task, files[0])


def _has_passed(task: UploadTask, upload: Upload) -> bool:
    remote = upload.notes.remote
    return upload.accepted and (task.provider.api.CHECKS_FIRST or bool(remote and remote.done))


def _pause(task: UploadTask) -> float:
    return min(task.provider.slowest_poll, task.context.options.patience_for(), 60.0)


async def _wait_or_split(task: UploadTask, reply: Reply) -> None:
    """Wait for one of ours to leave the provider's queue; if there is none, split."""
    context, upload, size = task.context, task.upload, task.upload.notes.size
    ahead = [
        one for one in await context.database.read(uploads.open_uploads) if _is_ahead(one, upload)
    ]
    if ahead:  # the hour is in case no worker polls them
        wait, cap = float(HOUR), max(one.notes.size for one in ahead)
    elif size > 1:
        wait, cap = min(FIRST_POLL, task.provider.slowest_poll), _half(size)
    else:
        wait, cap = _pause(task), 1
        # The line itself may be too large, so the next try is another's.
        await task.hand_in_the_rest(unanswered(reply.error or "its queue is full"))
        context.no_room[upload.lane_id] += 1
        if context.no_room[upload.lane_id] >= MAX_ALONE:
            del context.no_room[upload.lane_id]
            context.hold(upload.lane, advice.no_room(upload.lane, reply))
            return await task.release()
    if 0 < cap < size:
        await context.database.write(uploads.set_cap, upload.lane_id, cap)
    until = time.time() + max(wait, reply.retry_after or 0)
    await task.save("no_room", until=until, ahead=tuple(one.id for one in ahead))
    return context.changed(upload.lane_id)


def _is_over_quota(reply: Reply) -> bool:
    return reply.error_code == "token_limit_exceeded" or "enqueued" in (reply.error or "").lower()


def _is_ahead(other: Upload, upload: Upload) -> bool:
    """Whether it takes up room in the same queue, or is about to."""
    same = (other.lane.endpoint, other.lane.model) == (upload.lane.endpoint, upload.lane.model)
    first = other.id < upload.id or (other.accepted and other.id != upload.id)
    return same and first and _takes_room(other)


def _takes_room(upload: Upload | None) -> bool:
    return upload is not None and upload.stage in ("preparing", "unconfirmed", "created")


def _half(size: int) -> int:
    return (size + 1) // 2
