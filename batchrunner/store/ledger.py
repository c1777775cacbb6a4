"""Running totals of usage and cost. They outlast their jobs, since a cap must not forget."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.job import Lane
from batchrunner.core.money import Spend, unaccounted
from batchrunner.money import budget
from batchrunner.store import processes, sql, workers
from batchrunner.store.schema import batches, lanes, ledger, queue

_NOBODY = 0  # a worker's id, for what is entered without one

_Key = tuple[int, str, str, str, str]


class _Entry(Struct, gc=False):
    worker_id: int
    day: str
    batch_id: int
    model: str
    server: str
    via: str
    outcome: str
    calls: int = 0
    metered_calls: int = 0
    priced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0.0
    assumed_tokens: int = 0
    assumed_usd: float = 0.0

    def assume(self, spend: Spend) -> None:
        self.assumed_tokens += spend.tokens
        self.assumed_usd += spend.usd


class Entries:
    """What one group of calls adds to the ledger, on the day that it is stored."""

    def __init__(self, worker_id: int) -> None:
        self._worker_id = worker_id
        self._day = today().isoformat()
        self._entries: dict[_Key, _Entry] = {}

    def add_call(self, batch_id: int, lane: Lane, call: Call, reserved: Spend | None) -> None:
        reply = call.reply
        entry = self.under((batch_id, lane.model, call.server or "", call.via, reply.outcome))
        entry.calls += 1
        if call.via == "reused":  # its zeros are no bill
            return
        entry.metered_calls += reply.output_tokens is not None
        entry.input_tokens += reply.input_tokens or 0
        entry.output_tokens += reply.output_tokens or 0
        entry.cached_tokens += reply.cached_tokens or 0
        if reply.cost_usd is not None:
            entry.priced_calls += 1
            entry.cost_usd += reply.cost_usd
        if reserved:
            entry.assume(unaccounted(reply, reserved))

    def under(self, key: _Key) -> _Entry:
        if key not in self._entries:
            self._entries[key] = _Entry(self._worker_id, self._day, *key)
        return self._entries[key]

    def post(self, connection: Connection) -> None:
        if self._entries:
            rows = sql.as_json(list(self._entries.values()))
            connection.execute(_add(sql.is_postgres(connection)), {"records": rows})


def today() -> date:
    return datetime.now(UTC).date()


def write_off(connection: Connection, job_ids: Collection[int]) -> None:
    """Move here what dead workers reserved for jobs that may be about to leave the queue.

    A live worker's call is entered when it ends.
    """
    me, peers = processes.this_process(), workers.peers(connection)
    dead = [peer.id for peer in peers if not peer.live or processes.is_gone(me, peer.process)]
    lost = sa.and_(
        queue.c.job_id.in_(job_ids),
        queue.c.reserved_tokens.is_not(None),
        queue.c.orphaned | queue.c.worker_id.in_(dead),
    )
    reserved = (
        sa.select(lanes.c.batch_id, lanes.c.model, queue.c.reserved_usd, queue.c.reserved_tokens)
        .join_from(queue, lanes, lanes.c.id == queue.c.lane_id)
        .where(lost)
        .with_for_update(of=queue)
    )
    entries = Entries(_NOBODY)
    for batch_id, model, usd, tokens in connection.execute(reserved):
        entries.under((batch_id, model, "", "live", "interrupted")).assume(Spend(usd, tokens))
    connection.execute(queue.update().where(lost).values(reserved_usd=None, reserved_tokens=None))
    entries.post(connection)


def forget_deleted(connection: Connection) -> None:
    """Drop deleted batches' totals that no cap can count any more."""
    past = ledger.c.day < budget.first_day("month", today()).isoformat()
    connection.execute(
        ledger.delete().where(past, ledger.c.batch_id.not_in(sa.select(batches.c.id)))
    )


@cache
def _add(postgres: bool) -> Any:
    names = _Entry.__struct_fields__
    new = sql.records(postgres, **{name: ledger.c[name].type for name in names})
    # SQLite needs a WHERE to tell ON CONFLICT from a join's ON.
    insert = sql.upsert(postgres, ledger).from_select(names, sa.select(new).where(sa.true()))
    sums = {c.name: c + insert.excluded[c.name] for c in ledger.c if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=list(ledger.primary_key), set_=sums)
