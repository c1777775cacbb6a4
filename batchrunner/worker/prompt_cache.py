"""`cache_prompt`: one call puts a shared start into the provider's cache before the rest follow."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from batchrunner.core.call import Call
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.protocols.caching import Start, Starts, marked
from batchrunner.servers.server import Channel
from batchrunner.worker.claimed import ClaimedJob

LONGEST_WAIT = 60.0  # for the first call's output, so that one that hangs holds nobody for long
_KEPT_FOR = 270.0  # providers forget a start that has gone unused for five minutes

Sending = Callable[[Object, Callable[[], None] | None], Awaitable[Call | Wait]]


@dataclass
class _Entry:
    """What the provider is thought to hold of one start."""

    length: int = 0
    used_at: float = -math.inf
    writing: asyncio.Event | None = None


class PromptCache:
    def __init__(self) -> None:
        self._starts: dict[Channel, Starts] = defaultdict(Starts)
        self._entries: WeakKeyDictionary[Start, _Entry] = WeakKeyDictionary()

    async def send(
        self, job: ClaimedJob, body: Object, sending: Sending, send: Send | None = None
    ) -> Call | Wait:
        """`sending` takes the body, and what to call at the reply's first output."""
        start = self._starts[job.channel].add(job.id, body)
        await asyncio.sleep(0)  # so that the jobs claimed with this one show what they share
        if start is None:
            return await sending(body, None)
        mark = job.channel.traits.cache_mark
        if not start.is_shared:
            return await sending(marked(body, start, mark, send), None)
        entry = self._entries.setdefault(start, _Entry())
        while entry.writing:
            if not await job.abortable("waiting", entry.writing.wait()):
                return Wait()
        body = marked(body, start, mark, send)
        if entry.length != len(start.text) or time.monotonic() - entry.used_at > _KEPT_FOR:
            return await _write(entry, len(start.text), body, sending)
        entry.used_at = time.monotonic()
        return await sending(body, None)


async def _write(entry: _Entry, length: int, body: Object, sending: Sending) -> Call | Wait:
    """If this call is turned away, the next in line takes its place."""
    entry.writing = writing = asyncio.Event()

    def let_others_go(*, written: bool = True) -> None:
        if writing.is_set():
            return
        if written:
            entry.length, entry.used_at = length, time.monotonic()
        entry.writing = None
        writing.set()

    timer = asyncio.get_running_loop().call_later(LONGEST_WAIT, let_others_go)
    got: Call | Wait = Wait()
    try:
        got = await sending(body, let_others_go)
        return got
    finally:
        timer.cancel()
        let_others_go(written=isinstance(got, Call) and not got.reply.unbilled)
