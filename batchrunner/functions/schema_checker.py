"""Checking answers against JSON schemas, in a process of its own.

A recursive `anyOf` can take time and memory that double with each level of an answer, inside
native code that nothing can interrupt. So the system ends that process, and the worker goes on.
"""

import asyncio
import os
import resource
import signal
import sys
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from batchrunner.answer import checks

MAX_MEMORY = 512 * 2**20  # and some multiple of the answer

_Question = tuple[bytes, "asyncio.Future[str | None]"]


class TooCostly(Exception):
    """The check ran out of time or memory."""


class SchemaChecker:
    """Questions are sent without waiting, and answered in order."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._asked: deque[_Question] = deque()
        self._process: asyncio.subprocess.Process | None = None
        self._listener: asyncio.Task[None] | None = None

    async def miss(self, schema: dict[str, Any], text: str) -> str | None:
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._asked.append((line := msgspec.json.encode([schema, text]) + b"\n", answer))
        if self._listener is None or self._listener.done():
            self._listener = asyncio.create_task(self._listen())
        elif self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(line)
        return await answer

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        while self._asked:
            try:
                status = await self._relay()
                late = status == -signal.SIGPROF
                cost = f"over {self._timeout:g} s" if late else "too much memory"
                fault: Exception = TooCostly(f"checking the schema took {cost}")
                if status > 0:  # not ended by a signal, so it is no answer's doing
                    fault = OSError(f"the schema checker exited with status {status}")
            except OSError as error:
                fault = error
            if self._asked and not (answer := self._asked.popleft()[1]).done():
                answer.set_exception(fault)

    async def _relay(self) -> int:
        """Start a process, pass on its answers until it ends, and return its exit status."""
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__, str(self._timeout)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the worker, which may still need it
        )
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.writelines([line for line, _ in self._asked])
            async for line in process.stdout:
                if not (answer := self._asked.popleft()[1]).done():
                    answer.set_result(msgspec.json.decode(line))
            return await process.wait()
        finally:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _serve(timeout: float) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    checks.schema_miss({}, "0")  # loads the validator, on no answer's time
    for line in sys.stdin.buffer:
        with suppress(ValueError):  # a lower limit is already set
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY + 32 * len(line), most))
        # Processor time, so that a busy machine fails no answer. With no handler, it ends us.
        signal.setitimer(signal.ITIMER_PROF, timeout)
        miss = checks.schema_miss(*msgspec.json.decode(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(msgspec.json.encode(miss and miss[: checks.MAX_MISS]) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
