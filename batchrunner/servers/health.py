"""Whether a server answers at all, and what `GET /models` says of it."""

import asyncio
import logging
import random
from collections.abc import Callable

from batchrunner import log
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Listing
from batchrunner.protocols.limits import read_listings
from batchrunner.servers.http import Client

_FIRST_PROBE, _SLOWEST_PROBE = 0.25, 5.0


class Health:
    def __init__(self, client: Client, label: str, changed: Callable[[], None]) -> None:
        self.listings: dict[str, Listing] | None = None  # None until the route has worked
        self.fault: Reply | None = None  # why the server seems down
        self.worth_a_call = False  # something answers there, so one call may find out more
        self._client = client
        self._label = label
        self._changed = changed
        self._survey: asyncio.Task[Reply | None] | None = None
        self._prober: asyncio.Task[None] | None = None
        self._opening = asyncio.create_task(self._open())

    @property
    def known(self) -> bool:
        return self._opening.done()

    async def surveyed(self) -> Reply | None:
        """What is wrong with the server, if anything. Callers at one time share one request."""
        if self._survey is None or self._survey.done():
            self._survey = asyncio.create_task(self._read_models())
        return await asyncio.shield(self._survey)

    def go_down(self, fault: Reply) -> None:
        if not self.fault:
            self.fault = fault
            self._prober = asyncio.create_task(self._probe())

    def come_back(self) -> None:
        log.event(logging.INFO, "endpoint is back", endpoint=self._label)
        self.fault, self.worth_a_call = None, False
        if self._prober:
            self._prober.cancel()
        self._changed()

    def close(self) -> None:
        for task in (self._opening, self._prober, self._survey):
            if task:
                task.cancel()

    async def _open(self) -> None:
        trouble = await self.surveyed()
        # A server may lack the route or fail on it; only one that takes no connection is down.
        if trouble and trouble.outcome == "blocked":
            self.go_down(trouble)
        self._changed()

    async def _read_models(self) -> Reply | None:
        answer = await self._client.list_models()
        if isinstance(answer, Reply):
            return answer
        status, body = answer
        if status >= 500 and status != 501:  # 501 only says that there is no such route
            return Reply("dropped", http_status=status, cause="down")
        if self.listings is None:
            self.listings = read_listings(body)
            self._changed()
        return None

    async def _probe(self) -> None:
        delay = _FIRST_PROBE
        while True:
            await asyncio.sleep(delay * random.uniform(0.75, 1.25))
            delay = min(2 * delay, _SLOWEST_PROBE)
            trouble = await self.surveyed()
            if trouble is None:
                return self.come_back()
            self.worth_a_call = trouble.outcome != "blocked"  # it may be only this route that fails
            self._changed()
