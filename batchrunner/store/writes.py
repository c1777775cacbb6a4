"""Storing what a worker's jobs have done, as one group.

Each change of state is conditional on the worker still holding the claim. A call is stored
either way, because it was paid for: without the claim it is `late`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.events import Occurrence
from batchrunner.core.job import Doubt, Lane
from batchrunner.core.money import Spend
from batchrunner.core.steps import Ending, Wait
from batchrunner.core.upload import HandOver
from batchrunner.money.budget import Grant
from batchrunner.store import events, ledger, sql, uploads
from batchrunner.store.call_rows import CallRow, row_for
from batchrunner.store.schema import BACK_OF_THE_QUEUE, calls, endings, jobs, queue

WriteResult = Grant | Literal["lost"]


class Write(Struct, gc=False):
    job_id: int
    batch_id: int
    lane: Lane
    call: Call | None = None
    then: Ending | Wait | HandOver | None = None  # None keeps the claim
    events: Sequence[Occurrence] = ()  # after the call
    reserve: Spend | None = None  # asked for; beside a call, what was reserved for that
    lost: bool = False  # the worker already knows that this claim is gone


class EndingRow(Struct, omit_defaults=True, gc=False):
    job_id: int
    batch_id: int
    status: str
    reason: str
    output: str | None = None
    partial_output: str | None = None
    detail: str | None = None
    reasoning: str | None = None
    doubts: tuple[Doubt, ...] | None = None
    confidence: float | None = None


_HELD = msgspec.json.Decoder(list[tuple[int, int | bool, float | None, int | None]])


def store(
    connection: Connection, worker_id: int, writes: Sequence[Write], *, holder: int | None = None
) -> list[WriteResult]:
    """The claims are the worker's, unless it stores for another `holder`: an upload."""
    postgres = sql.is_postgres(connection)
    ids = sql.as_json([write.job_id for write in writes])
    asked = {"ids": ids, "worker": holder or worker_id}
    found = connection.execute(_held(postgres), asked).scalar_one()
    held = {row[0]: row for row in _HELD.decode(found)}

    results: list[WriteResult] = []
    on_time: list[CallRow] = []
    ended: list[EndingRow] = []
    requeued: list[dict[str, Any]] = []
    handed: dict[int, HandOver] = {}
    happened: dict[int, Sequence[Occurrence]] = {}
    entries = ledger.Entries(worker_id)
    for write in writes:
        job_id, call, then = write.job_id, write.call, write.then
        claim = None if write.lost else held.get(job_id)
        results.append("stored" if claim else "lost")
        if not claim:
            if call:
                _append_late(connection, row_for(job_id, write.lane, call, late=True))
                entries.add_call(write.batch_id, write.lane, call, write.reserve)
            continue
        _, orphaned, usd, tokens = claim
        if call:
            on_time.append(row_for(job_id, write.lane, call, late=False))
            reserved = Spend(usd or 0.0, tokens) if tokens else None
            entries.add_call(write.batch_id, write.lane, call, reserved)
        if write.events:
            happened[job_id] = write.events
        if isinstance(then, Ending):
            ended.append(ending_row(job_id, write.batch_id, then))
        elif isinstance(then, HandOver):
            handed[job_id] = then
        elif then:
            step_back = BACK_OF_THE_QUEUE * then.to_back
            requeued.append({"job_id": job_id, "delay": then.delay, "step_back": step_back})
        elif call and (orphaned or tokens):
            requeued.append({"job_id": job_id, "owner": worker_id, "delay": 0, "step_back": 0})

    if on_time:
        connection.execute(_append_calls(postgres, False), {"records": sql.as_json(on_time)})
    if requeued:
        connection.execute(_settle(postgres), {"records": sql.as_json(requeued)})
    uploads.hand_over(connection, worker_id, handed)
    events.append(connection, happened)
    end(connection, ended)
    entries.post(connection)
    return results


def ending_row(job_id: int, batch_id: int, ending: Ending) -> EndingRow:
    whole = ending.status == "succeeded"
    return EndingRow(
        job_id,
        batch_id,
        ending.status,
        ending.reason,
        ending.text if whole else None,
        None if whole else ending.text or None,
        ending.detail,
        ending.reasoning or None,
        ending.doubts or None,
        ending.confidence,
    )


def end(connection: Connection, rows: Sequence[EndingRow]) -> None:
    """Move jobs, whose queue rows the caller has locked, from the queue to their endings."""
    if rows:
        postgres = sql.is_postgres(connection)
        connection.execute(_add_endings(postgres), {"records": sql.as_json(rows)})
        connection.execute(_dequeue(postgres), {"ids": sql.as_json([row.job_id for row in rows])})


def _append_late(connection: Connection, row: CallRow) -> None:
    """One at a time, since the same group may hold another call of the same job."""
    statement = _append_calls(sql.is_postgres(connection), True)
    connection.execute(statement, {"records": sql.as_json([row])})


@cache
def _held(postgres: bool) -> sql.Query:
    mine = (
        sa.select(queue.c.job_id, queue.c.orphaned, queue.c.reserved_usd, queue.c.reserved_tokens)
        .where(sql.among(postgres, queue.c.job_id))
        .where(queue.c.worker_id + 0 == sa.bindparam("worker"))  # + 0: look up by job, not worker
        .order_by(queue.c.job_id)
        .with_for_update()
        .subquery()
    )
    return sa.select(sql.Gather(*mine.c))


@cache
def _append_calls(postgres: bool, late: bool) -> sa.Insert:
    types = {name: calls.c[name].type for name in CallRow.__struct_fields__}
    new = sql.records(postgres, **types | {"started_at": sa.Double(), "extra": sa.Text()})
    latest = sa.select(sa.func.max(calls.c.seq)).where(calls.c.job_id == new.c.job_id)
    values = {
        **{column.name: column for column in new.c},
        "started_at": sql.TimeAt(new.c.started_at),
        "extra": sa.cast(new.c.extra, calls.c.extra.type),
        "seq": sa.func.coalesce(latest.scalar_subquery(), 0) + 1,
    }
    rows = sa.select(*values.values())
    if late:  # the job may have been deleted meanwhile
        rows = rows.where(sa.exists().where(jobs.c.id == new.c.job_id))
    return calls.insert().from_select(list(values), rows)


@cache
def _settle(postgres: bool) -> sa.Update:
    """Clear what belonged to the last call, and hand the job to `owner`: nobody, if released."""
    big = sa.BigInteger()
    new = sql.records(postgres, job_id=big, owner=big, delay=sa.Double(), step_back=big)
    return (
        queue.update()
        .where(queue.c.job_id == new.c.job_id)
        .values(
            worker_id=new.c.owner,
            not_before=sa.case((new.c.delay > 0, sql.Clock() + new.c.delay), else_=0.0),
            rank=queue.c.rank + new.c.step_back,
            orphaned=False,
            reserved_usd=None,
            reserved_tokens=None,
        )
    )


@cache
def _add_endings(postgres: bool) -> sa.Insert:
    names = EndingRow.__struct_fields__
    new = sql.records(postgres, **{name: endings.c[name].type for name in names})
    rows = sa.select(*new.c, sql.TimeAt(sql.Clock()))
    return endings.insert().from_select([*names, "finished_at"], rows)


@cache
def _dequeue(postgres: bool) -> sa.Delete:
    return queue.delete().where(sql.among(postgres, queue.c.job_id))
