"""A claimed job's life: decide, do the step, store what came of it, and decide again."""

import asyncio
import time
from collections.abc import Iterable

from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.history import replay
from batchrunner.answer.waits import MAX_WORKERS_LOST
from batchrunner.core.call import Reply
from batchrunner.core.conversation import prompt_of
from batchrunner.core.errors import UsageError
from batchrunner.core.events import GivenUp, ToolResults
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Judge, Send, Step, UseTools, Wait
from batchrunner.functions.judging import Judging
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store.writes import Write
from batchrunner.worker.budget import Budgeter
from batchrunner.worker.claimed import ClaimedJob, Stop
from batchrunner.worker.live import LiveCalls
from batchrunner.worker.scouts import Scouts
from batchrunner.worker.settle import Delivery, leading_to, settle
from batchrunner.worker.stored import StoredReplies
from batchrunner.worker.uploads.source import Uploads


class JobRunner:
    """Each method does one step, and returns the next: None once the job has left this worker."""

    def __init__(
        self,
        stored: StoredReplies,
        live: LiveCalls,
        uploads: Uploads,
        budgeter: Budgeter,
        toolbox: Toolbox,
        judging: Judging,
        stop: Stop,
        running: Iterable[ClaimedJob],
    ) -> None:
        self._stored = stored
        self._live = live
        self._uploads = uploads
        self._budgeter = budgeter
        self._toolbox = toolbox
        self._judging = judging
        self._stop = stop
        self._running = running
        self._scouts = Scouts(self._send)
        self._at_work: dict[int, ClaimedJob] = {}

    async def run(self, job: ClaimedJob) -> None:
        earlier = self._at_work.get(job.id)
        if earlier and prompt_of(earlier.job.request) == prompt_of(job.job.request):
            # The job has come round again while its call is in flight. That may be its answer,
            # which only the next claim can read.
            await job.abortable("waiting", asyncio.wait([earlier.task]))
            await _store(job, job.write(), Wait())
            return
        self._at_work[job.id] = job
        try:
            await self._work(job)
        finally:
            if self._at_work.get(job.id) is job:
                del self._at_work[job.id]

    async def _work(self, job: ClaimedJob) -> None:
        step = await self._pick_up(job) if job.history or job.orphaned else job.decide()
        while step is not None:
            if isinstance(step, Send) and self._scouts.are_needed(job, step):
                step = await self._scouts.go(job)
            elif isinstance(step, Send):
                step = await self._send(job, step)
            elif isinstance(step, UseTools):
                step = await self._use_tools(job, step)
            elif isinstance(step, Judge):
                step = await self._judge(job, step)
            else:
                step = await _store(job, job.write(), step)

    async def _pick_up(self, job: ClaimedJob) -> Step | None:
        """Record what a dead worker was doing, and keep it from taking others down with it."""
        step, call = job.decide(), None
        # A line is bought by an upload, so none was in flight from the worker.
        if job.orphaned and not (job.where.lane.via == "batch" and isinstance(step, Send)):
            reply = Reply("interrupted", error="the worker died", cause="worker_lost")
            send = step if isinstance(step, Send) else Send("turn")
            evidence = Evidence(job.channel.traits, time.time())
            job.history.append(call := conclude(job.job, job.calls, send, reply, evidence))
            step = job.decide()
        if replay(job.job, job.history).used.workers_lost == MAX_WORKERS_LOST - 1:
            # Jobs that only ran beside a killer are on their last life too: one runs at a time,
            # and only once the commit below has released the others.
            job.on_last_life = not any(other.on_last_life for other in self._running)
            return await _store(job, job.write(call), step if job.on_last_life else Wait(1.0))
        return await _store(job, job.write(call), step) if call else step

    async def _send(self, job: ClaimedJob, send: Send) -> Step | None:
        channel = job.channel
        try:
            request = self._toolbox.as_offered(job.job)
            path, fields = channel.server.protocol.encode(request, send, channel.traits)
        except UsageError as error:  # the endpoint's protocol was changed after the submit
            write = job.add(GivenUp("rejected", f"it cannot be sent: {error}"))
            return await _store(job, write, job.decide())
        send.request_key = self._stored.key_of(job, request, send)
        stored = await self._stored.ask(job, request, send) if job.job.policy.reuse else None
        got = stored or await self._buy(job, send, path, fields)
        if not isinstance(got, Delivery):
            return got
        write, step = settle(job, send, got, self._budgeter.prices)
        return step if await job.store(write) == "stored" and write.then is None else None

    async def _buy(
        self, job: ClaimedJob, send: Send, path: str, fields: Object
    ) -> Delivery | Send | Wait | None:
        source = self._uploads if job.where.lane.via == "batch" else self._live
        if (body := await source.prepare(job, send, fields)) is None:
            return Wait()
        if self._budgeter.must_ask(job) and (other := await self._budgeter.ask(job, send, body)):
            return other
        return await source.ask(job, send, path, body)

    async def _use_tools(self, job: ClaimedJob, step: UseTools) -> Step | None:
        if self._stop.why:
            return Wait()
        using = self._toolbox.use(step.tool_calls, job.job.policy.use_tools)
        if (results := await job.abortable("working", using)) is None:
            return Wait()
        return await _store(job, job.add(ToolResults(results)), job.decide())

    async def _judge(self, job: ClaimedJob, step: Judge) -> Step | None:
        judging = self._judging.judge(job.job, job.calls, step)
        if (judgement := await job.abortable("working", judging)) is None:
            return Wait()
        return await _store(job, job.add(judgement), job.decide())


async def _store(job: ClaimedJob, write: Write, step: Step) -> Step | None:
    """Nothing is done before what led to it is stored."""
    result = await job.store(leading_to(write, step))
    return step if result == "stored" and write.then is None else None
