"""One call puts a shared start into the server's cache, before the rest follow."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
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
_FIRST_OPENINGS = 4

Got = Delivery | Wait
Sending = Callable[[Object, Callable[[], None] | None], Awaitable[Got]]


class _Openings:
    """Bounds the starts that a server has been given, and whose other jobs have yet to use them.

    Few at first: a cache must hold twice as many, since the earlier starts are used again while
    a new one is read. The bound then lifts ever faster, so that even a large batch soon has none.
    """

    def __init__(self, channel: Channel) -> None:
        self.room = asyncio.Semaphore(_FIRST_OPENINGS if _may_be_small(channel) else 2**20)
        self._closed = 0

    def close_one(self) -> None:
        self._closed += 1
        for _ in range(1 + min(4, self._closed**2 // 1024 - (self._closed - 1) ** 2 // 1024)):
            self.room.release()


@dataclass
class _Entry:
    """What the server is thought to hold of one start."""

    length: int = 0
    used_at: float = -math.inf
    writing: asyncio.Event | None = None
    awaited_by: set[ClaimedJob] = field(default_factory=set)  # they have had no output yet
    opening: _Openings | None = None

    def served(self, job: ClaimedJob) -> None:
        self.awaited_by.discard(job)
        if self.opening and not self.awaited_by:
            self.opening.close_one()
            self.opening = None

    def let_others_go(self, writing: asyncio.Event, length: int | None) -> None:
        if not writing.is_set():
            if length is not None:
                self.length, self.used_at = length, time.monotonic()
            self.writing = None
            writing.set()


class _Group:
    """The jobs on one channel that the queue has put together, or all that it has not."""

    def __init__(self, channel: Channel, start: int | None) -> None:
        self.entry = _Entry()
        self.starts = Starts()
        self.has_two = asyncio.Event()


class PromptCache:
    def __init__(self) -> None:
        self._group = lru_cache(_REMEMBERED)(_Group)
        self._openings = cache(_Openings)
        self._entries: WeakKeyDictionary[Start, _Entry] = WeakKeyDictionary()

    async def send(self, job: ClaimedJob, body: Object, sending: Sending, send: Send) -> Got:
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

        def call(on_output: Callable[[], None] | None) -> Awaitable[Got]:
            mark = job.channel.traits.cache_mark
            return sending(marked(body, start, mark, send) if start else body, on_output)

        if start and start.is_shared:
            return await self._in_turn(job, self._entries.setdefault(start, _Entry()), start, call)
        return await (self._in_turn(job, group.entry, None, call) if job.start else call(None))

    async def _in_turn(
        self,
        job: ClaimedJob,
        entry: _Entry,
        start: Start | None,
        call: Callable[[Callable[[], None]], Awaitable[Got]],
    ) -> Got:
        """If the call that goes first is turned away, the next in line takes its place."""
        entry.awaited_by.add(job)
        writing, length = asyncio.Event(), None

        def on_output() -> None:
            entry.let_others_go(writing, length)
            entry.served(job)

        try:
            while entry.writing:
                if not await _stand_aside(job, entry.writing.wait()):
                    return Wait()
            length = len(start.text) if start else 0
            if entry.length == length and time.monotonic() - entry.used_at < _KEPT_FOR:
                entry.used_at = time.monotonic()
                writing.set()
            else:
                entry.writing = writing
                if job.start and not entry.opening:
                    openings = self._openings(job.channel)
                    if not await _stand_aside(job, openings.room.acquire()):
                        return Wait()
                    entry.opening = openings
            timer = asyncio.get_running_loop().call_later(LONGEST_WAIT, on_output)
            try:
                got = await call(on_output)
            finally:
                timer.cancel()
            if isinstance(got, Delivery) and not got.reply.unbilled:
                on_output()
            return got
        finally:
            if entry.writing is writing:
                entry.let_others_go(writing, None)
            entry.served(job)


def _may_be_small(channel: Channel) -> bool:
    return channel.traits.habits.self_hosted or channel.traits.dialect == "generic"


async def _in_a_slot(
    job: ClaimedJob, start: int, slots: Slots, sending: Callable[[], Awaitable[Got]]
) -> Got:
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
