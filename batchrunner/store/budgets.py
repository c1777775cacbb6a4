"""The budgets and caps that bind every worker, and where each stands in the ledger."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.money import Spend
from batchrunner.money import budget
from batchrunner.money.budget import Account, Budget, Entry, Period, Precedent, Shortfall
from batchrunner.store import holds, sql
from batchrunner.store.ledger import IS_PENDING, IS_SPENT, today
from batchrunner.store.schema import batches, budgets, ledger


def read(connection: Connection) -> list[Budget]:
    sharing: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for row in connection.execute(_all()):
        limits = (math.inf if limit is None else limit for limit in (row.usd, row.tokens))
        sharing[row.shared, row.scope, *limits] += [row.batch] if row.batch else []
    return [Budget(scope, usd, n, tuple(names)) for (_, scope, usd, n), names in sharing.items()]


def keep(
    connection: Connection,
    names: Sequence[str],
    max_cost: float | None,
    max_total_tokens: float | None,
    caps: Mapping[Period, float] = {},
) -> None:
    """Give the batches one budget together, and set the caps.

    None leaves a limit as it is, and infinity lifts it.
    """
    budget.vet(max_cost, max_total_tokens)
    names = sorted(set(names)) if (max_cost, max_total_tokens) != (None, None) else []
    if not (names or caps):
        return
    sql.lock(connection, sql.RESERVING)
    before = read(connection)
    for period, usd in caps.items():
        _put(connection, Budget(period, usd))
    if names:
        theirs = [one for one in before if set(one.batches) & set(names)]
        if max_cost is None:
            max_cost = min((one.usd for one in theirs), default=math.inf)
        if max_total_tokens is None:
            max_total_tokens = min((one.tokens for one in theirs), default=math.inf)
        _put(connection, Budget("batch", max_cost, max_total_tokens, tuple(names)))
    if read(connection) != before:
        for batch_id in connection.scalars(
            sa.select(batches.c.id).where(batches.c.name.in_(names))
        ).all():
            holds.lift(connection, batch_id, lambda hold: hold.lifted_by == "budget")


def standing(connection: Connection) -> list[Account]:
    return [_account(connection, one, 0) for one in read(connection)]


def reserve(
    connection: Connection, own: Sequence[Budget], run_id: int, entries: Sequence[Entry]
) -> list[Shortfall | None]:
    """Say which of the entries fit, beside all that is spent or out. The caller then opens those.

    `own` are the run's, which count only what its workers spend.
    """
    binding = [b for b in (*read(connection), *own) if any(b.binds(e.lane) for e in entries)]
    if not binding:
        return [None] * len(entries)
    sql.lock(connection, sql.RESERVING)
    accounts = [_account(connection, one, run_id) for one in binding]
    precedents: dict[tuple[int, str], Precedent] = {}
    found = []
    for entry in entries:
        key = entry.batch_id, entry.lane.model
        if entry.open_ended and key not in precedents:
            precedents[key] = _precedent(connection, *key)
        found.append(budget.grant(accounts, entry, precedents[key] if entry.open_ended else None))
    return found


def _put(connection: Connection, one: Budget) -> None:
    names = one.batches or ("",)
    connection.execute(
        budgets.delete().filter_by(scope=one.scope).where(budgets.c.batch.in_(names))
    )
    if min(one.usd, one.tokens) < math.inf:
        values = {
            "scope": one.scope,
            "shared": sql.as_json(one.batches),
            "usd": one.usd if one.usd < math.inf else None,
            "tokens": int(min(one.tokens, 2**62)) if one.tokens < math.inf else None,
        }
        connection.execute(budgets.insert(), [values | {"batch": name} for name in names])


def _account(connection: Connection, one: Budget, run_id: int) -> Account:
    account = Account(one)
    for holder, usd, tokens in connection.execute(_sums(one, run_id, today())):
        spend = Spend(usd or 0.0, int(tokens or 0))
        if holder is None:
            account.spent = spend
        elif holder > 0:
            account.in_flight += spend
        else:
            account.uploaded += spend
            account.uploads += (-holder,)
    return account


def _precedent(connection: Connection, batch_id: int, model: str) -> Precedent:
    columns = (
        ledger.c.dearest_usd,
        ledger.c.dearest_tokens,
        sa.case((IS_PENDING, ledger.c.worker_id)),
    )
    alike = sa.select(*columns).where(ledger.c.batch_id == batch_id, ledger.c.model == model)
    rows = connection.execute(alike.where(IS_PENDING | (ledger.c.dearest_tokens > 0))).all()
    usd, tokens = (max((row[at] for row in rows), default=0) for at in (0, 1))
    holders = [holder for *_, holder in rows if holder]
    return Precedent(Spend(usd, tokens), bool(holders), tuple(-h for h in holders if h < 0))


@cache
def _all() -> sql.Query:
    return budgets.select().order_by(budgets.c.scope, budgets.c.batch)


@lru_cache(maxsize=64)
def _sums(one: Budget, run_id: int, day: date) -> sa.CompoundSelect[*tuple[Any, ...]]:
    """One statement, so that a call being stored is seen as out or as spent, and not as neither."""
    used = ledger.c
    theirs: sa.ColumnElement[bool] = sa.true()
    since: sa.ColumnElement[bool] = sa.true()
    if one.scope == "run":
        theirs = used.run_id == run_id
    elif one.scope == "batch":
        theirs = used.batch_id.in_(sa.select(batches.c.id).where(batches.c.name.in_(one.batches)))
    else:
        since = used.day >= budget.first_day(one.scope, day).isoformat()
    sums = (
        sa.func.sum(used.cost_usd + used.assumed_usd),
        sa.func.sum(used.input_tokens + used.output_tokens + used.assumed_tokens),
    )
    return sa.union_all(
        sa.select(sa.null(), *sums).where(theirs, since, IS_SPENT),
        sa.select(used.worker_id, *sums).where(theirs, IS_PENDING).group_by(used.worker_id),
    )
