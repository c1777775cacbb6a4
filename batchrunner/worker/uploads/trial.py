"""Before a lane's first upload: is there a Batch API at all, and do the settings give answers?"""

import asyncio
import logging

from msgspec.structs import replace

from batchrunner import log
from batchrunner.answer.reasons import REASONS
from batchrunner.core.events import calls_in
from batchrunner.core.hold import Scope
from batchrunner.store import trials
from batchrunner.store.lanes import OpenLane
from batchrunner.store.trials import AT_A_TIME, SMALL_BATCH
from batchrunner.worker.holds import TrialKey, failure_of, is_an_answer, trial_key
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.provider import Failed, Misshapen, Provider
from batchrunner.worker.uploads.task import Context


class Trials:
    def __init__(self, context: Context) -> None:
        self.passed: set[int] = set()  # lanes
        self._context = context
        self._probes: dict[Provider, asyncio.Task[Failed | None]] = {}
        self._ended_before: dict[TrialKey, int] = {}

    async def consider(self, where: OpenLane) -> None:
        context, lane = self._context, where.lane
        provider = context.provider(lane.endpoint)
        if provider not in self._probes:
            probing = provider.probe(context.options.patience_for())
            self._probes[provider] = asyncio.create_task(probing)
        if not (probe := self._probes[provider]).done():
            context.changed(where.id)
        elif failure := probe.result():
            trouble = advice.trouble(provider, lane, failure.reply)
            context.hold(
                lane, advice.other_shape(lane) if isinstance(failure, Misshapen) else trouble
            )
            if context.options.watch:
                del self._probes[provider]
        elif provider.endpoint.batch_only or await self._has_passed(where):
            self.passed.add(where.id)

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()

    async def _has_passed(self, where: OpenLane) -> bool:
        context, lane, scheduler = self._context, where.lane, self._context.scheduler
        if context.options.keep_going or 0 < (context.options.limit or 0) <= SMALL_BATCH:
            return True
        key = trial_key(lane)
        before = self._ended_before.get(key)
        got = await context.database.write(trials.advance, where, before)
        self._ended_before.setdefault(key, got.ended)
        if got.state == "under_way":
            twins = (w for w in scheduler.lanes.values() if trial_key(w.lane) == key)
            holds = (scheduler.holds.given_up(twin) for twin in twins if twin.lane.via == "live")
            if hold := next(filter(None, holds), None):
                context.hold(lane, replace(hold, scope=Scope()))
        elif got.state == "begun":
            cause = (
                f"Trying {AT_A_TIME} jobs of batch {lane.batch!r} live, at full price, so that a "
                "bad setting does not cost a whole upload. --keep-going skips this."
            )
            named = {"batch": lane.batch, "endpoint": lane.endpoint}
            level = logging.INFO if before is None else logging.DEBUG
            log.event(level, "trying jobs live", **named, jobs=AT_A_TIME, cause=cause)
            context.changed(where.id)
        elif got.state == "over":
            del self._ended_before[key]
            failures = [
                failure_of(one.ending, calls_in(one.history))
                for one in got.tried
                if one.ending and not is_an_answer(one.ending) and REASONS[one.ending.reason].mends
            ]
            if len(failures) < AT_A_TIME:  # cut or refused, which pauses no batch
                return True
            # They came from all over the queue, so this is the proof. Some may be another's.
            seen = scheduler.holds.trial_of(lane).streak.length
            scheduler.holds.pause(lane, failures[seen:])
        return got.state == "passed"
