"""The limits on spending, and whether they have room for one more call."""

import math
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from msgspec import Struct, field

from batchrunner.core.money import Spend

Period = Literal["day", "month"]
Scope = Literal["month", "day", "run"]  # a run's is that of its batches, if it names any
Grant = Literal["stored", "wait_for_budget", "over_run", "over_day", "over_month"]

# A crash leaves every call in flight assumed billed, so they may hold a third of what is left.
_LEFT_PER_RESERVED = 3

_OVER: dict[Scope, Grant] = {"month": "over_month", "day": "over_day", "run": "over_run"}


class Limit(Struct, frozen=True):
    usd: float = math.inf
    tokens: float = math.inf

    def covers(self, spend: Spend) -> bool:
        return spend.usd <= self.usd and spend.tokens <= self.tokens


Budget = dict[Scope, Limit]  # the longest period first, since it says when work can resume


class Account(Struct):
    """Where one limit stands."""

    scope: Scope
    limit: Limit
    spent: Spend = field(default_factory=Spend)  # billed, or assumed to be
    in_flight: Spend = field(default_factory=Spend)
    uploaded: Spend = field(default_factory=Spend)  # at a provider, where it outlasts a crash

    def is_spent_for(self, ask: Spend) -> bool:
        return not self.limit.covers(self.spent + ask)

    def has_room_for(self, ask: Spend, *, uploading: bool) -> bool:
        live = self.in_flight + ask
        if self.in_flight.tokens and not uploading:
            live = Spend(live.usd * _LEFT_PER_RESERVED, live.tokens * _LEFT_PER_RESERVED)
        return self.limit.covers(self.spent + self.uploaded + live)


def budget_of(
    usd: float | None, tokens: int | None, per_day: float | None, per_month: float | None
) -> Budget:
    given: dict[Scope, tuple[float | None, int | None]] = {
        "month": (per_month, None),
        "day": (per_day, None),
        "run": (usd, tokens),
    }
    return {
        scope: Limit(*(math.inf if amount is None else amount for amount in amounts))
        for scope, amounts in given.items()
        if amounts != (None, None)
    }


def grant(accounts: Collection[Account], ask: Spend, *, uploading: bool) -> Grant:
    """Enter a call's worst case in the accounts, if all of them have room for it."""
    # What costs nothing may go on under a limit in dollars that has been lowered past the spend.
    accounts = [account for account in accounts if ask.usd or account.limit.tokens < math.inf]
    for account in accounts:
        if account.is_spent_for(ask):
            return _OVER[account.scope]
    if not all(account.has_room_for(ask, uploading=uploading) for account in accounts):
        return "wait_for_budget"
    for account in accounts:
        if uploading:
            account.uploaded += ask
        else:
            account.in_flight += ask
    return "stored"


def first_day(period: Period, day: date) -> date:
    return day.replace(day=1) if period == "month" else day


def renewal(period: Period, day: date) -> datetime:
    """When the period that holds `day` ends."""
    later = first_day(period, day) + timedelta(days=31 if period == "month" else 1)
    return datetime.combine(first_day(period, later), time(), UTC)
