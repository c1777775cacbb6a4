"""Keeping a run inside its budget: each call's worst case is reserved before it is sent."""

import asyncio
import logging
import math
import time
from collections.abc import Collection

from batchrunner import log
from batchrunner.config import Config
from batchrunner.core import money
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.core.options import Options
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.money import budget
from batchrunner.money.budget import Period
from batchrunner.money.prices import Prices
from batchrunner.servers.server import Channel
from batchrunner.store import ledger
from batchrunner.worker.claimed import ClaimedJob
from batchrunner.worker.stop import Stop

MAX_SET_ASIDE = 100  # then it is the budget that is too small
_SET_ASIDE_FOR = 0.25
_TOO_DEAR_FOR = 600.0  # by then, under --watch, cheaper jobs may have joined the lane
_PERIODS: dict[str, Period] = {"over_day": "day", "over_month": "month"}


class Budgeter:
    def __init__(
        self, config: Config, options: Options, stop: Stop, running: Collection[int]
    ) -> None:
        self.was_short = False  # a job has waited for room since this was last cleared
        self._options = options
        self._stop = stop
        self._running = running
        self._moved = asyncio.Event()
        self.configure(config)

    def configure(self, config: Config) -> None:
        options, caps = self._options, config.caps
        self.budget = budget.budget_of(
            options.max_cost,
            options.max_total_tokens,
            caps.max_cost_per_day,
            caps.max_cost_per_month,
        )
        self.prices = Prices(config)
        self._config = config
        self._set_aside: set[int] = set()
        self._holds: dict[Lane, tuple[Hold, float]] = {}  # and when to try again
        self._short_since: dict[Lane, float] = {}  # the first wait for room since the last grant

    def vet(self, lane: Lane, channel: Channel) -> None:
        """Raise UsageError if the worst case of the lane's jobs cannot be known."""
        if not self.budget:
            return
        options = self._options
        price = self.prices.find(channel.server.endpoint, channel.traits, lane.model, 0)
        free = price and not price.output and options.max_total_tokens is None
        if not (lane.limited or channel.traits.default_limit or free):
            raise UsageError(
                "a budget needs each job's worst case, and some have no output limit; submit "
                "them again with --max-tokens N --on-conflict update"
            )
        if not price and any(limit.usd < math.inf for limit in self.budget.values()):
            asker = "[budget]" if options.max_cost is None else "--max-cost"
            raise UsageError(
                f'{asker} needs a price for {lane.model!r}; add [prices."{lane.model}"] with input '
                f"and output, in USD a million tokens (0 if it is free), to {self._config.path}"
            )

    def hold_on(self, lane: Lane) -> Hold | None:
        """Why none of the lane's jobs can be paid for just now."""
        hold, until = self._holds.get(lane, (None, 0.0))
        return hold if hold and time.time() < until else None

    def shortage(self, lane: Lane, longer_than: float) -> Hold | None:
        """A wait that ends by itself, once other calls have given back what they did not use."""
        since = self._short_since.get(lane, math.inf)
        if self._stop.why or time.monotonic() - since <= longer_than:
            return None
        return Hold(
            "budget",
            f"Batch {lane.batch!r} waits for room in the budget, until calls in flight or uploads "
            "give back what they have reserved.",
        )

    async def reserve(self, job: ClaimedJob, send: Send, fields: Object) -> Wait | None:
        """Reserve the call's worst case, or say how the job goes back to the queue."""
        lane, write = job.where.lane, job.write()
        write.reserve = job.reserved = self._worst_case(job, send, fields)
        for scope, limit in self.budget.items():
            if not limit.covers(write.reserve):
                return self._put_aside(job, scope, write.reserve)
        while not self._stop.why and not self.hold_on(lane):
            result = await job.store(write)
            if result == "over_run":
                self._end_the_run(lane)
            elif period := _PERIODS.get(result):
                self._wait_for_the_next(period, lane)
            if result != "wait_for_budget":
                self._short_since.pop(lane, None)
                return None if result == "stored" else Wait()
            self.was_short = True
            self._short_since.setdefault(lane, time.monotonic())
            if lane.via == "batch":  # the money may be out for hours: no time to hold a claim
                break
            await job.abortable("waiting", self._moved.wait())
        return Wait()

    def stir(self) -> None:
        """Money may have been given back, so those that wait for some ask again."""
        self._moved.set()
        self._moved.clear()

    def _worst_case(self, job: ClaimedJob, send: Send, fields: Object) -> money.Spend:
        channel, input_tokens = job.channel, money.most_input_tokens(fields)
        endpoint = channel.server.endpoint
        price = self.prices.highest(endpoint, channel.traits, channel.model, input_tokens, fields)
        if price and job.where.lane.via == "batch":
            price = money.discounted(price, endpoint.batch_discount)
        return money.worst_case(input_tokens, send.max_tokens or 0, price)

    def _wait_for_the_next(self, period: Period, lane: Lane) -> None:
        if period in self.budget:  # the config may have changed meanwhile
            renewal = budget.renewal(period, ledger.today())
            message = (
                f"{self._cap(period)} has no room for another call. Work resumes on "
                f"{renewal:%Y-%m-%d} at 00:00 UTC, or once you raise it in {self._config.path}."
            )
            self._holds[lane] = Hold("budget", message, renewal.timestamp()), renewal.timestamp()

    def _put_aside(self, job: ClaimedJob, scope: budget.Scope, worst: money.Spend) -> Wait:
        """A job that alone is over a limit waits behind the others, and stops the work last."""
        if not self._set_aside:
            why = "a job could use more than the whole budget, so it stays queued"
            log.event(logging.WARNING, why, job_id=job.id)
        lane, again = job.where.lane, job.id in self._set_aside
        self._set_aside.add(job.id)
        no_others = again and self._set_aside.issuperset(self._running)
        if no_others or len(self._set_aside) > MAX_SET_ASIDE:
            if scope == "run":
                self._end_the_run(lane)
            elif not self.hold_on(lane):
                message = (
                    f"{self._cap(scope)} is less than one call of batch {lane.batch!r} could cost "
                    f"(${worst.usd:,.4g}). Raise it in {self._config.path}, or lower --max-tokens."
                )
                self._holds[lane] = Hold("budget", message), time.time() + _TOO_DEAR_FOR
        return Wait(_SET_ASIDE_FOR, to_back=not again)

    def _end_the_run(self, lane: Lane) -> None:
        options = self._options
        limits = {"--max-cost": options.max_cost, "--max-total-tokens": options.max_total_tokens}
        given = " ".join(f"{flag} {n:.12g}" for flag, n in limits.items() if n is not None)
        message = f"The budget ({given}) has no room for another call. To go on, give a higher one."
        self._holds[lane] = Hold("budget", message), math.inf
        self._stop.ask("budget")

    def _cap(self, period: Period) -> str:
        return f"The cap of ${self.budget[period].usd:,.12g} a {period} (max_cost_per_{period})"
