"""One call puts a shared start into the server's cache, before the rest follow."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.protocols.caching import Start, Starts, marked
from batchrunner.servers.server import Channel
from batchrunner.servers.slots import Slots
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.settle import Delivery

LONGEST_WAIT = 60.0  # for the first call's output, so that one that hangs holds nobody for long
_KEPT_FOR = 270.0  # providers forget a start that has gone unused for five minutes
_FOR_A_FELLOW = 0.5  # seconds that a first job waits for a second, to see what they share
_REMEMBERED = 1024

Sending = Callable[[Object, Callable[[], None] | None], Awaitable[Delivery | Wait]]


@dataclass
class _Entry:
    """What the server is thought to hold of one start."""

    length: int = 0
    used_at: float = -math.inf
    writing: asyncio.Event | None = None


class _Group:
    """The jobs on one channel that the queue has put together, or all that it has not."""

    def __init__(self, channel: Channel, start: int | None) -> None:
        self.entry = _Entry()
        self.starts = Starts()
        self.has_two = asyncio.Event()


class _Openings:
    """How many starts one channel is given to read at once.

    Few at first, since a small cache would lose the earliest before its other jobs came. The bound
    then lifts ever faster, so that it costs a large batch under twenty waits for a first output.
    """

    def __init__(self) -> None:
        self.room = asyncio.Semaphore(8)
        self._done = 0

    def done(self) -> None:
        self._done += 1
        for _ in range(1 + min(4, self._done**2 // 1024 - (self._done - 1) ** 2 // 1024)):
            self.room.release()


class PromptCache:
    def __init__(self) -> None:
        self._group = lru_cache(_REMEMBERED)(_Group)
        self._openings: dict[Channel, _Openings] = defaultdict(_Openings)
        self._entries: WeakKeyDictionary[Start, _Entry] = WeakKeyDictionary()

    async def send(
        self, job: ClaimedJob, body: Object, sending: Sending, send: Send
    ) -> Delivery | Wait:
        """`sending` takes the body, and what to call at the reply's first output."""
        if job.start and job.channel.traits.dialect == "llamacpp":
            slots = await job.abortable("waiting", asyncio.shield(job.channel.server.slots))
            if job.aborted:
                return Wait()
            if slots:
                return await _in_a_slot(job, job.start, slots, partial(sending, body, None))
        group = self._group(job.channel, job.start)
        start = group.starts.add(job.id, body) if job.job.policy.cache_prompt else None
        if start and not await _see_what_is_shared(job, group, start):
            return Wait()
        entry = group.entry if job.start else None
        if start and start.is_shared:
            entry = self._entries.setdefault(start, _Entry())
        while entry and entry.writing:
            if not await _stand_aside(job, entry.writing.wait()):
                return Wait()
        if start:
            body = marked(body, start, job.channel.traits.cache_mark, send)
        if not entry:
            return await sending(body, None)
        length = len(start.text) if start else 0
        if entry.length != length or time.monotonic() - entry.used_at > _KEPT_FOR:
            return await _write(
                job, self._openings[job.channel], entry, length, partial(sending, body)
            )
        entry.used_at = time.monotonic()
        return await sending(body, None)


async def _in_a_slot(
    job: ClaimedJob, start: int, slots: Slots, sending: Callable[[], Awaitable[Delivery | Wait]]
) -> Delivery | Wait:
    if not await _stand_aside(job, slots.take(start)):
        return Wait()
    try:
        return await sending()
    finally:
        slots.leave(start)


async def _see_what_is_shared(job: ClaimedJob, group: _Group, start: Start) -> bool:
    """Only other jobs can show where the mark goes. False if the job was aborted meanwhile."""

    async def for_a_fellow() -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(group.has_two.wait(), _FOR_A_FELLOW)
        return True

    await asyncio.sleep(0)  # for those that were claimed with it
    if start.is_shared:
        group.has_two.set()
    elif job.start and not job.history:
        return await _stand_aside(job, for_a_fellow())
    return True


async def _stand_aside(job: ClaimedJob, waiting: Awaitable[bool]) -> bool:
    """Its slot goes to a job with another start meanwhile, if the queue has such."""
    if not job.start:
        return bool(await job.abortable("waiting", waiting))
    with job.channel.standing_aside():
        return bool(await job.abortable("waiting", waiting))


async def _write(
    job: ClaimedJob,
    openings: _Openings,
    entry: _Entry,
    length: int,
    sending: Callable[[Callable[[], None]], Awaitable[Delivery | Wait]],
) -> Delivery | Wait:
    """If this call is turned away, the next in line takes its place."""
    entry.writing = writing = asyncio.Event()
    if not await _stand_aside(job, openings.room.acquire()):
        entry.writing = None
        writing.set()
        return Wait()

    def let_others_go(*, written: bool = True) -> None:
        if writing.is_set():
            return
        if written:
            entry.length, entry.used_at = length, time.monotonic()
        entry.writing = None
        writing.set()
        openings.done()

    timer = asyncio.get_running_loop().call_later(LONGEST_WAIT, let_others_go)
    got: Delivery | Wait = Wait()
    try:
        got = await sending(let_others_go)
        return got
    finally:
        timer.cancel()
        let_others_go(written=isinstance(got, Delivery) and not got.reply.unbilled)
