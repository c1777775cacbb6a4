"""The limits on spending, and whether they have room for one more send."""

import math
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from msgspec import Struct, field

from batchrunner.core.errors import UsageError
from batchrunner.core.job import Lane
from batchrunner.core.money import Spend

Period = Literal["day", "month"]
Scope = Literal["month", "day", "batch", "run"]

# A crash leaves every call in flight assumed billed, so they may hold a third of what is left.
_LEFT_PER_RESERVED = 3


class Budget(Struct, frozen=True):
    scope: Scope
    usd: float = math.inf
    tokens: float = math.inf
    batches: tuple[str, ...] = ()  # that share it, if it is a batch's

    def binds(self, lane: Lane) -> bool:
        return not self.batches or lane.batch in self.batches

    def covers(self, spend: Spend) -> bool:
        return spend.usd <= self.usd and spend.tokens <= self.tokens


class Entry(Struct, gc=False):
    """A send in the ledger: its worst case, from before it leaves until its bill is stored."""

    batch_id: int
    lane: Lane
    spend: Spend
    day: str = ""  # on which it counts if its worker dies
    open_ended: bool = False  # the provider runs tools for it, so it may cost more
    upload_id: int = 0  # that holds it, in place of a worker


class Shortfall(Struct, frozen=True):
    """Why a send may not leave."""

    budget: Budget
    why: Literal[
        "too_dear",  # it alone could cost more than the whole budget
        "spent",
        "uploads",  # hold the room, perhaps for a day
        "calls",  # in flight hold it
    ]
    uploads: tuple[int, ...] = ()


class Account(Struct):
    """Where one budget stands."""

    budget: Budget
    spent: Spend = field(default_factory=Spend)  # billed, or assumed to be
    in_flight: Spend = field(default_factory=Spend)
    uploaded: Spend = field(default_factory=Spend)  # at a provider, where it outlasts a crash
    uploads: tuple[int, ...] = ()

    def shortfall(self, entry: Entry) -> Shortfall | None:
        budget, ask = self.budget, entry.spend
        # What costs nothing may go on under a limit in dollars that was lowered past the spend.
        if not ask.usd and budget.tokens == math.inf:
            return None
        if not budget.covers(self.spent + ask):
            return Shortfall(budget, "spent" if budget.covers(ask) else "too_dear")
        if not budget.covers(self.spent + self.uploaded + ask):
            return Shortfall(budget, "uploads", self.uploads)
        live = self.in_flight + ask
        if self.in_flight.tokens and entry.lane.via == "live":
            live = Spend(live.usd * _LEFT_PER_RESERVED, live.tokens * _LEFT_PER_RESERVED)
        fits = budget.covers(self.spent + self.uploaded + live)
        return None if fits else Shortfall(budget, "calls")


class Precedent(Struct):
    """What a batch's open-ended calls to one model have cost."""

    dearest: Spend
    is_out: bool  # whether any send of the batch to that model is
    uploads: tuple[int, ...] = ()


def grant(
    accounts: Collection[Account], entry: Entry, precedent: Precedent | None
) -> Shortfall | None:
    """Add the entry to the accounts that bind it, if all of them have room.

    An open-ended one is first raised to the dearest before it. With none, it must go alone.
    """
    if not (own := [account for account in accounts if account.budget.binds(entry.lane)]):
        return None
    if precedent:
        spend, dearest = entry.spend, precedent.dearest
        entry.spend = Spend(max(spend.usd, dearest.usd), max(spend.tokens, dearest.tokens))
    found = [short for account in own if (short := account.shortfall(entry))]
    if precedent and precedent.is_out and not precedent.dearest.tokens:
        uploads = precedent.uploads
        found.append(Shortfall(own[0].budget, "uploads" if uploads else "calls", uploads))
    if found:
        return min(found, key=_weight)
    for account in own:
        account.in_flight += entry.spend
    if precedent:
        precedent.is_out = True
    return None


def vet(max_cost: float | None, max_total_tokens: float | None) -> None:
    """Infinity is no limit."""
    for flag, value in (("--max-cost", max_cost), ("--max-total-tokens", max_total_tokens)):
        if value is not None and not (type(value) in (int, float) and value >= 0):
            raise UsageError(f"{flag} must be a number, 0 or more.")


def first_day(period: Period, day: date) -> date:
    return day.replace(day=1) if period == "month" else day


def renewal(period: Period, day: date) -> datetime:
    """When the period that holds `day` ends."""
    later = first_day(period, day) + timedelta(days=31 if period == "month" else 1)
    return datetime.combine(first_day(period, later), time(), UTC)


def _weight(short: Shortfall) -> tuple[int, bool]:
    """The one that lasts longest says when work can resume."""
    lasting = ("too_dear", "spent", "uploads", "calls").index(short.why)
    return lasting, short.budget.scope != "month"
