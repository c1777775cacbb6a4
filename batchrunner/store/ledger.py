"""Running totals of usage and cost, and the reservations that keep a run inside its budget."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Reply
from batchrunner.core.money import Budget, Spend, unaccounted
from batchrunner.store import sql
from batchrunner.store.schema import batches, lanes, ledger, queue

Grant = Literal["stored", "wait_for_budget", "over_budget"]


class _Entry(Struct, gc=False):
    batch_id: int
    worker_id: int
    outcome: str
    calls: int = 0
    metered_calls: int = 0
    priced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    assumed_tokens: int = 0
    assumed_usd: float = 0.0


class Entries:
    """What one group of calls adds to the ledger."""

    def __init__(self, worker_id: int) -> None:
        self._worker_id = worker_id
        self._entries: dict[tuple[int, str], _Entry] = {}

    def add(self, batch_id: int, reply: Reply, reserved: Spend | None) -> None:
        entry = self._entries.get((batch_id, reply.outcome))
        if entry is None:
            entry = _Entry(batch_id, self._worker_id, reply.outcome)
            self._entries[batch_id, reply.outcome] = entry
        entry.calls += 1
        entry.metered_calls += reply.output_tokens is not None
        entry.input_tokens += reply.input_tokens or 0
        entry.output_tokens += reply.output_tokens or 0
        if reply.cost_usd is not None:
            entry.priced_calls += 1
            entry.cost_usd += reply.cost_usd
        if reserved:
            assumed = unaccounted(reply, reserved)
            entry.assumed_tokens += assumed.tokens
            entry.assumed_usd += assumed.usd

    def post(self, connection: Connection) -> None:
        if self._entries:
            rows = sql.as_json(list(self._entries.values()))
            connection.execute(_add(sql.is_postgres(connection)), {"records": rows})


def reserve(
    connection: Connection,
    worker_id: int,
    names: Sequence[str],
    budget: Budget,
    asks: Mapping[int, Spend],
) -> dict[int, Grant]:
    """Reserve each job's worst case, if it fits beside all that is spent or reserved.

    With batch `names` that is theirs, by any worker at any time; without, this worker's own.
    """
    sql.lock(connection, sql.RESERVING)
    totals = {"spent": Spend(), "reserved": Spend()}
    for kind, usd, tokens in connection.execute(_totals(worker_id, names)):
        totals[kind] += Spend(usd or 0.0, int(tokens or 0))
    spent, promised = totals["spent"], totals["spent"] + totals["reserved"]

    grants: dict[int, Grant] = {}
    granted = []
    for job_id, ask in asks.items():
        if budget.covers(promised + ask):
            promised += ask
            granted.append({"job_id": job_id, "usd": ask.usd, "tokens": ask.tokens})
            grants[job_id] = "stored"
        else:
            grants[job_id] = "wait_for_budget" if budget.covers(spent + ask) else "over_budget"
    if granted:
        statement = _set_reserved(sql.is_postgres(connection))
        connection.execute(statement, {"records": sql.as_json(granted)})
    return grants


def _totals(worker_id: int, names: Sequence[str]) -> sa.CompoundSelect[*tuple[Any, ...]]:
    """One statement, so that a call being stored is seen as reserved or as spent, not neither."""
    named = sa.select(batches.c.id).where(batches.c.name.in_(names))
    their_lanes = sa.select(lanes.c.id).where(lanes.c.batch_id.in_(named))
    total, used = sa.func.sum, ledger.c
    spent: sql.Query = sa.select(
        sa.literal_column("'spent'"),
        total(used.cost_usd + used.assumed_usd),
        total(used.input_tokens + used.output_tokens + used.assumed_tokens),
    ).where(used.batch_id.in_(named) if names else used.worker_id == worker_id)
    # A dead worker's reservation will never be given back.
    kind = sa.literal_column("CASE WHEN orphaned THEN 'spent' ELSE 'reserved' END", sa.Text)
    reserved = (
        sa.select(kind, total(queue.c.reserved_usd), total(queue.c.reserved_tokens))
        .where(queue.c.reserved_tokens.is_not(None))
        .where(queue.c.lane_id.in_(their_lanes) if names else queue.c.worker_id == worker_id)
        .group_by(queue.c.orphaned)
    )
    return sa.union_all(spent, reserved)


@cache
def _add(postgres: bool) -> Any:
    names = _Entry.__struct_fields__
    new = sql.records(postgres, **{name: ledger.c[name].type for name in names})
    # SQLite needs a WHERE to tell ON CONFLICT from a join's ON.
    insert = sql.upsert(postgres, ledger).from_select(names, sa.select(new).where(sa.true()))
    sums = {c.name: c + insert.excluded[c.name] for c in ledger.c if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=list(ledger.primary_key), set_=sums)


@cache
def _set_reserved(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), usd=sa.Double(), tokens=sa.BigInteger())
    return (
        queue.update()
        .where(queue.c.job_id == new.c.job_id)
        .values(reserved_usd=new.c.usd, reserved_tokens=new.c.tokens)
    )
