"""The usual source of replies: a call to a server, once the pacer allows it."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

import msgspec

from batchrunner.answer.conclude import Evidence
from batchrunner.core.call import Call, Reply
from batchrunner.core.job import Request
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.pacing.allowances import Size, Ticket, size_of
from batchrunner.protocols.limits import quota_in
from batchrunner.servers.http import Transfer
from batchrunner.worker.claimed import ClaimedJob, Stop, next_stage
from batchrunner.worker.database_thread import Lease
from batchrunner.worker.prompt_cache import PromptCache
from batchrunner.worker.settle import Delivery

MAX_BYTES = 12 * 2**20  # each is in memory a few times over, on its way to the database
_USUAL_BYTES = 50  # of one token with its score
_TEXT_BYTES = 8  # for a character, while a stream is still in its bits
_USUAL_TOKENS = 4096
_FADING = 0.95  # of the largest reply, with each later one


class ReplyRoom:
    """Lets in as many jobs as there is room for replies like the largest of late."""

    def __init__(self) -> None:
        self._jobs: set[ClaimedJob] = set()
        self._largest: float | None = None
        self._line = asyncio.Lock()
        self._changed = asyncio.Event()

    async def enter(self, job: ClaimedJob, send: Send) -> bool:
        """A job stays until it leaves the worker, as its replies do. False if it was aborted."""
        if job in self._jobs or not (scores := _scores_to_a_token(job.job.request)):
            return True
        at_most = (send.max_tokens or _USUAL_TOKENS) * scores * _USUAL_BYTES
        return bool(await job.abortable("waiting", self._wait(job, at_most)))

    async def _wait(self, job: ClaimedJob, at_most: int) -> bool:
        async with self._line:
            while len(self._jobs) * (self._largest or at_most) >= MAX_BYTES:
                self._changed.clear()
                await self._changed.wait()
        self._jobs.add(job)
        job.task.add_done_callback(lambda _: self._leave(job))
        return True

    def _leave(self, job: ClaimedJob) -> None:
        self._jobs.remove(job)
        if replies := [call.reply for call in job.calls if call.reply.has_output]:
            self._largest = max(sum(map(_size, replies)), _FADING * (self._largest or 0))
        self._changed.set()


def _size(reply: Reply) -> int:
    return 1 + len((reply.extra or {}).get("logprobs", ())) + _TEXT_BYTES * len(reply.text)


def _scores_to_a_token(request: Request) -> int:
    body = request.get("native", request)
    others = body.get("top_logprobs")
    return 1 + others if isinstance(others, int) and others > 0 else bool(body.get("logprobs"))


_encode = msgspec.json.Encoder().encode


class LiveCalls:
    def __init__(self, lease: Lease, stop: Stop) -> None:
        self._lease = lease
        self._stop = stop
        self._cache = PromptCache()
        self._room = ReplyRoom()

    async def prepare(self, job: ClaimedJob, send: Send, fields: Object) -> Object | None:
        """Before the budget, so that no job holds money while it waits for memory."""
        return fields if await self._room.enter(job, send) else None

    async def ask(self, job: ClaimedJob, send: Send, path: str, fields: Object) -> Delivery | Wait:
        """The reply, or how the job goes back to the queue without one."""
        if job.job.policy.cache_prompt or job.start:
            return await self._cache.send(job, fields, partial(self._call, job, send, path), send)
        return await self._call(job, send, path, fields, None)

    async def _call(
        self,
        job: ClaimedJob,
        send: Send,
        path: str,
        fields: Object,
        on_output: Callable[[], None] | None,
    ) -> Delivery | Wait:
        channel, body = job.channel, _encode(fields)
        size = size_of(fields, len(body), send.max_tokens)
        await next_stage()
        ticket = await self._wait_for_turn(job, size)
        if ticket is None:
            return Wait()

        server = channel.server
        evidence = Evidence(channel.traits, time.time(), server=server.endpoint.base_url)
        job.transfer = transfer = Transfer(ticket.sent_at, send, on_output)
        posting = server.client.post(path, body, channel.traits, transfer)
        reply = await job.abortable("working", posting)
        job.transfer, now = None, time.monotonic()
        if reply is None:
            reply = server.client.reply_so_far(transfer, job.aborted)
            evidence.stopped = not job.timed_out
        evidence.duration_ms = round((now - ticket.sent_at) * 1000)
        job.unstored = _as_sent(job, send, reply, evidence.started_at)

        if reply.outcome != "finished":
            job.log(logging.DEBUG, "call ended", outcome=reply.outcome, error=reply.error)
            if not evidence.stopped:
                await self._look_into(job, reply, evidence)
        quota = quota_in(transfer.headers, evidence.started_at)
        await next_stage()
        return Delivery(reply, evidence, (ticket, now, quota))

    async def _wait_for_turn(self, job: ClaimedJob, size: Size) -> Ticket | None:
        def may_send() -> bool:
            # After a freeze the job may be another worker's, and must not be bought twice.
            mine = not job.lost and self._lease.unbroken_since(job.term)
            return mine and not self._stop.why and job.channel.is_open(time.monotonic())

        if not may_send():
            return None
        return job.channel.try_depart(size, job.id) or await job.abortable(
            "waiting", job.channel.depart(size, job.id, may_send)
        )

    async def _look_into(self, job: ClaimedJob, reply: Reply, evidence: Evidence) -> None:
        channel = job.channel
        if not self._stop.why:
            down = await job.abortable("waiting", channel.is_down(job.id, reply))
            evidence.server_down, evidence.traits = bool(down), channel.traits
        if reply.cause != "down":
            evidence.blame = channel.witnesses.blame(job.id, reply, time.monotonic())


def _as_sent(job: ClaimedJob, send: Send, reply: Reply, started_at: float) -> Call:
    """What is kept if concluding fails: enough that a piece is never taken for a whole answer."""
    asked = send.kind, job.job.attempt, send.max_tokens, send.method, send.anchor
    return Call(reply, *asked, started_at=started_at, wording=send.wording, said=send.said)
