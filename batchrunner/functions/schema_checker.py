"""Checking answers against JSON schemas, in a process of its own.

A recursive `anyOf` can take time and memory that double with each level of an answer, inside
native code that nothing can interrupt. So the system ends that process, and the worker goes on.
"""

import asyncio
import resource
import signal
import sys
import tempfile
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from batchrunner.answer import checks
from batchrunner.core.text import one_line

MAX_MEMORY = 512 * 2**20  # and some multiple of the answer

_READY = b"ready\n"
# Our own path comes last, since it may begin with a folder that has a `json.py` of the user's.
_MAIN = f"import sys; sys.path += sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)

_Question = tuple[bytes, "asyncio.Future[str | None]"]


class CheckerFailed(Exception):
    """It could not say whether the answer passes."""


class SchemaChecker:
    """Questions are sent without waiting, and answered in order."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._asked: deque[_Question] = deque()
        self._input: asyncio.StreamWriter | None = None  # once the process is ready
        self._listener: asyncio.Task[None] | None = None

    async def miss(self, schema: dict[str, Any], text: str) -> str | None:
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._asked.append((line := msgspec.json.encode([schema, text]) + b"\n", answer))
        if self._listener is None or self._listener.done():
            self._listener = asyncio.create_task(self._listen())
        elif self._input and not self._input.is_closing():
            self._input.write(line)
        return await answer

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        spared = None  # a question whose process was ended from outside is asked once more
        while self._asked:
            try:
                status, last_words = await self._relay()
            except Exception as error:  # whatever it is, nobody may be left waiting
                why = f"the schema checker cannot run: {error}; mend that, and `recheck` the batch"
                self._fail(len(self._asked), why)
                continue
            if self._asked and status in _FROM_OUTSIDE and spared is not self._asked[0]:
                spared = self._asked[0]
            elif self._asked:
                self._fail(1, self._cause(status, last_words))

    def _fail(self, count: int, why: str) -> None:
        for _ in range(count):
            if not (answer := self._asked.popleft()[1]).done():
                answer.set_exception(CheckerFailed(why))

    def _cause(self, status: int, last_words: str) -> str:
        if status > 0 and "MemoryError" not in last_words:
            return f"the schema checker exited with status {status}: {last_words}"
        cost = f"over {self._timeout:g} s" if status == -signal.SIGPROF else "too much memory"
        return (
            f"checking the schema took {cost}; simplify the schema, as by a `const` that tells "
            "the branches of an `anyOf` apart"
        )

    async def _relay(self) -> tuple[int, str]:
        """Start a process, and pass on its answers. Return its exit status and its last words."""
        with tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _MAIN, str(self._timeout), *map(str, sys.path)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for the worker, which may still need it
            )
            try:
                started = await self._converse(process)
                status = await process.wait()
            finally:
                self._input = None
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
            errors.seek(0)
            last_words = one_line(errors.read().decode(errors="replace").strip().split("\n")[-1])
        if not started:
            raise OSError(f"{sys.executable} exited with status {status} ({last_words})")
        return status, last_words

    async def _converse(self, process: asyncio.subprocess.Process) -> bool:
        """Until it ends. Return whether it had become ready."""
        assert process.stdin
        assert process.stdout
        async for line in process.stdout:
            if self._input:
                if not (answer := self._asked.popleft()[1]).done():
                    answer.set_result(msgspec.json.decode(line))
            elif line.endswith(_READY):  # a site's own start-up code may print before it
                self._input = process.stdin
                self._input.writelines([line for line, _ in self._asked])
        return self._input is not None


def serve(timeout: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    checks.schema_miss({}, "0")  # loads the validator, on no answer's time
    print(_READY.decode(), end="", flush=True)
    for line in sys.stdin.buffer:
        with suppress(ValueError):  # a lower limit is already set
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY + 32 * len(line), most))
        # Processor time, so that a busy machine fails no answer. With no handler, it ends us.
        signal.setitimer(signal.ITIMER_PROF, float(timeout))
        miss = checks.schema_miss(*msgspec.json.decode(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(msgspec.json.encode(miss and miss[: checks.MAX_MISS]) + b"\n")
        sys.stdout.buffer.flush()
