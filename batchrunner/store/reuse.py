"""Finding the stored calls that were made for a request, and agreeing on who buys one."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer import reuse
from batchrunner.answer.reuse import Stored
from batchrunner.core.call import BROKEN_OFF, Call
from batchrunner.store import sql, uploads
from batchrunner.store.events import READABLE, call_from
from batchrunner.store.schema import batches, calls, endings, jobs, queue

# A request may have a million copies, so only the latest calls and verdicts are read.
_LATEST_CALLS = 4
_LATEST_VERDICTS = 8

# With no stored reply: make the call, wait for an equal job's, or leave the job to an upload.
Role = Literal["buy", "wait", "handed_over"]


class Lookup(Struct, gc=False):
    keys: Sequence[str]  # one for each of the endpoint's servers
    job_id: int = 0
    patient: bool = False  # it would go to an upload itself, and so may wait a day for another
    held: Sequence[Call] = ()
    resumes: bool = False
    lower: Sequence[str] = ()  # the keys of lower limits, whose replies serve unless they were cut


class _Buyer(Struct, array_like=True, gc=False):
    key: str
    job_id: int
    holder: int


def find(connection: Connection, asks: Sequence[Lookup]) -> list[Stored | None]:
    postgres = sql.is_postgres(connection)
    keys = [
        {"at": at, "key": key, "job_id": ask.job_id}
        for at, ask in enumerate(asks)
        for key in (*ask.keys, *ask.lower)
    ]
    found = connection.execute(_places(postgres), {"records": sql.as_json(keys)}).scalar_one()
    places: list[set[tuple[int, int]]] = [set() for _ in asks]
    for at, *lists in msgspec.json.decode(found):
        places[at].update(map(tuple, (p for text in lists for p in msgspec.json.decode(text))))
    stored = _read(connection, set().union(*places))
    return [
        reuse.choose(
            (one for one in map(stored.get, sorted(own)) if one and _serves(one.call, ask)),
            ask.job_id,
            ask.held,
            resumes=ask.resumes,
        )
        for ask, own in zip(asks, places, strict=True)
    ]


def has_any(connection: Connection) -> bool:
    least = sa.select(sa.func.min(calls.c.request_key)).where(calls.c.request_key.is_not(None))
    return connection.scalar(least) is not None


def take_turns(
    connection: Connection, worker_id: int, asks: Sequence[Lookup]
) -> list[Stored | Role]:
    """For each of a worker's jobs a stored reply, or else its part in buying one.

    A buyer's queue row bears the key. That counts only while somebody holds the job, so nothing
    need clear it after a crash.
    """
    postgres = sql.is_postgres(connection)
    sql.lock(connection, sql.REUSING)
    # The buyers first: one that finishes between the two reads is then seen by its call.
    buyers = _other_buyers(connection, asks)
    results: list[Stored | Role] = []
    changes = []
    for ask, stored in zip(asks, find(connection, asks), strict=True):
        key = ask.keys[0]
        buyer = next((b for b in buyers[key] if b.holder > 0 or ask.patient), None)
        change: dict[str, object] = {"job_id": ask.job_id, "holder": worker_id, "key": None}
        if stored:
            results.append(stored)
        elif not buyer:
            results.append("buy")
            buyers[key].append(_Buyer(key, ask.job_id, worker_id))
            change["key"] = key
        elif buyer.holder < 0 and uploads.stays_open(connection, -buyer.holder):
            results.append("handed_over")  # with no line: the upload gives it back as it ends
            change["holder"] = buyer.holder
        else:
            results.append("wait")
        changes.append(change)
    connection.execute(_mark(postgres), {"records": sql.as_json(changes), "worker": worker_id})
    return results


def _other_buyers(connection: Connection, asks: Sequence[Lookup]) -> Mapping[str, list[_Buyer]]:
    buyers: dict[str, list[_Buyer]] = {ask.keys[0]: [] for ask in asks}
    keys = sql.as_json([{"key": key} for key in buyers])
    found = connection.execute(_buyers(sql.is_postgres(connection)), {"records": keys})
    asking = {ask.job_id for ask in asks}
    for buyer in msgspec.json.decode(found.scalar_one(), type=list[_Buyer]):
        if buyer.job_id not in asking:
            buyers[buyer.key].append(buyer)
    return buyers


def _serves(call: Call, ask: Lookup) -> bool:
    is_cut = call.reply.outcome == "output_limit" or call.reply.outcome in BROKEN_OFF
    return not is_cut or call.request_key in ask.keys


def _read(
    connection: Connection, places: Collection[tuple[int, int]]
) -> dict[tuple[int, int], Stored]:
    if not places:
        return {}
    wanted = sql.as_json([{"job_id": job_id, "seq": seq} for job_id, seq in places])
    rows = connection.execute(_calls_at(sql.is_postgres(connection)), {"records": wanted})
    return {
        (row.job_id, row.seq): Stored(
            row.job_id,
            row.reused_from or _label(row.name, row.custom_id, row.variant),
            row.status == "succeeded",
            reuse.as_answered(call_from(row)),
        )
        for row in rows
    }


def _label(batch: str, custom_id: str, variant: str) -> str:
    return f"{batch}/{custom_id}" + (variant and f" ({variant})")


@cache
def _places(postgres: bool) -> sql.Query:
    """For each key, three lists of calls: the latest, those with a verdict, and the job's own."""
    asked = sql.records(postgres, at=sa.Integer(), key=sa.Text(), job_id=sa.BigInteger())

    def some(only: sa.ColumnElement[bool], latest: sa.Column[Any], count: int) -> Any:
        rows = sa.select(calls.c.job_id, calls.c.seq).correlate(asked)
        rows = rows.where(calls.c.request_key == asked.c.key, only).order_by(latest.desc())
        # || makes it plain text: SQLite would nest a value that it remembers to be JSON.
        return sa.select(sql.Gather(*rows.limit(count).subquery().c)).scalar_subquery() + ""

    broke_off = calls.c.outcome.in_(sorted(BROKEN_OFF)) & calls.c.text.is_not(None)
    has_reply = calls.c.outcome.in_(sorted(reuse.ANSWERED)) | broke_off
    lists = (
        some(has_reply, calls.c.job_id, _LATEST_CALLS),
        some(calls.c.verdict.is_not(None), calls.c.verdict_at, _LATEST_VERDICTS),
        some(has_reply & (calls.c.job_id == asked.c.job_id), calls.c.seq, _LATEST_CALLS),
    )
    return sa.select(sql.Gather(asked.c.at, *lists)).select_from(asked)


