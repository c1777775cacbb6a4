"""Running totals of usage and cost. They outlast their jobs, since a cap must not forget.

Every send is entered before it leaves, as `out` and assumed at its worst case, in a row of the
worker or the upload that holds it. The commit that stores its bill takes that off again. Nothing
that happens to its job touches the row, and what a dead worker had out simply stays assumed.
"""

from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.job import Lane
from batchrunner.core.money import Spend
from batchrunner.money import budget
from batchrunner.money.budget import Entry
from batchrunner.money.costs import unaccounted
from batchrunner.store import sql, workers
from batchrunner.store.schema import batches, ledger

IS_OUT = ledger.c.outcome == sa.literal_column("'out'")  # as the partial index has it
_HAS_HOLDER = (ledger.c.worker_id < 0) | ledger.c.worker_id.in_(workers.LIVE_IDS)
# Somebody will yet store these sends' bills.
IS_PENDING = IS_OUT & (ledger.c.assumed_tokens > 0) & _HAS_HOLDER
# A line that dies with its worker has reached no upload, and so no provider.
_MAY_HAVE_LEFT = (ledger.c.assumed_tokens > 0) & (ledger.c.via == "live")
IS_SPENT = ~IS_OUT | (_MAY_HAVE_LEFT & ~_HAS_HOLDER)

_Key = tuple[int, int, str, str, str, str, str]


class _Row(Struct, gc=False):
    batch_id: int
    worker_id: int
    day: str
    model: str
    server: str
    via: str
    outcome: str
    run_id: int
    calls: int = 0
    metered_calls: int = 0
    priced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0.0
    assumed_tokens: int = 0
    assumed_usd: float = 0.0
    dearest_tokens: int = 0
    dearest_usd: float = 0.0

    def assume(self, spend: Spend, times: int = 1) -> None:
        self.assumed_tokens += times * spend.tokens
        self.assumed_usd += times * spend.usd


SUMS = [ledger.c[name] for name in _Row.__struct_fields__[8:-2]]


class Page:
    """What one transaction adds to the ledger. A bill counts on the day that it is stored."""

    def __init__(self, worker_id: int, run_id: int) -> None:
        self.worker_id = worker_id
        self.day = today().isoformat()
        self._run_id = run_id
        self._rows: dict[_Key, _Row] = {}

    def open(self, entry: Entry, times: int = 1) -> None:
        lane, holder = entry.lane, -entry.upload_id or self.worker_id
        key = entry.batch_id, holder, entry.day, lane.model, "", lane.via, "out"
        self._row(key).assume(entry.spend, times)

    def close(self, entry: Entry) -> None:
        self.open(entry, -1)

    def add_call(self, batch_id: int, lane: Lane, call: Call, entry: Entry | None) -> None:
        reply, server = call.reply, call.server or ""
        key = batch_id, self.worker_id, self.day, lane.model, server, call.via, reply.outcome
        row = self._row(key)
        row.calls += 1
        if call.via == "reused":  # its zeros are no bill
            return
        row.metered_calls += reply.output_tokens is not None
        row.input_tokens += reply.input_tokens or 0
        row.output_tokens += reply.output_tokens or 0
        row.cached_tokens += reply.cached_tokens or 0
        if reply.cost_usd is not None:
            row.priced_calls += 1
            row.cost_usd += reply.cost_usd
        if entry and (reply.outcome != "finished" or reply.usage_missing):
            row.assume(unaccounted(reply, entry.spend))
        if entry and entry.open_ended and reply.has_output:
            tokens = (reply.input_tokens or 0) + (reply.output_tokens or 0)
            row.dearest_tokens = max(row.dearest_tokens, tokens or entry.spend.tokens)
            row.dearest_usd = max(row.dearest_usd, reply.cost_usd or 0.0)

    def close_upload(self, connection: Connection, upload_id: int, *, billed: bool) -> None:
        """What it still has out was either never run, or `billed` with no word of how much."""
        left = ledger.delete().where(IS_OUT, ledger.c.worker_id == -upload_id)
        columns = ledger.c.batch_id, ledger.c.model, ledger.c.assumed_usd, ledger.c.assumed_tokens
        for batch_id, model, usd, tokens in connection.execute(left.returning(*columns)).all():
            if billed and tokens:
                key = batch_id, self.worker_id, self.day, model, "", "batch", "busy"
                self._row(key).assume(Spend(usd, tokens))
        self.post(connection)

    def post(self, connection: Connection) -> None:
        if self._rows:
            rows, self._rows = sql.as_json(list(self._rows.values())), {}
            connection.execute(_add(sql.is_postgres(connection)), {"records": rows})

    def _row(self, key: _Key) -> _Row:
        return self._rows.get(key) or self._rows.setdefault(key, _Row(*key, self._run_id))


def today() -> date:
    return datetime.now(UTC).date()


def is_known_spent(connection: Connection) -> sa.ColumnElement[bool]:
    """For a report, which need not wait out the lease of a worker that it knows to be dead."""
    me, peers = workers.this_process(), workers.peers(connection)
    gone = [peer.id for peer in peers if workers.is_gone(me, peer.process)]
    return IS_SPENT | (IS_OUT & _MAY_HAVE_LEFT & ledger.c.worker_id.in_(gone))


def adopt(connection: Connection, run_id: int, upload_ids: Collection[int]) -> None:
    """A run's own budget counts the uploads that it tends."""
    theirs = ledger.c.worker_id.in_([-upload_id for upload_id in upload_ids])
    connection.execute(ledger.update().where(IS_OUT, theirs).values(run_id=run_id))


def leave(connection: Connection, worker_id: int) -> None:
    settled = ledger.c.worker_id == worker_id, ledger.c.assumed_tokens == 0
    connection.execute(ledger.delete().where(IS_OUT, *settled))


def forget_deleted(connection: Connection) -> None:
    """Drop deleted batches' totals that no cap can count any more."""
    past = ledger.c.day < budget.first_day("month", today()).isoformat()
    deleted = ledger.c.batch_id.not_in(sa.select(batches.c.id))
    connection.execute(ledger.delete().where(past, deleted, ~IS_PENDING))


@cache
def _add(postgres: bool) -> Any:
    names = _Row.__struct_fields__
    new = sql.records(postgres, **{name: ledger.c[name].type for name in names})
    # SQLite needs a WHERE to tell ON CONFLICT from a join's ON.
    insert = sql.upsert(postgres, ledger).from_select(names, sa.select(new).where(sa.true()))
    greater = sa.func.greatest if postgres else sa.func.max
    changes = {column.name: column + insert.excluded[column.name] for column in SUMS}
    changes |= {name: greater(ledger.c[name], insert.excluded[name]) for name in names[-2:]}
    return insert.on_conflict_do_update(index_elements=list(ledger.primary_key), set_=changes)
