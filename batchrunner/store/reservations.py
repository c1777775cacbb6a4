"""The worst cases of calls that have not ended, which keep every worker inside a budget."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.money import Spend
from batchrunner.money import budget
from batchrunner.money.budget import Account, Budget, Grant, Scope
from batchrunner.store import sql
from batchrunner.store.ledger import today
from batchrunner.store.schema import batches, lanes, ledger, lines, queue, uploads

_Condition = sa.ColumnElement[bool]
_IS_OPEN = uploads.c.stage != sa.literal_column("'closed'")  # as the partial index has it


class Reservation(Struct, gc=False):
    spend: Spend
    uploading: bool


def reserve(
    connection: Connection,
    worker_id: int,
    names: Sequence[str],
    limits: Budget,
    asks: Mapping[int, Reservation],
) -> dict[int, Grant]:
    """Reserve each job's worst case, if it fits beside all that is spent or reserved.

    A run's own limit counts its batches' spend by any worker at any time, or without `names`, this
    worker's. A day's or a month's counts the whole database.
    """
    sql.lock(connection, sql.RESERVING)
    accounts = {scope: Account(scope, limit) for scope, limit in limits.items()}
    standing = _standing(tuple(limits), worker_id, tuple(names), today())
    for scope, part, usd, tokens in connection.execute(standing):
        account = accounts[scope]
        setattr(account, part, getattr(account, part) + Spend(usd or 0.0, int(tokens or 0)))

    grants = {
        job_id: budget.grant(accounts.values(), ask.spend, uploading=ask.uploading)
        for job_id, ask in asks.items()
    }
    granted = [
        {"job_id": job_id, "usd": ask.spend.usd, "tokens": ask.spend.tokens}
        for job_id, ask in asks.items()
        if grants[job_id] == "stored"
    ]
    if granted:
        statement = _set_reserved(sql.is_postgres(connection))
        connection.execute(statement, {"records": sql.as_json(granted)})
    return grants


@lru_cache(maxsize=8)
def _standing(
    scopes: tuple[Scope, ...], worker_id: int, names: tuple[str, ...], day: date
) -> sa.CompoundSelect[*tuple[Any, ...]]:
    """One statement, so that a call being stored is seen as reserved or as spent, not neither."""
    named = sa.select(batches.c.id).where(batches.c.name.in_(names))
    parts: list[sql.Query] = []
    for scope in scopes:
        if scope != "run":
            since = budget.first_day(scope, day).isoformat()
            parts += _sums(scope, ledger.c.day >= since, sa.true(), sa.true())
        elif names:
            their_lanes = sa.select(lanes.c.id).where(lanes.c.batch_id.in_(named))
            entered, uploaded = (table.c.batch_id.in_(named) for table in (ledger, uploads))
            parts += _sums(scope, entered, queue.c.lane_id.in_(their_lanes), uploaded)
        else:
            parts += _sums(scope, *(t.c.worker_id == worker_id for t in (ledger, queue, uploads)))
    return sa.union_all(*parts)


def _sums(
    scope: Scope, entered: _Condition, claimed: _Condition, uploaded: _Condition
) -> list[sql.Query]:
    """Rows of a scope, a part of its `Account`, dollars and tokens."""

    def part(name: str, usd: sa.ColumnElement[Any], tokens: sa.ColumnElement[Any]) -> sql.Query:
        labels = (sa.literal_column(f"'{word}'", sa.Text) for word in (scope, name))
        return sa.select(*labels, sa.func.sum(usd), sa.func.sum(tokens))

    used, reserved = ledger.c, (queue.c.reserved_usd, queue.c.reserved_tokens)
    tokens = used.input_tokens + used.output_tokens + used.assumed_tokens
    held = (queue.c.reserved_tokens.is_not(None), claimed)
    return [
        part("spent", used.cost_usd + used.assumed_usd, tokens).where(entered),
        # A dead worker's reservation will never be given back.
        part("spent", *reserved).where(*held, queue.c.orphaned),
        part("in_flight", *reserved).where(*held, ~queue.c.orphaned, queue.c.worker_id > 0),
        # By its lines, since they may be billed though their jobs are cancelled or deleted.
        part("uploaded", lines.c.reserved_usd, lines.c.reserved_tokens).where(
            lines.c.upload_id.in_(sa.select(uploads.c.id).where(_IS_OPEN, uploaded))
        ),
    ]


@cache
def _set_reserved(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), usd=sa.Double(), tokens=sa.BigInteger())
    return (
        queue.update()
        .where(queue.c.job_id == new.c.job_id)
        .values(reserved_usd=new.c.usd, reserved_tokens=new.c.tokens)
    )
