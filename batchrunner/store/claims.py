"""Claiming queued jobs, many at a time."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.core.conversation import prompt_of
from batchrunner.core.events import Event
from batchrunner.core.job import Job, Policy, Request
from batchrunner.money.budget import Entry
from batchrunner.store import events, sql
from batchrunner.store.schema import BACK_OF_THE_QUEUE, jobs, queue, whole_request

# A longer request is read by itself, to keep a group's one value far below a database's limit.
_INLINE_REQUEST = 50_000


class Want(Struct, gc=False):
    lane_id: int
    count: int
    after: int = 0  # a rank to start from, past the dead index entries that claims leave behind
    only: Sequence[int] | None = None  # job ids
    at: float | None = None  # start this far down the queue, from 0 to 1
    most_bytes: int = 2**62  # stop at the request that reaches it
    lower: Sequence[int] = ()  # lanes to go on to, in order, if this one runs out


class Claim(Struct, gc=False):
    job_id: int
    lane_id: int
    rank: int
    job: Job
    history: list[Event]
    orphaned: bool
    size: int  # of its request
    variant: str
    start: int | None = None  # the same for jobs whose prompts share a long start
    probe: bool = False  # taken out of turn, to tell a bad setting from bad rows
    entry: Entry | None = None  # its first send's, if the claim's commit made one


class _Row(Struct, array_like=True, gc=False):
    job_id: int
    lane_id: int
    rank: int
    orphaned: int | bool
    start: int | None
    has_history: int | bool
    attempt: int
    policy: str
    variant: str
    size: int
    request: Request | None = None


_ROWS = msgspec.json.Decoder(list[_Row])
_REQUEST = msgspec.json.Decoder(Request)
_REQUESTS = msgspec.json.Decoder(list[Request | None])


@lru_cache(maxsize=256)
def policy_from(text: str) -> Policy:
    return msgspec.json.decode(text, type=Policy)


def job_from(request: str, policy: str, attempt: int) -> Job:
    return Job(_REQUEST.decode(request), policy_from(policy), attempt)


def claim(connection: Connection, worker_id: int, want: Want) -> list[Claim]:
    postgres = sql.is_postgres(connection)
    after = want.after if want.at is None else _rank_at(connection, want.lane_id, want.at) - 1
    rows: list[_Row] = []
    for lane_id in (want.lane_id, *want.lower):
        rows += _next_rows(connection, lane_id, want.count - len(rows), after, want.only)
        after = 0
        if len(rows) == want.count:
            break
    if not rows:
        return claim(connection, worker_id, replace(want, at=None)) if want.at else []
    sizes = accumulate((row.size for row in rows), initial=0)
    rows = [row for row, before in zip(rows, sizes, strict=False) if before <= want.most_bytes]
    ids = sql.as_json([row.job_id for row in rows])
    connection.execute(_take(postgres), {"ids": ids, "worker": worker_id})
    history = events.histories(connection, [row.job_id for row in rows if row.has_history])
    claims = [
        Claim(
            row.job_id,
            row.lane_id,
            row.rank,
            Job(
                row.request or _request(connection, row.job_id),
                policy_from(row.policy),
                row.attempt,
            ),
            history.get(row.job_id) or [],
            bool(row.orphaned),
            row.size,
            row.variant,
            row.start,
        )
        for row in rows
    ]
    add_rows(connection, {claim.job_id: claim.job for claim in claims})
    return claims


def add_rows(connection: Connection, by_id: Mapping[int, Job]) -> None:
    """Give the input's fields to those of the jobs that a user's function will judge."""
    if ids := [job_id for job_id, job in by_id.items() if job.policy.is_judged_by_a_function]:
        fields = sa.select(jobs.c.id, jobs.c.custom_id, sa.cast(jobs.c.metadata, sa.Text))
        query = fields.where(sql.among(sql.is_postgres(connection), jobs.c.id))
        for job_id, custom_id, metadata in connection.execute(query, {"ids": sql.as_json(ids)}):
            job = by_id[job_id]
            own = {"id": custom_id, "prompt": prompt_of(job.request)}
            job.row = own | msgspec.json.decode(metadata or "{}")


def _next_rows(
    connection: Connection, lane_id: int, count: int, after: int, only: Sequence[int] | None
) -> list[_Row]:
    query = _next_jobs(sql.is_postgres(connection), only is not None)
    asked = {"lane": lane_id, "count": count, "after": after, "ids": sql.as_json(only)}
    found, requests = connection.execute(query, asked).one()
    rows = _ROWS.decode(found)
    for row, request in zip(rows, _REQUESTS.decode(requests), strict=True):
        row.request = request
    return sorted(rows, key=lambda row: row.rank)


def _rank_at(connection: Connection, lane_id: int, share: float) -> int:
    """Jobs that were sent to the back have had their say, so they are left out."""
    ranks = sa.select(queue.c.rank).where(
        queue.c.lane_id == lane_id, queue.c.worker_id.is_(None), queue.c.rank < BACK_OF_THE_QUEUE
    )
    first = connection.scalar(ranks.order_by(queue.c.rank).limit(1)) or 0
    last = connection.scalar(ranks.order_by(queue.c.rank.desc()).limit(1)) or 0
    return first + int(share * (last - first))


def _request(connection: Connection, job_id: int) -> Request:
    found = connection.execute(sa.select(whole_request).where(jobs.c.id == job_id))
    return _REQUEST.decode(found.scalar_one())


@cache
def _next_jobs(postgres: bool, restricted: bool) -> sql.Query:
    waiting = (
        sa.select(queue.c.job_id, queue.c.lane_id, queue.c.rank, queue.c.orphaned, queue.c.start)
        .where(queue.c.lane_id == sa.bindparam("lane"), queue.c.worker_id.is_(None))
        .where(queue.c.rank > sa.bindparam("after"), queue.c.not_before <= sql.Clock())
        .where(sql.among(postgres, queue.c.job_id) if restricted else sa.true())
        .order_by(queue.c.rank)
        .limit(sa.bindparam("count"))
        .with_for_update(skip_locked=True)
        .subquery()
    )
    size = sql.Bytes(whole_request)
    return sa.select(
        sql.Gather(
            *waiting.c,
            events.has_history(jobs.c.id),
            jobs.c.attempt,
            jobs.c.policy,
            jobs.c.variant,
            size,
        ),
        sql.Splice(sa.case((size <= _INLINE_REQUEST, whole_request), else_="null")),
    ).join_from(waiting, jobs, jobs.c.id == waiting.c.job_id)


@cache
def _take(postgres: bool) -> sa.Update:
    chosen = sql.among(postgres, queue.c.job_id)
    return queue.update().where(chosen).values(worker_id=sa.bindparam("worker"))
