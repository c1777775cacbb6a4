"""Entering each send in the ledger before it leaves, if every budget that binds it has room."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.core.money import Price
from batchrunner.core.options import Options
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Wait
from batchrunner.money import advice, costs
from batchrunner.money.budget import Budget, Entry, Shortfall
from batchrunner.money.prices import Prices
from batchrunner.servers.server import Channel
from batchrunner.store import budgets, ledger
from batchrunner.store.claims import Claim
from batchrunner.store.lanes import OpenLane
from batchrunner.worker.claimed import ClaimedJob, Stop
from batchrunner.worker.database_thread import DatabaseThread
from batchrunner.worker.hold_table import HoldTable

MAX_SET_ASIDE = 100  # then it is the budget that is too small
_SET_ASIDE_FOR = 0.25
_RETEST_AFTER = 300.0  # by then, under --watch, there may be cheaper jobs, or money given back
_USUAL_LIMIT = 4096  # for a send that has none, and so is under no budget


class Budgeter:
    def __init__(
        self,
        config: Config,
        options: Options,
        stop: Stop,
        running: Collection[int],
        table: HoldTable,
        database: DatabaseThread,
    ) -> None:
        usd, tokens = options.max_cost, options.max_total_tokens
        given = Budget("run", _or_no_limit(usd), _or_no_limit(tokens))
        self._has_limit = min(given.usd, given.tokens) < math.inf
        self.own = [given] if self._has_limit and not options.batches else []
        self.was_short = False  # a job has waited for room since this was last cleared
        self.short_at: dict[Lane, float] = {}  # the latest wait for room since the last grant
        self.awaited: set[int] = set()  # the uploads that have held room which a job needed
        self.idle_uploads: dict[int, str] = {}  # that this run will not collect, and any trouble
        self._options = options
        self._stop = stop
        self._running = running
        self._table = table
        self._database = database
        self._naming = options.batches * ((usd, tokens) != (None, None))  # until it is stored
        self._retest_after = _RETEST_AFTER if options.watch else math.inf
        self._day = ledger.today().isoformat()
        self._budgets: list[Budget] = []
        self._unbound: dict[int, OpenLane] = {}
        self._short_since: dict[Lane, float] = {}
        self._set_aside: set[int] = set()
        self._moved = asyncio.Event()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.prices = Prices(config)
        self._config, self._caps = config, config.caps
        self._tariffs: dict[Lane, tuple[Price | None, int]] = {}

    async def look(self, lanes: Iterable[OpenLane] = ()) -> bool:
        """Store the limits that this run was given, and read all. Return whether any changed."""
        options, before = self._options, self._budgets
        if self._caps or self._naming:
            limits = options.max_cost, options.max_total_tokens
            await self._database.write(budgets.keep, self._naming, *limits, self._caps)
            self._naming, self._caps = (), {}
        self._budgets = [*await self._database.read(budgets.read), *self.own]
        self._day = ledger.today().isoformat()
        self._unbound = {where.id: where for where in lanes if not self._binding(where.lane)}
        if changed := self._budgets != before:
            self._set_aside.clear()
        return changed

    def vet(self, lane: Lane, channel: Channel) -> None:
        """Raise UsageError if a budget binds the lane, and its worst case cannot be known."""
        price = self.prices.highest(channel.server.endpoint, channel.traits, lane.model, 0)
        if lane.via == "live":
            self._tariffs[lane] = price, channel.traits.default_limit or _USUAL_LIMIT
        for budget in self._binding(lane):
            free = price and not price.output and budget.tokens == math.inf
            if not (lane.limited or channel.traits.default_limit or free):
                raise UsageError(advice.NO_LIMIT)
            if not price and budget.usd < math.inf:
                raise UsageError(advice.no_price(budget, lane, self._config))

    def foresee(self, claim: Claim) -> Entry | None:
        """A new job that no budget binds is entered as it is claimed, which saves a commit."""
        where = self._unbound.get(claim.lane_id)
        is_new = not (claim.history or claim.orphaned)  # an orphan's lost call has its own entry
        if not (is_new and where and (tariff := self._tariffs.get(where.lane))):
            return None
        (price, limit), request = tariff, claim.job.request
        tokens = claim.size if _is_text(request) else costs.most_input_tokens(request)
        worst = costs.worst_case(tokens, request.get("max_tokens") or limit, price)
        return Entry(where.batch_id, where.lane, worst, self._day)

    def entry_for(self, job: ClaimedJob, send: Send, fields: Object) -> Entry:
        channel, lane, tokens = job.channel, job.where.lane, costs.most_input_tokens(fields)
        endpoint = channel.server.endpoint
        price = self.prices.highest(endpoint, channel.traits, lane.model, tokens, fields, lane.via)
        worst = costs.worst_case(tokens, send.max_tokens or _USUAL_LIMIT, price, fields)
        return Entry(job.where.batch_id, lane, worst, self._day, costs.uses_hosted_tools(fields))

    def must_ask(self, job: ClaimedJob) -> bool:
        """A line that no budget binds is entered as it is handed to its upload."""
        is_entered = job.entry or job.where.lane.via == "batch"
        return not (is_entered and job.where.id in self._unbound)

    async def ask(self, job: ClaimedJob, send: Send, fields: Object) -> Send | Wait | None:
        """Enter the send; or give a cheaper one, or say how the job goes back to the queue."""
        lane, entry = job.where.lane, self.entry_for(job, send, fields)
        while not self._stop.why and not self._table.on(lane):
            write = job.write()
            write.opens = entry
            short = await job.store(write)
            if not isinstance(short, Shortfall):
                job.entry = entry if short == "stored" else None
                self._short_since.pop(lane, None)
                self.short_at.pop(lane, None)
                return None if job.entry else Wait()
            if short.why in ("too_dear", "spent") and send.lower:
                return replace(send, max_tokens=send.lower[0], lower=send.lower[1:])
            if short.why == "too_dear":
                return self._put_aside(job, short, entry)
            if short.why == "spent":
                self._hold(short, entry)
            elif self._may_come(short, lane) and lane.via == "live":  # a line may wait for hours
                await job.abortable("waiting", self._moved.wait())
                continue
            break
        return Wait()

    def shortage(self, lane: Lane, longer_than: float) -> Hold | None:
        """A wait that ends by itself, once other calls have given back what they did not use."""
        waited = time.monotonic() - self._short_since.get(lane, math.inf)
        return advice.waits_for_room(lane) if waited > longer_than and not self._stop.why else None

    def stir(self) -> None:
        """Money may have been given back, so those that wait for some ask again."""
        self._moved.set()
        self._moved.clear()

    def _binding(self, lane: Lane) -> list[Budget]:
        return [budget for budget in self._budgets if budget.binds(lane)]

    def _may_come(self, short: Shortfall, lane: Lane) -> bool:
        """Whether the room that others hold is worth waiting for. If not, the lane is held."""
        self.awaited.update(short.uploads)
        if short.uploads and self.idle_uploads.keys() >= set(short.uploads):
            trouble = max(self.idle_uploads[upload_id] for upload_id in short.uploads)
            if trouble or lane.via == "live":
                hold = advice.held_by_uploads(short.budget, trouble)
                self._table.impose(lane, hold, self._retest_after)
                return False
        self.was_short, self.short_at[lane] = True, time.monotonic()
        self._short_since.setdefault(lane, time.monotonic())
        return True

    def _put_aside(self, job: ClaimedJob, short: Shortfall, entry: Entry) -> Wait:
        """A job that alone is over a limit waits behind the others, and stops the work last."""
        if not self._set_aside:
            job.log(
                logging.WARNING, "a job could use more than the whole budget, so it stays queued"
            )
        again = job.id in self._set_aside
        self._set_aside.add(job.id)
        no_others = again and self._set_aside.issuperset(self._running)
        if no_others or len(self._set_aside) > MAX_SET_ASIDE:
            self._hold(short, entry)
        return Wait(_SET_ASIDE_FOR, to_back=not again)

    def _hold(self, short: Shortfall, entry: Entry) -> None:
        """A limit that this run was given ends it. Any other holds only the jobs that it binds."""
        hold = advice.no_room(short, entry, ledger.today())
        self._table.impose(entry.lane, hold, self._retest_after)
        if self._has_limit and short.budget.scope == ("run" if self.own else "batch"):
            self._stop.ask("budget")


def _or_no_limit(limit: float | None) -> float:
    return math.inf if limit is None else limit


def _is_text(request: Object) -> bool:
    """Then its size bounds its tokens, and nothing need walk through it."""
    messages = request.get("messages", ())
    return "native" not in request and all(type(m.get("content")) is str for m in messages)