@cache
def _calls_at(postgres: bool) -> sql.Query:
    wanted = sql.records(postgres, job_id=sa.BigInteger(), seq=sa.Integer())
    there = (calls.c.job_id == wanted.c.job_id) & (calls.c.seq == wanted.c.seq)
    return (
        sa.select(*READABLE, batches.c.name, jobs.c.custom_id, jobs.c.variant, endings.c.status)
        .join_from(wanted, calls, there)
        .join(jobs, jobs.c.id == calls.c.job_id)
        .join(batches, batches.c.id == jobs.c.batch_id)
        .outerjoin(endings, endings.c.job_id == jobs.c.id)
    )


@cache
def _buyers(postgres: bool) -> sql.Query:
    asked = sql.records(postgres, key=sa.Text())
    each = sql.Gather(queue.c.request_key, queue.c.job_id, queue.c.worker_id)
    held = (queue.c.worker_id + 0).is_not(None)  # + 0: look up by key, not worker
    return sa.select(each).where(queue.c.request_key.in_(sa.select(asked.c.key)), held)


@cache
def _mark(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), holder=sa.BigInteger(), key=sa.Text())
    differs = queue.c.request_key.is_distinct_from(new.c.key) | (queue.c.worker_id != new.c.holder)
    return (
        queue.update()
        .where(queue.c.job_id == new.c.job_id, queue.c.worker_id + 0 == sa.bindparam("worker"))
        .where(differs)
        .values(request_key=new.c.key, worker_id=new.c.holder)
    )
