"""A bound on the memory that log-probabilities take: they can be a thousand times their text."""

import asyncio

from batchrunner.core.call import Reply
from batchrunner.core.job import Request
from batchrunner.core.steps import Send
from batchrunner.worker.claimed import ClaimedJob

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
