"""A claimed job's life: decide, do the step, store what came of it, and decide again."""

import random
import time
from collections.abc import Iterable

from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.history import replay
from batchrunner.answer.reuse import as_billed, verdicts_on
from batchrunner.answer.waits import MAX_WORKERS_LOST
from batchrunner.core.call import Call, Reply
from batchrunner.core.errors import UsageError
from batchrunner.core.events import GivenUp, ToolResults
from batchrunner.core.steps import Ending, Judge, Send, Step, UseTools, Wait
from batchrunner.functions.judging import Judging
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store.writes import Write
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.live import LiveCalls
from batchrunner.worker.stop import Stop
from batchrunner.worker.stored import StoredReplies
from batchrunner.worker.uploads.source import Uploads


class JobRunner:
    """Each method does one step, and returns the next: None once the job has left this worker."""

    def __init__(
        self,
        stored: StoredReplies,
        live: LiveCalls,
        uploads: Uploads,
        toolbox: Toolbox,
        judging: Judging,
        stop: Stop,
        running: Iterable[ClaimedJob],
    ) -> None:
        self._stored = stored
        self._live = live
        self._uploads = uploads
        self._toolbox = toolbox
        self._judging = judging
        self._stop = stop
        self._running = running

    async def run(self, job: ClaimedJob) -> None:
        step = await self._pick_up(job) if job.history or job.orphaned else job.decide()
        while step is not None:
            if isinstance(step, Send):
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
        source = self._uploads if job.where.lane.via == "batch" else self._live
        send.request_key = self._stored.key_of(job, request, send)
        got = await self._stored.ask(job, request, send) if job.job.policy.reuse else None
        got = got or await source.ask(job, send, path, fields)
        if not isinstance(got, Call):
            return got
        job.history.append(got)
        if got.via == "reused":
            write = job.add(*verdicts_on(job.job, job.history, got))
            write.call = as_billed(got)
            return await _store(job, write, job.decide())
        write = job.write(got)
        write.reserve = job.reserved  # the queue's record of it goes with a cancelled job
        return await _store(job, write, job.decide(waited=False))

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
    """Nothing is done before what led to it is stored. A last step goes in the same commit."""
    if isinstance(step, Ending):
        write.then = step
    elif isinstance(step, Wait):
        write.then = Wait(step.delay + step.spread * random.uniform(0.5, 1.0), 0, step.to_back)
    return step if await job.store(write) == "stored" and write.then is None else None
