"""Claiming queued jobs, many at a time."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call
from batchrunner.core.job import Job, Policy, Request
from batchrunner.store import sql
from batchrunner.store.call_rows import calls_that_count
from batchrunner.store.schema import calls, jobs, queue, whole_request

# A longer request is read by itself, to keep a group's one value far below a database's limit.
_INLINE_REQUEST = 50_000


class Want(Struct, gc=False):
    lane_id: int
    count: int
    after: int = 0  # a rank to start from, past the dead index entries that claims leave behind
    only: Sequence[int] | None = None  # job ids


class Claim(Struct, gc=False):
    job_id: int
    rank: int
    job: Job
    calls: list[Call]
    orphaned: bool


class _Row(Struct, array_like=True, gc=False):
    job_id: int
    rank: int
    orphaned: int | bool
    has_calls: int | bool
    attempt: int
    policy: str
    request: str | None


_ROWS = msgspec.json.Decoder(list[_Row])
_REQUEST = msgspec.json.Decoder(Request)


@lru_cache(maxsize=256)
def policy_from(text: str) -> Policy:
    return msgspec.json.decode(text, type=Policy)


def job_from(request: str, policy: str, attempt: int) -> Job:
    return Job(_REQUEST.decode(request), policy_from(policy), attempt)


def claim(connection: Connection, worker_id: int, want: Want) -> list[Claim]:
    postgres = sql.is_postgres(connection)
    parameters: dict[str, Any] = {"lane": want.lane_id, "count": want.count, "after": want.after}
    if want.only is not None:
        parameters["ids"] = sql.as_json(want.only)
    found = connection.execute(_next_jobs(postgres, want.only is not None), parameters)
    rows = sorted(_ROWS.decode(found.scalar_one()), key=lambda row: row.rank)
    if not rows:
        return []
    ids = sql.as_json([row.job_id for row in rows])
    connection.execute(_take(postgres), {"ids": ids, "worker": worker_id})
    history = calls_that_count(connection, [row.job_id for row in rows if row.has_calls])
    return [
        Claim(
            row.job_id,
            row.rank,
            job_from(row.request or _request(connection, row.job_id), row.policy, row.attempt),
            history.get(row.job_id) or [],
            bool(row.orphaned),
        )
        for row in rows
    ]


def _request(connection: Connection, job_id: int) -> str:
    return str(connection.scalar(sa.select(whole_request).where(jobs.c.id == job_id)))


@cache
def _next_jobs(postgres: bool, restricted: bool) -> sql.Query:
    waiting = (
        sa.select(queue.c.job_id, queue.c.rank, queue.c.orphaned)
        .where(queue.c.lane_id == sa.bindparam("lane"), queue.c.worker_id.is_(None))
        .where(queue.c.rank > sa.bindparam("after"), queue.c.not_before <= sql.Clock())
        .where(sql.among(postgres, queue.c.job_id) if restricted else sa.true())
        .order_by(queue.c.rank)
        .limit(sa.bindparam("count"))
        .with_for_update(skip_locked=True)
        .subquery()
    )
    latest_call = sa.select(sa.func.max(calls.c.seq)).where(calls.c.job_id == jobs.c.id)
    size = sa.func.octet_length if postgres else sa.func.length
    return sa.select(
        sql.Gather(
            *waiting.c,
            latest_call.scalar_subquery().is_not(None),
            jobs.c.attempt,
            jobs.c.policy,
            sa.case((size(whole_request) <= _INLINE_REQUEST, whole_request)),
        )
    ).join_from(waiting, jobs, jobs.c.id == waiting.c.job_id)


@cache
def _take(postgres: bool) -> sa.Update:
    chosen = sql.among(postgres, queue.c.job_id)
    return queue.update().where(chosen).values(worker_id=sa.bindparam("worker"))
