"""An endpoint's servers, and which of them a job goes to."""

import math
import time
from collections.abc import Callable, Sequence

from batchrunner.config import Address
from batchrunner.core.hold import Hold
from batchrunner.core.options import Options
from batchrunner.pacing.balance import most_held
from batchrunner.pacing.evidence import Streak
from batchrunner.servers.server import Channel, Server


class Route:
    def __init__(
        self,
        name: str,
        addresses: Sequence[Address],
        options: Options,
        sockets: int,
        wake: Callable[[], None],
    ) -> None:
        def label(address: Address) -> str:
            where = f" at {address.endpoint.base_url}" if len(addresses) > 1 else ""
            return f"Endpoint {name!r}{where}"

        self.name = name
        self.addresses = addresses
        self.endpoint = addresses[0].endpoint
        self.servers = [Server(label(one), one, options, sockets, wake) for one in addresses]
        self.waiting: dict[str, float] = {}  # each model's queued jobs, if servers share them
        self._channels: dict[str, list[Channel]] = {}

    def channels(self, model: str) -> list[Channel]:
        if model not in self._channels:
            self._channels[model] = [server.channel(model) for server in self.servers]
        return self._channels[model]

    def room(self, model: str) -> int:
        return sum(self._rooms(model).values())

    @property
    def spare(self) -> int:
        """The room under the servers' ceilings, which all their models share."""
        return sum(max(0, server.pacers.ceiling - server.load) for server in self.servers)

    def assign(self, model: str, before: str | None, start: int | None) -> Channel:
        """A server with room: the one that the job was on `before`, which has its prefix cached.

        Each server's window is as large as it can use, so work follows its speed. But a job with
        a long `start` waits for the server that has it, unless too many do already.
        """
        chosen, *others = channels = self.channels(model)
        if others:
            free = [channel for channel, room in self._rooms(model).items() if room] or channels
            warm = [channel for channel in free if channel.server.endpoint.base_url == before]
            if start:
                warm += (c for c in channels if c.latest_start == start and c.is_worth_a_wait)
            chosen = warm[0] if warm else min(free, key=lambda channel: channel.load)
            chosen.latest_start = start or chosen.latest_start
        chosen.claimed += 1
        return chosen

    def troubles(self, model: str) -> dict[str, Hold]:
        """What is wrong with each server, by its URL; or under "", if none is left."""
        channels = self.channels(model)
        holds = {c.server.endpoint.base_url or "": hold for c in channels if (hold := c.hold)}
        if len(holds) == len(channels):
            return {"": holds.pop(next(iter(holds)))} | holds
        return holds

    def given_up(self, model: str) -> Hold | None:
        """Why this run waits for none of the servers."""
        now = time.monotonic()
        holds = [channel.given_up(now) for channel in self.channels(model)]
        return holds[0] if all(holds) else None

    def suspicion(self, model: str) -> Streak | None:
        """Blocked calls that probes must explain, if no server is free of them."""
        streaks = [channel.suspicion for channel in self.channels(model) if not channel.hold]
        return streaks[0] if streaks and all(streaks) else None

    def pause_left(self, model: str) -> float:
        """The seconds until some server's rate limit lets a call go."""
        ends = min(channel.pacer.paused_until for channel in self.channels(model))
        return ends - time.monotonic()

    def next_call_in(self, model: str) -> float:
        """As `pause_left`, but also for the pace that the worker keeps of its own accord."""
        now = time.monotonic()
        return min(channel.pacer.next_call_in(now) for channel in self.channels(model))

    def is_limiting(self, now: float) -> bool:
        channels = (channel for channels in self._channels.values() for channel in channels)
        return any(channel.pacer.is_limiting(now) for channel in channels)

    @property
    def at_ceiling(self) -> int | None:
        return next(filter(None, (server.pacers.at_ceiling for server in self.servers)), None)

    async def close(self) -> None:
        for server in self.servers:
            await server.close()

    def _rooms(self, model: str) -> dict[Channel, int]:
        now, channels = time.monotonic(), self.channels(model)
        most = dict.fromkeys(channels, math.inf)
        # A failing server rests only while another works: if all fail, the batch is at fault.
        if len(channels) > 1 and (
            working := [c for c in channels if not (c.rest.is_due or c.hold)]
        ):
            left = self.waiting.get(model, math.inf) + sum(c.claimed for c in channels)
            most |= zip(working, most_held([c.speed.rate(now) for c in working], left), strict=True)
            most |= {c: c.rest.most_held(now) for c in channels if c.rest.is_due}
        return {c: int(max(0, min(c.room(now), most[c] - c.load))) for c in channels}
