"""llama.cpp keeps one prompt for each of its slots, and calls that run at once never share it.

So there the jobs of one start go one after another, and as many starts go at once as it has slots.
"""

import asyncio
from collections import Counter

import msgspec

from batchrunner.servers.http import LISTING_TIMEOUT, Client, Unreachable

_CROWD = 20  # so many jobs of one start repay reading it into a second slot
_MOST_READ = 2**20


class _Props(msgspec.Struct):
    total_slots: int = 0


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._in_use: Counter[int] = Counter()  # by start
        self._waiting: dict[int, list[asyncio.Event]] = {}

    async def take(self, start: int) -> bool:
        self._waiting.setdefault(start, []).append(turn := asyncio.Event())
        self._deal()
        try:
            return await turn.wait()
        except asyncio.CancelledError:
            if turn.is_set():
                self.leave(start)
            else:
                self._remove(start, turn)
            raise

    def leave(self, start: int) -> None:
        self._free += 1
        self._in_use -= Counter([start])
        self._deal(warm=start)

    def _deal(self, warm: int | None = None) -> None:
        while self._free:
            lines = self._waiting.items()
            starts = [start for start in self._waiting if start == warm]
            starts += (start for start in self._waiting if start not in self._in_use)
            starts += (start for start, line in lines if len(line) >= _CROWD)
            if not starts:
                return
            self._free, warm = self._free - 1, None
            self._in_use[starts[0]] += 1
            self._remove(starts[0], turn := self._waiting[starts[0]][0])
            turn.set()

    def _remove(self, start: int, turn: asyncio.Event) -> None:
        self._waiting[start].remove(turn)
        if not self._waiting[start]:
            del self._waiting[start]


async def slots_of(client: Client, base_url: str) -> Slots | None:
    """None if the server does not say how many it has, as behind a proxy."""
    url, body = f"{base_url.removesuffix('/v1')}/props", b""
    try:
        async with asyncio.timeout(LISTING_TIMEOUT), client.request("GET", url) as response:
            while len(body) < _MOST_READ and (chunk := await response.content.readany()):
                body += chunk
        count = msgspec.json.decode(body, type=_Props).total_slots
    except (Unreachable, TimeoutError, msgspec.DecodeError):
        return None
    return Slots(count) if count > 0 else None
