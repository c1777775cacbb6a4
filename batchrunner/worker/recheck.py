"""Judging stored answers outside a run: the same decision and the same checks, but no call."""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from batchrunner.answer.decide import decide
from batchrunner.core.endpoint import Traits
from batchrunner.core.steps import Ending, Judge
from batchrunner.functions.judging import Judging
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store.recheck import Ended, Rechecked

_AT_ONCE = 16  # each function that is running takes a thread

T = TypeVar("T")


class Rechecker:
    """It has a loop of its own, since its caller may be inside one, as in a notebook."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._judging = Judging(toolbox)
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def judge(self, page: Sequence[Ended]) -> list[Rechecked]:
        return self._run(self._judge_all(page))

    def close(self) -> None:
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _stop(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}  # left by an interrupt
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._judging.close()

    async def _judge_all(self, page: Sequence[Ended]) -> list[Rechecked]:
        return list(filter(None, await asyncio.gather(*map(self._judge, page))))

    async def _judge(self, one: Ended) -> Rechecked | None:
        """None if its calls no longer lead to the answer that is stored."""
        no_more_calls = replace(one.job.policy, on_check_failed="fail", max_expansions=0)
        job = replace(one.job, policy=no_more_calls)
        latest = one.calls[-1]
        latest.judgement = None
        step = decide(job, one.calls, Traits())
        if isinstance(step, Judge):
            async with self._places:
                latest.judgement = await self._judging.judge(job, one.calls, step)
            step = decide(job, one.calls, Traits())
        if isinstance(step, Ending) and step.text == one.ending.text:
            return Rechecked(one, step, latest.judgement)
        return None
