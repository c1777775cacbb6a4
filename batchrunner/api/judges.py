"""Judging stored answers outside a run: the same decision and the same checks, but no call."""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from batchrunner.core.events import calls_in
from batchrunner.core.steps import Judge
from batchrunner.functions.judging import Judging
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store.history import Record

_AT_ONCE = 16  # each function that is running takes a thread

T = TypeVar("T")


class Judges:
    """It has a loop of its own, since its caller may be inside one, as in a notebook."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._judging = Judging(toolbox)
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def judge(self, records: Sequence[Record]) -> None:
        """Add a judgement to the new events of each that needs one. Raises UsageError."""
        steps = [(record, record.decide()) for record in records]
        if waiting := [(record, step) for record, step in steps if isinstance(step, Judge)]:
            tables = {table for one, _ in waiting for table in one.job.policy.functions()}
            self._toolbox.load(table for table in tables if not table.startswith("tools."))
            self._run(self._judge_all(waiting))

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

    async def _judge_all(self, waiting: Sequence[tuple[Record, Judge]]) -> None:
        await asyncio.gather(*(self._judge(*one) for one in waiting))

    async def _judge(self, record: Record, step: Judge) -> None:
        async with self._places:
            record.new.append(await self._judging.judge(record.job, calls_in(record.history), step))
