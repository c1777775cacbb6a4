"""The way to one endpoint: whether calls may go there now, and what is known of its server."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

import msgspec

from batchrunner import log
from batchrunner.config import Address
from batchrunner.core.call import PASSED, Call, Reply
from batchrunner.core.endpoint import Listing, Traits, traits_of
from batchrunner.core.job import Lane
from batchrunner.pacing.holds import Holds
from batchrunner.pacing.pacer import Pacer, Ticket
from batchrunner.protocols import protocol_named
from batchrunner.protocols.listing import listing_for, read_listings
from batchrunner.worker.http import Client
from batchrunner.worker.options import Options

_FIRST_PROBE, _SLOWEST_PROBE = 0.25, 5.0
_UNANSWERED = ("blocked", "dropped", "interrupted")


class Server:
    def __init__(
        self, name: str, address: Address, options: Options, sockets: int, wake: Callable[[], None]
    ) -> None:
        self.name = name
        self.endpoint = address.endpoint
        self.protocol = protocol_named(self.endpoint.protocol)
        self.client = Client(address, self.protocol)
        self.holds = Holds(name, address.key_source, address.url_source)
        self.pacer = Pacer(self.endpoint, options.concurrency, sockets)
        self.claimed = 0
        self.passed_at = 0.0  # since the epoch, to compare with a stored call's start
        self.down: str | None = None
        self._options = options
        self._wake = wake
        self._listings: dict[str, Listing] | None = None
        self._traits: dict[str, Traits] = {}
        self._trial = False  # one call may go to a server that seems down
        self._stuck_since: float | None = None  # the first sign of trouble since the last answer
        self._busy = False
        self._out_of_patience: str | None = None
        self._line = asyncio.Lock()
        self._survey: asyncio.Task[Reply | None] | None = None
        self._prober: asyncio.Task[None] | None = None
        self._opening = asyncio.create_task(self._open())

    def traits(self, model: str) -> Traits:
        if (traits := self._traits.get(model)) is None:
            listing = listing_for(model, self._listings or {})
            traits = traits_of(self.endpoint, listing, self.protocol.DEFAULT_LIMIT)
            self._traits[model] = traits
        return traits

    def room(self, leaving: int) -> int:
        """How many more jobs to claim, once `leaving` of those claimed are stored."""
        if not self._opening.done():
            return 0
        slots = int(self._trial) if self.down else self.pacer.slots(time.monotonic())
        return slots - self.claimed + leaving

    def hold_on(self, lane: Lane) -> str | None:
        """Why the run does not wait for this lane's jobs."""
        return self.holds.on(lane) or self._out_of_patience

    def closed_to(self, lane: Lane) -> bool:
        return bool(self.hold_on(lane) or (self.down and not self._trial))

    def try_depart(self, tokens: int) -> Ticket | None:
        """The quick way through, for when there is no line and no wait."""
        now = time.monotonic()
        if self._line.locked() or self.pacer.wait(now, tokens) > 0:
            return None
        self._trial = False
        return self.pacer.depart(now, tokens)

    async def depart(self, tokens: int, may_go: Callable[[], bool]) -> Ticket | None:
        """Wait in line for the pacer. None means that `may_go` turned false meanwhile."""
        async with self._line:
            while may_go():
                wait = self.pacer.wait(now := time.monotonic(), tokens)
                if wait <= 0:
                    self._trial = False
                    return self.pacer.depart(now, tokens)
                await asyncio.sleep(min(wait, 0.25))  # returned tokens may shorten the wait
        return None

    async def investigate(self, reply: Reply) -> None:
        """Ask the server about itself, where the meaning of a reply depends on the answer."""
        if reply.outcome == "dropped":
            if await self._surveyed():
                reply.cause = "down"
        elif reply.outcome == "output_limit" and self._listings is None:
            await self._surveyed()

    def observe(self, job_id: int, lane: Lane, call: Call, previous: Call | None) -> None:
        self.holds.observe(job_id, lane, call, previous)
        reply = call.reply
        if reply.cause == "down":
            self._go_down(reply)
        elif reply.outcome == "busy":
            self._busy, self._stuck_since = True, self._stuck_since or time.monotonic()
        elif reply.outcome not in _UNANSWERED:
            self._busy, self._stuck_since, self._out_of_patience = False, None, None
            if self.down:
                self._come_back()
            if reply.outcome in PASSED:
                self.passed_at = time.time()
            elif reply.cause == "prefill":
                prompted = msgspec.structs.replace(self.traits(lane.model), method="prompt")
                self._traits[lane.model] = prompted

    def check_patience(self, now: float) -> None:
        if self._stuck_since is None or not (self.down or self._busy):
            return
        patience = self._options.patience_for(busy=not self.down)
        if max(now, self.pacer.paused_until) - self._stuck_since > patience:
            self._out_of_patience = self.down or (
                f"Endpoint {self.name!r} stays busy past --patience ({patience:g} s). "
                "Check its rate limit and quota, then run again."
            )

    async def close(self) -> None:
        for task in (self._opening, self._prober, self._survey):
            if task:
                task.cancel()
        await self.client.close()

    async def _open(self) -> None:
        trouble = await self._surveyed()
        # A server may lack the route or fail on it; only one that takes no connection is closed.
        if trouble and trouble.outcome == "blocked":
            if trouble.cause == "down":
                self._go_down(trouble)
            else:
                self.holds.hold_all(trouble)
        self._wake()

    async def _surveyed(self) -> Reply | None:
        """What is wrong with the server, if anything. Callers at one time share one request."""
        if self._survey is None or self._survey.done():
            self._survey = asyncio.create_task(self._read_models())
        return await asyncio.shield(self._survey)

    async def _read_models(self) -> Reply | None:
        answer = await self.client.list_models()
        if isinstance(answer, Reply):
            return answer
        status, body = answer
        if status >= 500 and status != 501:  # 501 only says that there is no such route
            return Reply("dropped", http_status=status, cause="down")
        if self._listings is None:
            self._listings = read_listings(body)
            self._traits.clear()
        return None

    def _go_down(self, reply: Reply) -> None:
        self._busy, self._stuck_since = False, self._stuck_since or time.monotonic()
        if not self.down:
            self.down = self.holds.explain(reply)
            self._prober = asyncio.create_task(self._probe())

    def _come_back(self) -> None:
        log.event(logging.INFO, "endpoint is back", endpoint=self.name)
        self.down, self._trial, self._out_of_patience = None, False, None
        if self._prober:
            self._prober.cancel()
        self._wake()

    async def _probe(self) -> None:
        delay = _FIRST_PROBE
        while True:
            await asyncio.sleep(delay * random.uniform(0.75, 1.25))
            delay = min(2 * delay, _SLOWEST_PROBE)
            trouble = await self._surveyed()
            if trouble is None:
                return self._come_back()
            # Something answers, so it may be only this route that fails: a real call will tell.
            self._trial = trouble.outcome != "blocked"
            self._wake()
