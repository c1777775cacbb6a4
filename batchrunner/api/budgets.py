"""Budgets and caps for those who are no worker: where each stands, and changing a batch's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.engine import Connection

from batchrunner.core.errors import UsageError
from batchrunner.money.budget import Scope
from batchrunner.store import budgets, reads
from batchrunner.store.database import Database


@dataclass(frozen=True, kw_only=True)
class BudgetReport:
    """A stored limit, and what counts against it."""

    scope: Scope  # batch, day or month
    batches: list[str]  # that share it; none for a cap
    max_cost: float | None
    max_total_tokens: int | None
    spent_usd: float  # billed, or assumed to be
    spent_tokens: int
    reserved_usd: float  # the worst cases of calls in flight, and of lines at a provider


def reports(connection: Connection) -> list[BudgetReport]:
    return [
        BudgetReport(
            scope=one.budget.scope,
            batches=list(one.budget.batches),
            max_cost=one.budget.usd if one.budget.usd < math.inf else None,
            max_total_tokens=int(one.budget.tokens) if one.budget.tokens < math.inf else None,
            spent_usd=one.spent.usd,
            spent_tokens=one.spent.tokens,
            reserved_usd=(one.in_flight + one.uploaded).usd,
        )
        for one in budgets.standing(connection)
    ]


def set_budget(
    database: Database, names: Sequence[str], max_cost: float | None, max_total_tokens: float | None
) -> None:
    if not names:
        raise UsageError("Name the batch whose budget this is.")
    if (max_cost, max_total_tokens) == (None, None):
        raise UsageError("Give max_cost or max_total_tokens: a number, or math.inf for no limit.")
    with database.write() as connection:
        reads.batches_named(connection, names)
        budgets.keep(connection, names, max_cost, max_total_tokens)
