"""What follows when a provider will not run a whole file, which costs nothing but time.

A lane's next upload is half the size of one that failed for no known line, and twice that of one
which passed. So a bad line ends up alone, and uploads come to fit a queue's quota.
"""

import asyncio
import logging
import time
from collections.abc import Mapping

from batchrunner.core.call import Reply
from batchrunner.core.upload import HOUR, Upload
from batchrunner.store import upload_lines, uploads
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.collector import unanswered
from batchrunner.worker.uploads.provider import FIRST_POLL, NO_ROUTE
from batchrunner.worker.uploads.task import UploadTask

MAX_REJECTED = 20  # files in a row that fail jobs, after which a setting is the likelier cause
MAX_NO_ROOM = 3  # for a single line, with none of ours in the queue


async def handle(task: UploadTask, reply: Reply, named: Mapping[int, Reply] = {}) -> None:
    """`named` holds the errors of particular lines, by their numbers."""
    task.say(logging.INFO, f"an upload was rejected{reply.evidence}", jobs=task.upload.notes.size)
    if reply.outcome == "blocked" or reply.http_status in NO_ROUTE:
        task.hold_lane(reply)
    elif reply.outcome == "busy" or _is_over_quota(reply):
        return await _wait_or_split(task, reply)
    elif reply.outcome in ("server_error", "dropped"):
        await task.collector.store_the_rest(unanswered(reply.error or "the batch failed"))
    else:
        await _blame_lines(task, reply, named)
    return await task.release()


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
    context.changed(lane_id)


async def _blame_lines(task: UploadTask, reply: Reply, named: Mapping[int, Reply]) -> None:
    context, upload, size = task.context, task.upload, task.upload.notes.size
    if line := 1 if size == 1 else task.provider.api.line_named_in(reply.error or ""):
        named = {line: reply}
    if not (job_ids := await context.database.read(upload_lines.numbered, upload.id, named)):
        return await context.database.write(uploads.set_cap, upload.lane_id, _half(size))
    await task.collector.store({job_id: named[line] for line, job_id in job_ids.items()})
    context.rejected[upload.lane_id] += 1
    if context.rejected[upload.lane_id] >= MAX_REJECTED and not context.options.keep_going:
        count = context.rejected.pop(upload.lane_id)
        context.hold(upload.lane_id, advice.files_rejected(upload.lane, count, reply))
    return None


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
        wait, cap = min(task.provider.slowest_poll, context.options.patience_for(), 60.0), 1
        # The line itself may be too large, so the next try is another's.
        await task.collector.store_the_rest(unanswered(reply.error or "its queue is full"))
        context.no_room[upload.lane_id] += 1
        if context.no_room[upload.lane_id] >= MAX_NO_ROOM:
            del context.no_room[upload.lane_id]
            context.hold(upload.lane_id, advice.no_room(upload.lane, reply))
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
