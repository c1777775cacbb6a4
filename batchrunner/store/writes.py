"""Storing what jobs have done, as one group: a worker's, or a page of an upload's.

A change of state needs the claim. A call is stored regardless, because it was paid for. It joins
the job's history if the job still stands where it was sent from, and is otherwise `late`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.events import Occurrence, calls_in
from batchrunner.core.job import Lane
from batchrunner.core.steps import Ending, Wait
from batchrunner.core.upload import HandOver
from batchrunner.money.budget import Entry, Shortfall
from batchrunner.store import events, history, ledger, sql, uploads
from batchrunner.store.endings import EndingRow, end, ending_row
from batchrunner.store.events import CallRow, row_for
from batchrunner.store.schema import BACK_OF_THE_QUEUE, calls, jobs, queue

WriteResult = Literal["stored", "lost"] | Shortfall


class Write(Struct, gc=False):
    job_id: int
    batch_id: int
    lane: Lane
    call: Call | None = None
    then: Ending | Wait | HandOver | None = None  # None keeps the claim
    events: Sequence[Occurrence] = ()  # after the call
    follows: int | None = None  # the calls in the history that the call was sent from
    closes: Entry | None = None  # that of the call, or of a send that never left
    opens: Entry | None = None  # if the budgets have room
    late: bool = False  # the call was for a request that the job no longer has
    lost: bool = False  # the worker already knows that this claim is gone


_HELD = msgspec.json.Decoder(list[tuple[int, int | bool]])


def store(
    connection: Connection, page: ledger.Page, holder: int, writes: Sequence[Write]
) -> list[WriteResult]:
    """`holder` has the claims: a worker, or an upload. The caller posts the `page`."""
    postgres = sql.is_postgres(connection)
    asked = {"ids": sql.as_json([write.job_id for write in writes]), "worker": holder}
    orphaned = dict(_HELD.decode(connection.execute(_held(postgres), asked).scalar_one()))

    results: list[WriteResult] = []
    made: list[CallRow] = []
    unclaimed: list[tuple[Write, Call]] = []
    ended: list[EndingRow] = []
    requeued: list[dict[str, Any]] = []
    handed: dict[int, HandOver] = {}
    happened: dict[int, Sequence[Occurrence]] = {}
    for write in writes:
        job_id, call, then = write.job_id, write.call, write.then
        if write.closes:
            page.close(write.closes)
        if call:
            page.add_call(write.batch_id, write.lane, call, write.closes)
        if write.lost or job_id not in orphaned:
            results.append("lost")
            unclaimed += [(write, call)] if call else []
            continue
        results.append("stored")
        if call:
            made.append(row_for(job_id, write.lane, call, late=write.late))
        if write.events:
            happened[job_id] = write.events
        if isinstance(then, Ending):
            ended.append(ending_row(job_id, write.batch_id, then))
        elif isinstance(then, HandOver):
            handed[job_id] = then
        elif then:
            step_back = BACK_OF_THE_QUEUE * then.to_back
            requeued.append({"job_id": job_id, "delay": then.delay, "step_back": step_back})
        elif call and orphaned[job_id]:
            requeued.append({"job_id": job_id, "owner": holder, "delay": 0, "step_back": 0})

    _append(connection, made)
    if requeued:
        connection.execute(_requeue(postgres), {"records": sql.as_json(requeued)})
    uploads.hand_over(connection, page, handed)
    events.append(connection, happened)
    end(connection, ended)
    while unclaimed:
        unclaimed = _store_unclaimed(connection, holder, unclaimed)
    return results


def _store_unclaimed(
    connection: Connection, holder: int, made: Sequence[tuple[Write, Call]]
) -> list[tuple[Write, Call]]:
    """One call of each job, which was cancelled, withdrawn, replaced or taken. Return the rest."""
    first = {write.job_id: (write, call) for write, call in reversed(made)}
    records = history.lock(connection, first.keys())  # a job that is being deleted is not found
    # Locked anew, since a retry may have queued one while its ending was waited for.
    queued = sa.select(queue.c.job_id, queue.c.worker_id).where(queue.c.job_id.in_(first))
    holders = dict(connection.execute(queued.order_by(queue.c.job_id).with_for_update()).all())
    attempts = sa.select(jobs.c.id, jobs.c.inherits_from).where(jobs.c.id.in_(first))
    inherits_from = dict(connection.execute(attempts).all())

    rows, joined = [], []
    for record in records:
        write, call = first[record.id]
        is_next = write.follows == len(calls_in(record.history))
        set_aside = not record.ending or record.ending.status == "cancelled"
        is_free = holders.get(record.id) in (None, holder)  # its own new claim waits for the call
        is_wanted = is_free and call.attempt >= inherits_from[record.id]
        if in_time := is_next and set_aside and is_wanted:
            joined.append(record.id)
        rows.append(row_for(record.id, write.lane, call, late=not in_time))
    _append(connection, rows)
    if joined:
        connection.execute(queue.update().where(queue.c.job_id.in_(joined)).values(orphaned=False))
        history.write(connection, history.read(connection, joined))
    return [one for one in made if one[0] is not first[one[0].job_id][0]]


def _append(connection: Connection, rows: Sequence[CallRow]) -> None:
    if rows:
        statement = _append_calls(sql.is_postgres(connection))
        connection.execute(statement, {"records": sql.as_json(rows)})


@cache
def _held(postgres: bool) -> sql.Query:
    mine = (
        sa.select(queue.c.job_id, queue.c.orphaned)
        .where(sql.among(postgres, queue.c.job_id))
        .where(queue.c.worker_id + 0 == sa.bindparam("worker"))  # + 0: look up by job, not worker
        .order_by(queue.c.job_id)
        .with_for_update()
        .subquery()
    )
    return sa.select(sql.Gather(*mine.c))


@cache
def _append_calls(postgres: bool) -> sa.Insert:
    types = {name: calls.c[name].type for name in CallRow.__struct_fields__}
    new = sql.records(postgres, **types | {"started_at": sa.Double(), "extra": sa.Text()})
    latest = sa.select(sa.func.max(calls.c.seq)).where(calls.c.job_id == new.c.job_id)
    values = {
        **{column.name: column for column in new.c},
        "started_at": sql.TimeAt(new.c.started_at),
        "extra": sa.cast(new.c.extra, calls.c.extra.type),
        "seq": sa.func.coalesce(latest.scalar_subquery(), 0) + 1,
    }
    return calls.insert().from_select(list(values), sa.select(*values.values()))


@cache
def _requeue(postgres: bool) -> sa.Update:
    """Hand each job to `owner`: nobody, if it is released."""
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
        )
    )
