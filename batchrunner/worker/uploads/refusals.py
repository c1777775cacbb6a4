"""What follows when a provider will not run a whole file, which costs nothing but time.

A lane's next upload is half the size of one that failed for no known line, and twice that of one
which passed. So a bad line ends up alone, and uploads come to fit a queue's quota.
"""

import asyncio
import logging
import time
from collections.abc import Mapping

from batchrunner.core.call import Reply
from batchrunner.core.upload import Upload
from batchrunner.protocols.batches.api import HOUR
from batchrunner.store import upload_lines, uploads
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.collector import unanswered
from batchrunner.worker.uploads.provider import FIRST_POLL
from batchrunner.worker.uploads.tended import Tended

MAX_REFUSED = 20  # files in a row that fail jobs, after which a setting is the likelier cause


async def handle(one: Tended, reply: Reply, named: Mapping[int, Reply] = {}) -> None:
    """`named` holds the objections to particular lines, by their numbers."""
    one.say(logging.INFO, f"an upload was refused{reply.evidence}", jobs=one.upload.notes.size)
    if reply.outcome == "blocked" or reply.http_status in advice.NO_ROUTE:
        one.hold_lane(reply)
    elif reply.outcome == "busy" or _is_over_quota(reply):
        return await _stand_back(one, reply)
    elif reply.outcome in ("server_error", "dropped"):
        await one.collector.store_the_rest(unanswered(reply.error or "the batch failed"))
    else:
        await _blame_lines(one, reply, named)
    return await one.release()


async def wait_for_room(one: Tended) -> None:
    notes = one.upload.notes

    def has_room() -> bool:
        return not all(_takes_room(one.context.open.get(i)) for i in notes.ahead)

    wait = (notes.until or 0) - time.time()
    if wait <= FIRST_POLL:  # too short to leave to the next run
        await asyncio.sleep(wait)
    elif not (one.upload.overdue or has_room()):
        await one.rest(wait, has_room)
    await one.release()


async def note_acceptance(one: Tended) -> None:
    """One that was not even full has emptied its lane, which then needs no cap."""
    context, lane_id, size = one.context, one.upload.lane_id, one.upload.notes.size
    if cap := (await context.read(uploads.caps, [lane_id])).get(lane_id):
        await context.write(uploads.set_cap, lane_id, 2 * size if size >= cap else None)
    context.changed(lane_id)


async def _blame_lines(one: Tended, reply: Reply, named: Mapping[int, Reply]) -> None:
    context, upload, size = one.context, one.upload, one.upload.notes.size
    if line := 1 if size == 1 else one.provider.api.line_named_in(reply.error or ""):
        named = {line: reply}
    if not (job_ids := await context.read(upload_lines.numbered, upload.id, named)):
        return await context.write(uploads.set_cap, upload.lane_id, _half(size))
    await one.collector.store({job_id: named[line] for line, job_id in job_ids.items()})
    context.refused[upload.lane_id] += 1
    if context.refused[upload.lane_id] >= MAX_REFUSED and not context.options.keep_going:
        count = context.refused.pop(upload.lane_id)
        context.hold(upload.lane_id, advice.files_refused(upload.lane, count, reply))
    return None


async def _stand_back(one: Tended, reply: Reply) -> None:
    """Wait for one of ours to leave the provider's queue; if there is none, split."""
    context, upload, size = one.context, one.upload, one.upload.notes.size
    ahead = [
        other for other in await context.read(uploads.open_uploads) if _is_ahead(other, upload)
    ]
    if ahead:
        wait, cap = float(HOUR), max(other.notes.size for other in ahead)  # an hour, if untended
    elif size > 1:
        wait, cap = min(FIRST_POLL, one.provider.slowest_poll), _half(size)
    else:
        wait, cap = one.provider.slowest_poll, 1
        await one.collector.store_the_rest(unanswered(reply.error or "its queue is full"))
    if 0 < cap < size:
        await context.write(uploads.set_cap, upload.lane_id, cap)
    until = time.time() + max(wait, reply.retry_after or 0)
    await one.save("crowded", until=until, ahead=tuple(other.id for other in ahead))
    context.changed(upload.lane_id)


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
