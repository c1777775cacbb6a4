"""A job while this worker holds its claim, its way to the next group commit, and the run's stop."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeVar

from batchrunner import log
from batchrunner.answer.decide import decide
from batchrunner.core.call import Call
from batchrunner.core.events import Occurrence, calls_in
from batchrunner.core.steps import Step
from batchrunner.servers.http import Transfer
from batchrunner.servers.server import Channel
from batchrunner.store.claims import Claim
from batchrunner.store.lanes import OpenLane
from batchrunner.store.writes import Write, WriteResult

StoppedBy = Literal["signal", "deadline", "budget", "limit", "blocked", "exclusive"]


class Stop:
    def __init__(self, asked: Callable[[bool], None]) -> None:
        """`asked` is told of each request to stop, and whether it is the first."""
        self.why: StoppedBy | None = None
        self.grace_ends = math.inf
        self._asked = asked

    @property
    def is_leaving(self) -> bool:
        """Whether it must end soon. Short of its budget, it only starts nothing new."""
        return self.grace_ends < math.inf

    def ask(self, why: StoppedBy, grace: float = math.inf) -> None:
        """Start no new call, and give those in flight `grace` seconds."""
        first, self.why = self.why is None, self.why or why
        self.grace_ends = min(self.grace_ends, time.monotonic() + grace)
        self._asked(first)


T = TypeVar("T")

# A job can be aborted while it waits or works, but never while it stores.
Phase = Literal["waiting", "working", "storing"]
Pending = tuple["ClaimedJob", Write, "asyncio.Future[WriteResult]"]

_GROUP_CHARACTERS = 16_000_000
_SMALL_GROUP = 64  # not worth two commits

# To await between a call's stages, so that every other job that is ready runs first. A whole call's
# code outgrows the CPU's caches, where one stage's stays in them from job to job.
next_stage = partial(asyncio.sleep, 0)


class Outbox:
    """The writes that wait for a group commit."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._pending: list[Pending] = []
        self._wake = wake
        self._loop = asyncio.get_running_loop()

    def put(self, job: "ClaimedJob", write: Write) -> "asyncio.Future[WriteResult]":
        result: asyncio.Future[WriteResult] = self._loop.create_future()
        self._pending.append((job, write, result))
        self._wake()
        return result

    def take(self, jobs: int) -> list[Pending]:
        """The next group: half of the worker's `jobs` at most, so that the rest work meanwhile."""
        size = count = 0
        for _, write, _ in self._pending[: max(jobs // 2, _SMALL_GROUP)]:
            if size > _GROUP_CHARACTERS:
                break
            if call := write.call:
                size += len(call.reply.text) + len(call.reply.reasoning)
                size += len((call.reply.extra or {}).get("logprobs", ()))
            count += 1
        taken, self._pending = self._pending[:count], self._pending[count:]
        return taken


class ClaimedJob:
    phase: Phase = "storing"
    transfer: Transfer | None = None
    lost = False  # the claim is no longer this one's
    left = False  # its last write is on its way, so it needs no slot
    on_last_life = False
    unstored: Call | None = None  # paid for, so kept even if our code then fails
    aborted: str | None = None
    timed_out = False
    task: "asyncio.Task[None]"

    def __init__(
        self, claim: Claim, where: OpenLane, channel: Channel, outbox: Outbox, term: int
    ) -> None:
        self.id = claim.job_id
        self.job = claim.job
        self.history = claim.history
        self.orphaned = claim.orphaned
        self.size = claim.size
        self.variant = claim.variant
        self.start = claim.start
        self.probe = claim.probe
        self.entry = claim.entry  # in the ledger, for the send that is being made
        self.where = where
        self.channel = channel
        self.claimed_at = time.monotonic()
        self.term = term  # of the worker's lease, when a commit last found the claim held
        self._outbox = outbox

    @property
    def calls(self) -> list[Call]:
        return calls_in(self.history)

    def log(self, level: int, event: str, **fields: object) -> None:
        lane = self.where.lane
        log.event(level, event, batch=lane.batch, job_id=self.id, endpoint=lane.endpoint, **fields)

    def decide(self, *, waited: bool = True) -> Step:
        return decide(self.job, self.history, self.channel.traits, waited=waited)

    def write(self, call: Call | None = None, *events: Occurrence) -> Write:
        return Write(self.id, self.where.batch_id, self.where.lane, call, events=events)

    def add(self, *events: Occurrence) -> Write:
        self.history += events
        return self.write(None, *events)

    def store(self, write: Write) -> "asyncio.Future[WriteResult]":
        write.closes, self.entry, self.unstored = self.entry, None, None
        return self._outbox.put(self, write)

    def abort(self, why: str, *, timed_out: bool = False) -> None:
        if self.phase != "storing" and self.aborted is None:
            self.aborted, self.timed_out = why, timed_out
            self.task.cancel()

    async def abortable(self, phase: Phase, work: Awaitable[T]) -> T | None:
        """None if it was aborted."""
        self.phase, self.aborted = phase, None
        try:
            return await work
        except asyncio.CancelledError:
            if self.aborted is None or self.task.uncancel():  # the pool itself is going down
                raise
            return None
        finally:
            self.phase = "storing"
