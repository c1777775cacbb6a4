"""Until a model has shown whether it can continue by prompt, a few jobs find out for the rest.

Jobs in flight together cannot learn from each other, and would all buy the same useless pieces.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from batchrunner.answer.continuation import prompts_mostly_fail
from batchrunner.core.call import PASSED, Call
from batchrunner.core.steps import Send, Step, Wait
from batchrunner.servers.server import Channel
from batchrunner.worker.claimed import ClaimedJob

_AT_ONCE = 12  # enough failures in a row to judge by

Sender = Callable[[ClaimedJob, Send], Awaitable[Step | None]]


class Scouts:
    def __init__(self, send: Sender) -> None:
        self._send = send
        self._places: dict[Channel, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_AT_ONCE)
        )
        self._joined: set[Channel] = set()

    def are_needed(self, job: ClaimedJob, send: Send) -> bool:
        """An upload takes hours, so its lines never wait for another's."""
        if send.method != "prompt" or job.where.lane.via != "live":
            return False
        return job.channel not in self._joined and not prompts_mostly_fail(job.channel.traits)

    async def go(self, job: ClaimedJob) -> Step | None:
        """Wait for a place, and keep it for as long as the job's calls are what will tell."""
        places = self._places[job.channel]
        if not await job.abortable("waiting", places.acquire()):
            return Wait()
        try:
            step: Step | None = job.decide()  # by what was learnt meanwhile
            while isinstance(step, Send) and self.are_needed(job, step):
                step = await self._send(job, step)
                if _is_joined(job.calls[-1]):
                    self._joined.add(job.channel)
            return step
        finally:
            places.release()


def _is_joined(call: Call) -> bool:
    return call.method == "prompt" and call.reply.outcome in PASSED and call.reply.cause != "missed"
