"""A key that lapses, got anew from the endpoint's `api_key_command`."""

import asyncio
import math
import subprocess
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import aiohttp
from multidict import CIMultiDict

from batchrunner.core.call import Reply

TIMEOUT = 30
# A command may hand back a cached key that is about to lapse, so its age says little.
RENEW_AFTER = 300
_MAX_BYTES = 16_384

T = TypeVar("T")
Headers = CIMultiDict[str]


class KeyCommand:
    """Calls that need a new key at one time share one run. Nothing that it prints is ever shown."""

    def __init__(self, arguments: list[str], folder: Path) -> None:
        self.key: str | None = None
        self.runs = 0
        self.problem: str | None = None  # of the last run
        self.recent: deque[str] = deque(maxlen=16)  # to hide where a server quotes one back
        self._arguments = arguments
        self._folder = folder
        self._ran_at = -math.inf
        self._running: asyncio.Task[None] | None = None

    @property
    def stale(self) -> bool:
        return self.key is None or time.monotonic() - self._ran_at > RENEW_AFTER

    async def signed(self, send: Callable[[Headers], Awaitable[T]], headers: Headers) -> T | Reply:
        """Run `send` with the key, and again with a new one if its reply says that it lapsed."""
        if self.stale:
            await self.renew()
        last_try = False
        while self.key:
            runs, signed = self.runs, headers.copy()
            signed["Authorization"] = f"Bearer {self.key}"
            result = await send(signed)
            if last_try or not _turns_key_down(result):
                return result
            # A key that another call got meanwhile may have lapsed too, so it settles nothing.
            if last_try := runs == self.runs:
                await self.renew()
                if self.problem:
                    break
        error = f"api_key_command {self.problem}; run it by hand to see why"
        return Reply("blocked", error=error, cause="key")

    async def renew(self) -> None:
        """A failure leaves the old key in place, since it may still be good."""
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._renew())
        await asyncio.shield(self._running)

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def _renew(self) -> None:
        self.problem = None
        try:
            self.key = key = await self._run()
            self.recent.append(key)
        except TimeoutError:
            self.problem = f"gave no key in {TIMEOUT} s"
        except OSError as error:
            self.problem = f"could not start: {error.strerror}"
        except ValueError as error:
            self.problem = str(error)
        self.runs += 1
        self._ran_at = time.monotonic()

    async def _run(self) -> str:
        process = await asyncio.create_subprocess_exec(
            *self._arguments,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdout
        try:
            async with asyncio.timeout(TIMEOUT):
                output = b""
                while chunk := await process.stdout.read(_MAX_BYTES):
                    if len(output := output + chunk) > _MAX_BYTES:
                        raise ValueError("printed more than a key")
                status = await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
        key = output.strip().decode("ascii", "replace").removeprefix("Bearer ")
        if status:
            raise ValueError(f"ended with status {status}")
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise ValueError("printed more than a key")
        if not key:
            raise ValueError("printed nothing")
        return key


def _turns_key_down(result: object) -> bool:
    """Not every 403 does: a refusal is an answer, and is never sent again."""
    if isinstance(result, Reply):
        return result.cause in ("key", "forbidden") and result.unbilled
    return isinstance(result, aiohttp.ClientResponse) and result.status in (401, 403)
