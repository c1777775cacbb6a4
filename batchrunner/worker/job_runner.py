"""One claimed job, from its claim until it ends or goes back to the queue."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Literal, TypeVar

import msgspec

from batchrunner import log
from batchrunner.answer import cuts
from batchrunner.answer.chain import replay
from batchrunner.answer.decide import MAX_WORKERS_LOST, decide, given_up
from batchrunner.answer.release import Release, release_after
from batchrunner.core import money
from batchrunner.core.call import BROKEN_OFF, TURNED_AWAY, Call, Reply
from batchrunner.core.errors import UsageError
from batchrunner.core.job import wants_json
from batchrunner.core.steps import Ending, Send, Step, UseTools
from batchrunner.pacing.pacer import Ticket
from batchrunner.protocols.limits import quota_in
from batchrunner.store.claims import Claim
from batchrunner.store.lanes import OpenLane
from batchrunner.store.writes import Write
from batchrunner.worker.http import Transfer
from batchrunner.worker.server import Server

if TYPE_CHECKING:
    from batchrunner.worker.pool import Pool

T = TypeVar("T")

# A flight can be aborted while it waits or works, but never while it stores.
Phase = Literal["waiting", "working", "storing"]

_encode = msgspec.json.Encoder().encode


class JobRunner:
    phase: Phase = "storing"
    transfer: Transfer | None = None
    lost = False  # the claim is no longer this flight's
    term = 0  # of the worker's lease, when a commit last found the claim held
    on_last_life = False
    unstored: Call | None = None  # paid for, so kept even if this code then fails
    task: "asyncio.Task[None]"
    _aborted: str | None = None
    _timed_out = False
    _reserved: money.Spend | None = None
    _trial = False  # the latest call went to a server that seemed down

    def __init__(self, pool: "Pool", gate: Server, where: OpenLane, claim: Claim) -> None:
        self.gate = gate
        self.where = where
        self.job_id = claim.job_id
        self._pool = pool
        self._job = claim.job
        self._calls = claim.calls
        self._orphaned = claim.orphaned

    async def fly(self) -> None:
        step: Step | None = self._decide()
        if self._calls or self._orphaned:
            step = await self._pick_up(step)
        while step is not None:
            if isinstance(step, Send):
                step = await self._send(step)
            elif isinstance(step, UseTools):
                step = await self._use_tools(step)
            else:
                step = await self._end(step)

    def abort(self, why: str, *, timed_out: bool = False) -> None:
        if self.phase != "storing" and self._aborted is None:
            self._aborted, self._timed_out = why, timed_out
            self.task.cancel()

    async def store(self, write: Write) -> bool:
        """Wait for the group commit. Return whether the claim still held."""
        self.unstored = None
        return await self._pool.store(self, write) == "stored"

    def write(self, call: Call | None = None, then: Ending | Release | None = None) -> Write:
        return Write(self.job_id, self.where.batch_id, self.where.lane, call, then)

    def _decide(self) -> Step:
        return decide(self._job, self._calls, self.gate.traits(self.where.lane.model))

    async def _pick_up(self, step: Step | None) -> Step | None:
        """Record what a dead worker was doing, and keep it from taking others down with it."""
        call = None
        if self._orphaned:
            reply = Reply("interrupted", error="the worker died", cause="worker_lost")
            call = self._call(step if isinstance(step, Send) else Send("turn"), reply, time.time())
            self._calls.append(call)
            step = self._decide()
        losses = replay(self._job, self._calls).used.workers_lost
        then: Ending | Release | None = None
        if losses >= MAX_WORKERS_LOST and self._needs_judging(step):  # a check is the killer
            then = given_up(self._job, self._calls, "failed", "worker_lost")
        elif losses == MAX_WORKERS_LOST - 1:
            # Jobs that only flew beside a killer are on their last life too: one flies at a time,
            # and only once the commit below has released the others.
            self.on_last_life = not self._pool.has_last_life_flight()
            then = None if self.on_last_life else Release(delay=1.0)
        if call or then or self.on_last_life:
            held = await self.store(self.write(call, then))
            return step if held and then is None else None
        return step

    async def _send(self, send: Send) -> Step | None:
        gate, lane, job = self.gate, self.where.lane, self._job
        traits = gate.traits(lane.model)
        request = job.request
        if job.policy.use_tools:
            request = self._pool.toolbox.with_tools(request, job.policy.use_tools)
        try:
            path, fields = gate.protocol.encode(request, send, traits)
        except UsageError as error:  # the endpoint's protocol was changed after the submit
            unsent = self._call(send, Reply("rejected", error=str(error)), time.time())
            gate.holds.count_failure(lane, unsent)
            return Ending("failed", "rejected", detail=f"The request cannot be sent: {error}.")
        body = _encode(fields)

        if self._pool.budget and (release := await self._reserve(self._pool.budget, send, fields)):
            return await self._release(release)
        ticket = await self._wait_for_turn(len(body) // 4 + (send.max_tokens or 0))
        if ticket is None:
            return await self._release()

        started_at, self._trial = time.time(), gate.down is not None
        self.transfer = transfer = Transfer(ticket.sent_at)
        reply = await self._abortable("working", gate.client.post(path, body, traits, transfer))
        self.transfer = None
        if reply is None:
            reply = gate.client.reply_so_far(transfer, self._aborted)
            if reply.outcome == "dropped" and not self._timed_out:
                reply.outcome = "interrupted"
        now = time.monotonic()
        self.unstored = call = self._call(send, reply, started_at)
        call.duration_ms = round((now - ticket.sent_at) * 1000)

        gate.pacer.settle(ticket, reply, now, quota_in(transfer.headers, started_at))
        if reply.outcome != "finished" or send.method:
            await self._reconsider(call)
        gate.observe(self.job_id, lane, call, self._calls[-1] if self._calls else None)
        self._price(reply)
        return await self._record(call)

    async def _reserve(self, budget: money.Budget, send: Send, fields: object) -> Release | None:
        """Reserve the call's worst case, or say how the job goes back to the queue."""
        pool, lane = self._pool, self.where.lane
        input_tokens = money.most_input_tokens(fields)
        price = pool.prices.highest(
            self.gate.endpoint, self.gate.traits(lane.model), lane.model, input_tokens
        )
        write = self.write()
        write.reserve = self._reserved = money.worst_case(input_tokens, send.max_tokens or 0, price)
        if not budget.covers(write.reserve):
            return pool.set_aside(self.job_id)
        while not pool.stopped_by:
            verdict = await pool.store(self, write)
            if verdict == "over_budget":
                pool.stop("budget")
            if verdict != "wait_for_budget":
                return None if verdict == "stored" else Release()
            await self._abortable("waiting", pool.money_moved())
        return Release()

    async def _wait_for_turn(self, tokens: int) -> Ticket | None:
        if not self._may_send():
            return None
        return self.gate.try_depart(tokens) or await self._abortable(
            "waiting", self.gate.depart(tokens, self._may_send)
        )

    def _may_send(self) -> bool:
        # After a freeze the job may be another worker's, and must not be bought twice.
        mine = not self.lost and self._pool.lease.unbroken_since(self.term)
        return mine and not self._pool.stopped_by and not self.gate.closed_to(self.where.lane)

    async def _reconsider(self, call: Call) -> None:
        gate, reply = self.gate, call.reply
        if not self._pool.stopped_by:
            await self._abortable("waiting", gate.investigate(reply))
        cuts.reread(call, self._calls, gate.traits(self.where.lane.model))
        if reply.outcome == "busy" and self._calls and gate.passed_at > self._calls[-1].started_at:
            reply.cause = "passed_over"
        log.event(
            logging.DEBUG,
            "call ended",
            job_id=self.job_id,
            outcome=reply.outcome,
            error=reply.error,
        )

    def _price(self, reply: Reply) -> None:
        if reply.cost_usd is None and reply.input_tokens is not None:
            gate, model = self.gate, self.where.lane.model
            price = self._pool.prices.find(
                gate.endpoint, gate.traits(model), model, reply.input_tokens
            )
            reply.cost_usd = money.cost_of(reply, price) if price else None

    async def _record(self, call: Call) -> Step | None:
        """Store the call before anything else is done, with what follows if that is known."""
        self._calls.append(call)
        step = self._decide()
        then: Ending | Release | None = None
        if isinstance(step, Ending):
            if step.reason == "dropped":
                self.gate.holds.count_failure(self.where.lane, call)
            if not self._needs_judging(step):
                then = step
            elif not self._job.policy.functions():  # the user's code runs only once it is stored
                then = await self._pool.toolbox.judge(self._job, self._calls, step)
        elif call.reply.outcome in TURNED_AWAY or call.reply.outcome in BROKEN_OFF:
            used = replay(self._job, self._calls).used
            then = release_after(call.reply, used, random.uniform(0.5, 1.0), trial=self._trial)
        write = self.write(call, then)
        write.reserve = self._reserved  # the queue's record of it goes with a cancelled job
        return step if await self.store(write) and then is None else None

    async def _use_tools(self, step: UseTools) -> Step | None:
        results = None
        if not self._pool.stopped_by:
            using = self._pool.toolbox.use(step.tool_calls, self._job.policy.use_tools)
            results = await self._abortable("working", using)
        if results is None:
            return await self._release()
        asked = next(call for call in reversed(self._calls) if call.reply.outcome == "tool_use")
        write = self.write()
        write.tool_results = asked.tool_results = results
        return self._decide() if await self.store(write) else None

    async def _end(self, ending: Ending) -> Step | None:
        judged: Ending | None = ending
        if self._needs_judging(ending):
            judging = self._pool.toolbox.judge(self._job, self._calls, ending)
            judged = await self._abortable("working", judging)
        await self.store(self.write(then=judged or Release()))
        return None

    async def _release(self, how: Release | None = None) -> Step | None:
        await self.store(self.write(then=how or Release()))
        return None

    def _needs_judging(self, step: Step | None) -> bool:
        policy = self._job.policy
        return (
            bool(policy.checks or policy.confidence or wants_json(self._job.request))
            and isinstance(step, Ending)
            and step.status in ("succeeded", "review")
            and step.reason != "tool_use"
        )

    def _call(self, send: Send, reply: Reply, started_at: float) -> Call:
        echoed = send.method == "prefill" and self.gate.traits(self.where.lane.model).echoes_prefill
        attempt, limit = self._job.attempt, send.max_tokens
        return Call(
            reply, send.kind, attempt, limit, send.method, send.anchor, echoed, None, started_at
        )

    async def _abortable(self, phase: Phase, work: Awaitable[T]) -> T | None:
        self.phase, self._aborted = phase, None
        try:
            return await work
        except asyncio.CancelledError:
            if self._aborted is None or self.task.uncancel():  # the pool itself is going down
                raise
            return None
        finally:
            self.phase = "storing"
