"""What a worker says when money stops it: the cause, and the way out."""

import math
from datetime import date

from batchrunner.config import Config
from batchrunner.core.hold import Advice, Hold
from batchrunner.core.job import Lane
from batchrunner.money.budget import Budget, Entry, Shortfall, renewal

NO_LIMIT = (
    "a budget needs each job's worst case, and some have no output limit; submit them again with "
    "--max-tokens N --on-conflict update"
)


def no_price(budget: Budget, lane: Lane, config: Config) -> str:
    asker = "--max-cost" if budget.scope in ("run", "batch") else "[budget]"
    return (
        f'{asker} needs a price for {lane.model!r}; add [prices."{lane.model}"] with input and '
        f"output, in USD a million tokens (0 if it is free), to {config.path}"
    )


def no_room(short: Shortfall, entry: Entry, today: date) -> Hold:
    budget = short.budget
    cause = f"{_name(budget)} has no room for another call."
    if budget.scope == "run" or budget.scope == "batch":
        flags = ("--max-cost", "USD") * (budget.usd < math.inf)
        flags += ("--max-total-tokens", "N") * (budget.tokens < math.inf)
        higher = Advice("To go on, give a higher one:", ("run", *flags))
        return Hold("budget", cause, advice=(higher,), lifted_by="budget")
    if short.why == "too_dear":
        cause = (
            f"{_name(budget)} is less than one call of batch {entry.lane.batch!r} could cost "
            f"(${entry.spend.usd:,.4g}). Raise it in the config, or lower --max-tokens."
        )
        return Hold("budget", cause, lifted_by="config")
    when = renewal(budget.scope, today)
    cause += f" Work resumes on {when:%Y-%m-%d} at 00:00 UTC, or once you raise it in the config."
    return Hold("budget", cause, when.timestamp(), lifted_by="config")


def waits_for_room(lane: Lane) -> Hold:
    cause = (
        f"Batch {lane.batch!r} waits for room in the budget, until calls in flight or uploads "
        "give back what they have reserved."
    )
    return Hold("budget", cause, lifted_by="time")


def held_by_uploads(budget: Budget, trouble: str) -> Hold:
    cause = f"{_name(budget)} has no room until an upload is collected."
    return Hold("budget", f"{cause} {trouble or 'A later run goes on.'}", lifted_by="budget")


def _name(budget: Budget) -> str:
    if budget.scope in ("day", "month"):
        return f"The cap of ${budget.usd:,.12g} a {budget.scope} (max_cost_per_{budget.scope})"
    limits = {"--max-cost": budget.usd, "--max-total-tokens": budget.tokens}
    given = " ".join(f"{flag} {limit:.12g}" for flag, limit in limits.items() if limit < math.inf)
    return f"The budget ({given})"
