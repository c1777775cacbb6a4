"""Keeping a run inside its budget: each call's worst case is reserved before it is sent."""

import asyncio
import logging
from collections.abc import Collection

from batchrunner import log
from batchrunner.config import Config
from batchrunner.core import money
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.core.steps import Send, Wait
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.options import Options
from batchrunner.worker.prices import Prices
from batchrunner.worker.server import Channel
from batchrunner.worker.stop import Stop

MAX_SET_ASIDE = 100  # then it is the budget that is too small
_SET_ASIDE_FOR = 0.25


class Budgeter:
    def __init__(
        self, config: Config, options: Options, stop: Stop, running: Collection[int]
    ) -> None:
        self.budget = options.budget
        self.was_short = False  # a job has waited for room since this was last cleared
        self._stop = stop
        self._running = running
        self._moved = asyncio.Event()
        self._set_aside: set[int] = set()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.prices = Prices(config)
        self._config = config

    def vet(self, lane: Lane, channel: Channel) -> None:
        """Raise UsageError if the worst case of the lane's jobs cannot be known."""
        if not self.budget:
            return
        if not lane.limited and not channel.traits.default_limit:
            raise UsageError(
                "a budget needs each job's worst case, and some have no output limit; submit "
                "them again with --max-tokens N --on-conflict update"
            )
        price = self.prices.find(channel.server.endpoint, channel.traits, lane.model, 0)
        if self.budget.usd is not None and not price:
            raise UsageError(
                f'--max-cost needs a price for {lane.model!r}; add [prices."{lane.model}"] with '
                f"input and output, in USD a million tokens, to {self._config.path}"
            )

    def hold_on(self, lane: Lane) -> Hold | None:
        """Why none of the lane's jobs can be paid for just now."""
        return None

    async def reserve(self, job: ClaimedJob, send: Send, fields: object) -> Wait | None:
        """Reserve the call's worst case, or say how the job goes back to the queue."""
        assert self.budget
        channel, input_tokens = job.channel, money.most_input_tokens(fields)
        price = self.prices.highest(
            channel.server.endpoint, channel.traits, channel.model, input_tokens
        )
        write = job.write()
        write.reserve = job.reserved = money.worst_case(input_tokens, send.max_tokens or 0, price)
        if not self.budget.covers(write.reserve):
            return self._put_aside(job.id)
        while not self._stop.why:
            result = await job.store(write)
            if result == "over_budget":
                self._stop.ask("budget")
            if result != "wait_for_budget":
                return None if result == "stored" else Wait()
            self.was_short = True
            await job.abortable("waiting", self._moved.wait())
        return Wait()

    def stir(self) -> None:
        """Money may have been given back, so those that wait for some ask again."""
        self._moved.set()
        self._moved.clear()

    def _put_aside(self, job_id: int) -> Wait:
        """A job that alone is over the budget waits behind the others, and stops the run last."""
        if not self._set_aside:
            why = "a job could use more than the whole budget, so it stays queued"
            log.event(logging.WARNING, why, job_id=job_id)
        again = job_id in self._set_aside
        self._set_aside.add(job_id)
        no_others = again and self._set_aside.issuperset(self._running)
        if no_others or len(self._set_aside) > MAX_SET_ASIDE:
            self._stop.ask("budget")
        return Wait(_SET_ASIDE_FOR, to_back=not again)
