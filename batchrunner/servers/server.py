"""One server of an endpoint, and the line of calls to each of its models."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from batchrunner.answer import cuts, fallbacks
from batchrunner.config import Address
from batchrunner.core.call import BROKEN_OFF, PASSED, TURNED_AWAY, Call, Reply
from batchrunner.core.endpoint import Traits, traits_of
from batchrunner.core.hold import Hold
from batchrunner.core.options import Options
from batchrunner.pacing.allowances import Size, Ticket
from batchrunner.pacing.balance import AnswerRate, Rest
from batchrunner.pacing.evidence import Streak, Witnesses
from batchrunner.pacing.pacer import Pacers
from batchrunner.protocols import protocol_named
from batchrunner.protocols.limits import listing_for
from batchrunner.servers import advice
from batchrunner.servers.health import Health
from batchrunner.servers.http import Client
from batchrunner.servers.slots import Slots, slots_of

RETEST_EVERY = 30.0  # seconds between the calls that ask, under --watch, if a block still stands
_FEWEST_AHEAD = 24


class Server:
    def __init__(
        self, label: str, address: Address, options: Options, sockets: int, wake: Callable[[], None]
    ) -> None:
        self.label = label
        self.address = address
        self.endpoint = address.endpoint
        self.options = options
        self.protocol = protocol_named(self.endpoint.protocol)
        self.client = Client(address, self.protocol)
        self.pacers = Pacers(self.endpoint, options.share_of(options.concurrency), sockets)
        self.pacers.workers = options.processes
        self.health = Health(self.client, label, self._health_changed)
        self.channels: dict[str, Channel] = {}
        self.down_since: float | None = None  # the first sign of it since the last answer
        self.wake = wake

    def channel(self, model: str) -> "Channel":
        if model not in self.channels:
            self.channels[model] = Channel(self, model)
        return self.channels[model]

    @property
    def load(self) -> int:
        return sum(channel.load for channel in self.channels.values())

    @cached_property
    def slots(self) -> "asyncio.Task[Slots | None]":
        """Asked for only once a job needs to know."""
        return asyncio.create_task(slots_of(self.client, self.endpoint.base_url or ""))

    def listed_traits(self, model: str) -> Traits:
        listing = listing_for(model, self.health.listings or {})
        return traits_of(self.endpoint, listing, self.protocol.DEFAULT_LIMIT, model)

    async def close(self) -> None:
        self.health.close()
        if "slots" in vars(self):
            self.slots.cancel()
        await self.client.close()

    def _health_changed(self) -> None:
        if self.health.fault:
            self.down_since = self.down_since or time.monotonic()
        for channel in self.channels.values():
            channel.reread_listing()
        self.wake()


class Channel:
    """One model on one server: whether a call may go there now, and what its calls have shown."""

    def __init__(self, server: Server, model: str) -> None:
        self.server = server
        self.model = model
        self.traits = server.listed_traits(model)
        self.pacer = server.pacers.of(model)
        self.witnesses = Witnesses()
        self.rest, self.speed = Rest(), AnswerRate()
        self.claimed = 0  # jobs that are to be sent here
        self.latest_start: int | None = None  # of the last such job that had one
        self._aside = 0  # of those, the ones that wait for another to fill the cache
        self._freed = asyncio.Event()
        self._listed = server.health.listings is not None
        self._line = asyncio.Lock()
        self._busy_since: float | None = None  # the first sign of it since the last answer
        self._retest_at = math.inf

    @property
    def load(self) -> int:
        """The jobs that take up a slot."""
        return self.claimed - (self._aside and min(self._aside, self._look_ahead))

    @property
    def is_worth_a_wait(self) -> bool:
        is_sound = not (self.rest.is_due or self.suspicion or self.hold)
        return is_sound and self.claimed < self.pacer.window + 2 * self._look_ahead

    @contextmanager
    def standing_aside(self) -> Iterator[None]:
        self._aside += 1
        self.server.wake()
        try:
            yield
        finally:
            self._aside -= 1

    @property
    def hold(self) -> Hold | None:
        """Why calls do not go here just now."""
        server = self.server
        if fault := server.health.fault or self._block:
            proxied = server.client.proxied_loopback
            return advice.blocked(server.label, server.address, fault, self.model, proxied=proxied)
        return None

    @property
    def suspicion(self) -> Streak | None:
        """Blocked calls that may be a setting's fault, until probes have told."""
        blocks = self.witnesses.blocks
        return blocks if blocks.suspected_at is not None and not blocks.proven else None

    def given_up(self, now: float) -> Hold | None:
        """Why this run does not wait for it."""
        server, options = self.server, self.server.options
        if fault := server.health.fault:
            may_pass = fault.cause == "down" or options.watch  # a key or a certificate will not
            waited = now - (server.down_since or now)
            return None if may_pass and waited <= options.patience_for() else self.hold
        if self._block:
            return None if options.watch else self.hold
        patience = options.patience_for(busy=True)
        if self._busy_since and max(now, self.pacer.paused_until) - self._busy_since > patience:
            return advice.stays_busy(server.label, patience)
        return None

    def room(self, now: float) -> int:
        """How many more jobs to claim for it."""
        server = self.server
        if not server.health.known:
            return 0
        if server.health.fault or self._block:
            return int(self.is_open(now)) - self.claimed
        if self._busy_since and self.given_up(now):
            return 0
        return min(self.pacer.slots(now) - self.load, server.pacers.ceiling - server.load)

    def is_open(self, now: float) -> bool:
        if self.server.health.fault:
            return self.server.health.worth_a_call
        if self._block:
            return now >= self._retest_at
        return not (self._busy_since and self.given_up(now))

    def try_depart(self, size: Size, job_id: int) -> Ticket | None:
        """The quick way through, for when there is no line and no wait."""
        now = time.monotonic()
        if self._line.locked() or self.pacer.wait(now, size) > 0:
            return None
        return self._depart(now, size, job_id)

    async def depart(self, size: Size, job_id: int, may_go: Callable[[], bool]) -> Ticket | None:
        """Wait in line for the pacer. None means that `may_go` turned false meanwhile."""
        async with self._line:
            while may_go():
                wait = self.pacer.wait(now := time.monotonic(), size)
                if wait <= 0:
                    return self._depart(now, size, job_id)
                self._freed.clear()  # a call that ends gives back its slot, and maybe tokens
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, 0.25)):
                        await self._freed.wait()
        return None

    async def is_down(self, job_id: int, reply: Reply) -> bool:
        """Ask the server about itself, where the meaning of a reply depends on the answer."""
        health, witnesses = self.server.health, self.witnesses
        if reply.outcome == "output_limit" and health.listings is None:
            await health.surveyed()  # for the context window
        if reply.outcome != "dropped" or not (trouble := await health.surveyed()):
            return False
        if trouble.outcome == "blocked" or health.listings is not None:
            return True
        # The route has never worked, so only other jobs can tell.
        if witnesses.blame(job_id, reply, time.monotonic()):
            return False
        return witnesses.is_new(job_id) or witnesses.others_fail(job_id)

    def observe(self, job_id: int, call: Call, sent_at: float, *, probe: bool) -> None:
        server, reply = self.server, call.reply
        self._freed.set()
        if reply.outcome in TURNED_AWAY or reply.outcome in BROKEN_OFF:
            self._observe_fault(job_id, reply, sent_at, probe=probe)
            return
        self._busy_since = server.down_since = None
        if server.health.fault:
            server.health.come_back()
        if reply.outcome in PASSED or reply.outcome == "refused":
            self.witnesses.passed(job_id, sent_at)
            self.speed.answered(sent_at, time.monotonic())
        else:
            self.witnesses.forget(job_id)
        if call.method == "prompt" or reply.outcome not in PASSED:
            self.traits = fallbacks.learn(cuts.learn(self.traits, call), call)

    def reread_listing(self) -> None:
        if not self._listed and self.server.health.listings is not None:
            self._listed, self.traits = True, self.server.listed_traits(self.model)

    def forgive(self) -> None:
        """A person says that the fault is mended."""
        self.witnesses, self._busy_since = Witnesses(), None
        self.pacer.end_pause()

    @property
    def _look_ahead(self) -> int:
        """Opening more starts than these jobs have would push the earliest out of a small cache."""
        return max(self.pacer.window, _FEWEST_AHEAD)

    @property
    def _block(self) -> Reply | None:
        return self.witnesses.block if self.witnesses.is_blocked else None

    def _depart(self, now: float, size: Size, job_id: int) -> Ticket:
        self.server.health.worth_a_call, self._retest_at = False, math.inf
        return self.pacer.depart(now, size, job_id)

    def _observe_fault(self, job_id: int, reply: Reply, sent_at: float, *, probe: bool) -> None:
        server, now = self.server, time.monotonic()
        if server.options.watch:
            self._retest_at = now + RETEST_EVERY
        if reply.outcome == "interrupted":
            return
        self.witnesses.failed(job_id, reply, sent_at, now, self.claimed - 1, probe=probe)
        if reply.cause == "down":
            server.down_since = server.down_since or now
            # A route that has never worked is no reason to stop the jobs that pass.
            certain = reply.outcome == "blocked" or server.health.listings is not None
            if certain or self.witnesses.others_fail(job_id):
                server.health.go_down(reply)
        elif reply.outcome == "busy" and reply.cause != "own":
            self._busy_since = self._busy_since or now
