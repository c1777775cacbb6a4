"""Before a lane's first upload: is there a Batch API at all, and do the settings give answers?"""

import asyncio
import logging
from collections import Counter
from functools import partial

from batchrunner import log
from batchrunner.core.call import Reply
from batchrunner.store import uploads
from batchrunner.store.lanes import OpenLane
from batchrunner.worker.holds import TrialKey, trial_key
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.context import Context
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.provider import Provider

SMALL_BATCH = 100
AT_A_TIME = 5
MOST_LIVE = 20


class FirstUploads:
    def __init__(self, context: Context) -> None:
        self.allowed: set[int] = set()
        self._context = context
        self._probes: dict[Provider, asyncio.Task[Reply | None]] = {}
        self._tried: Counter[TrialKey] = Counter()

    async def consider(self, where: OpenLane) -> None:
        context = self._context
        provider = context.provider(where.lane.endpoint)
        if provider not in self._probes:
            self._probes[provider] = asyncio.create_task(
                _probe(provider, context.options.patience_for())
            )
        if not (probe := self._probes[provider]).done():
            context.changed(where.id)
        elif trouble := probe.result():
            context.hold(where.id, advice.trouble(provider, where.lane, trouble))
            if context.options.watch:
                del self._probes[provider]
        elif provider.endpoint.batch_only or await self._has_passed_trial(where):
            self.allowed.add(where.id)

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()

    async def _has_passed_trial(self, where: OpenLane) -> bool:
        context, lane, scheduler = self._context, where.lane, self._context.scheduler
        if context.options.keep_going or 0 < (context.options.limit or 0) <= SMALL_BATCH:
            return True
        if not await context.database.read(uploads.is_untried, where, SMALL_BATCH):
            return True
        key = trial_key(lane)
        for twin in scheduler.lanes.values():
            if twin.lane.via == "live" and trial_key(twin.lane) == key:
                if hold := scheduler.holds.given_up(twin):
                    context.hold(where.id, hold)
                return False
        if self._tried[key] >= MOST_LIVE:
            streak = scheduler.holds.trial_of(lane).streak
            if streak.length < AT_A_TIME:  # cut or refused, which pauses no batch
                return True
            streak.probes_left = 0  # they came from all over the queue, so this is the proof
            del self._tried[key]
            return False
        if moved := await context.database.write(uploads.try_live, where, AT_A_TIME):
            log.event(
                logging.INFO,
                f"Trying {moved} jobs of batch {lane.batch!r} live, at full price, so that a bad "
                "setting does not cost a whole upload. --keep-going skips this.",
            )
            self._tried[key] += moved
            context.changed(where.id)
        return False


async def _probe(provider: Provider, patience: float) -> Reply | None:
    """Without a list, a create in doubt could never be settled."""
    try:
        await provider.repeat(partial(provider.api.page, None), patience)
    except Failed as failure:
        return failure.reply
    return None
