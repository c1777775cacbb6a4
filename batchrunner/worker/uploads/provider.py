"""One endpoint's Batch API: how often it is asked, and what its failures mean."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from batchrunner import log
from batchrunner.config import Address
from batchrunner.core.call import Reply
from batchrunner.protocols.batches import batch_api
from batchrunner.servers.http import Client
from batchrunner.worker.uploads.http import BatchHttp, Failed

T = TypeVar("T")

FIRST_POLL = 2.0
SLOWEST_POLL = 300.0
# How long a list may lag behind a create, or results behind the end of their batch.
LONGEST_LAG = 600.0
SHORTEST_LAG = 10.0
_POLLS_OF_LAG = 60
_WORTH_SAYING = 10.0  # seconds of repeating one request

NO_ROUTE = (404, 405, 501)
# What reading JSON of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Provider:
    def __init__(self, address: Address, client: Client, patience: float) -> None:
        self.address = address
        self.endpoint = address.endpoint
        self.http = BatchHttp(client)
        self.api = batch_api(self.endpoint, self.http)
        self._patience = patience

    @property
    def lag(self) -> float:
        """Whoever polls a server often expects it to be quick in this too."""
        fixed = self.endpoint.batch_poll_interval or LONGEST_LAG
        return min(LONGEST_LAG, max(SHORTEST_LAG, _POLLS_OF_LAG * fixed))

    @property
    def slowest_poll(self) -> float:
        return self.endpoint.batch_poll_interval or SLOWEST_POLL

    def intervals(self) -> Iterator[float]:
        interval = FIRST_POLL
        while True:
            yield self.endpoint.batch_poll_interval or interval
            interval = min(1.5 * interval, SLOWEST_POLL)

    async def once(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except MALFORMED as error:
            said = f"its reply is not that of a Batch API: {type(error).__name__}"
            raise Failed(Reply("dropped", error=said)) from None

    async def repeat(self, request: Callable[[], Awaitable[T]], patience: float | None = None) -> T:
        """Make a request that is safe to repeat, for as long as its trouble may pass."""
        patience = self._patience if patience is None else patience
        began, delay, said = time.monotonic(), min(self.slowest_poll, 1.0), False
        while True:
            try:
                return await self.once(request())
            except Failed as failure:
                reply = failure.reply
                wait = max(delay, reply.retry_after or 0)
                waited = time.monotonic() + wait - began
                if not may_pass(reply) or waited > patience:
                    raise
            if waited > _WORTH_SAYING and not said:
                log.event(logging.WARNING, f"waiting for a provider's Batch API{reply.evidence}")
                said = True
            await asyncio.sleep(wait)
            delay = min(2 * delay, self.slowest_poll, 30.0)


def may_pass(reply: Reply) -> bool:
    trouble = reply.outcome in ("busy", "dropped", "server_error") or reply.cause == "down"
    return trouble and reply.http_status not in NO_ROUTE
