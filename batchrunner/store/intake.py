"""Adding submitted jobs, and starting new attempts of ones that are there."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer import retry
from batchrunner.core import fingerprint
from batchrunner.core.job import MAX_COLUMNS, Draft
from batchrunner.store import lanes, ledger, prefixes, sql, uploads
from batchrunner.store.claims import job_from
from batchrunner.store.schema import batches, endings, jobs, queue, whole_request

_NEIGHBOURS = 16  # a batch's last jobs, whose prefixes new ones may share

OnConflict = Literal["error", "skip", "update", "replace"]

_UNANSWERED = endings.c.status.in_(["failed", "cancelled"])
_IDLE = queue.c.worker_id.is_(None)


class Known(Struct, array_like=True, gc=False):
    """A stored job with the identity of the draft at `index`."""

    index: int
    job_id: int
    fingerprint: str
    metadata: str | None
    sampled: int | bool | None

    def asks_the_same_as(self, draft: Draft) -> bool:
        return fingerprint.same_request(self.fingerprint, draft.fingerprint)

    def has_the_metadata_of(self, draft: Draft) -> bool:
        mine, theirs = self.metadata or "null", draft.metadata or "null"
        return mine == theirs or msgspec.json.decode(mine) == msgspec.json.decode(theirs)


class Attempt(Struct, gc=False):
    job_id: int
    lane_id: int
    request: str
    policy: str
    inherit: bool = False


class _NewJob(Struct, omit_defaults=True, gc=False):
    position: int
    lane_id: int
    custom_id: str
    variant: str
    fingerprint: str
    policy: str
    request: str
    prefix_id: int | None = None
    metadata: msgspec.Raw | None = None
    sampled: bool | None = None


def batch_id(connection: Connection, name: str) -> int | None:
    found: int | None = connection.scalar(sa.select(batches.c.id).where(batches.c.name == name))
    return found


def find(connection: Connection, batch: int, drafts: Sequence[Draft]) -> list[Known]:
    keys = [{"at": at, "id": d.custom_id, "variant": d.variant} for at, d in enumerate(drafts)]
    parameters = {"batch": batch, "records": sql.as_json(keys)}
    found = connection.execute(_find(sql.is_postgres(connection)), parameters).scalar_one()
    return sorted(msgspec.json.decode(found, type=list[Known]), key=lambda job: job.index)


def open_batch(connection: Connection, name: str, columns: Iterable[str]) -> tuple[int, int]:
    """Create the batch if need be, and lock it. Return its id and its last position."""
    if batch_id(connection, name) is None:
        new = sql.upsert(sql.is_postgres(connection), batches).values(
            name=name, last_position=0, columns="[]", created_at=sql.TimeAt(sql.Clock())
        )
        connection.execute(new.on_conflict_do_nothing())
    named = batches.c.name == name
    row = connection.execute(sa.select(batches).where(named).with_for_update()).one()
    merged = list(dict.fromkeys([*msgspec.json.decode(row.columns), *columns]))[:MAX_COLUMNS]
    if sql.as_json(merged) != row.columns:
        connection.execute(batches.update().where(named).values(columns=sql.as_json(merged)))
    return row.id, row.last_position


def add(
    connection: Connection,
    batch: int,
    last_position: int,
    drafts: Sequence[Draft],
    known: Sequence[Known],
    *,
    sampling: bool,
) -> int:
    """Queue the unknown drafts at the end of a batch that `open_batch` has locked.

    The jobs of an earlier sample move in among them. Return the batch's last position.
    """
    staying = {job.index for job in known if not job.sampled}
    moving = {job.index: job.job_id for job in known if job.sampled}
    if len(known) == len(drafts) and (sampling or not moving):
        return last_position
    postgres, sampled = sql.is_postgres(connection), sampling or None
    placed = (index for index in range(len(drafts)) if index not in staying)
    positions = dict(zip(placed, count(last_position + 1)))
    if new := [(position, drafts[at]) for at, position in positions.items() if at not in moving]:
        near = (jobs.c.batch_id == batch) & (jobs.c.position > last_position - _NEIGHBOURS)
        splits = prefixes.share(connection, batch, [draft.request for _, draft in new], near)
        ids = lanes.ids_of(connection, batch, (draft.lane for _, draft in new))
        rows = [
            _NewJob(
                position,
                ids[draft.lane],
                draft.custom_id,
                draft.variant,
                draft.fingerprint,
                draft.policy,
                rest,
                prefix_id,
                msgspec.Raw(draft.metadata) if draft.metadata else None,
                sampled,
            )
            for (position, draft), (prefix_id, rest) in zip(new, splits, strict=True)
        ]
        connection.execute(_add_jobs(postgres), {"batch": batch, "records": sql.as_json(rows)})
        connection.execute(_enqueue(jobs.c.batch_id == batch, jobs.c.position > last_position))
    if moving:
        moves = [
            {"id": i, "position": positions[at], "sampled": sampled} for at, i in moving.items()
        ]
        connection.execute(_move(postgres), {"records": sql.as_json(moves)})
    last_position += len(positions)
    connection.execute(batches.update().filter_by(id=batch).values(last_position=last_position))
    return last_position


def would_overwrite(
    connection: Connection, drafts: Sequence[Draft], known: Sequence[Known], *, answered_too: bool
) -> list[Known]:
    """The jobs that `overwrite` would take, as they stand now."""
    postgres, taken = sql.is_postgres(connection), set()
    for job_ids, only in _takeable(drafts, known, answered_too):
        if only is not None:
            waiting = sa.select(queue.c.job_id).where(sql.among(postgres, queue.c.job_id), _IDLE)
            ended = sa.select(endings.c.job_id).where(sql.among(postgres, endings.c.job_id), only)
            ids = {"ids": sql.as_json(job_ids)}
            job_ids = [*connection.scalars(waiting, ids), *connection.scalars(ended, ids)]
        taken.update(job_ids)
    return [job for job in known if job.job_id in taken]


def overwrite(
    connection: Connection,
    batch: int,
    drafts: Sequence[Draft],
    known: Sequence[Known],
    *,
    answered_too: bool,
) -> int:
    """Give stored jobs new drafts and a fresh attempt. Return how many took them.

    A job whose request is the same never loses its answer, and keeps what pieces it can.
    """
    if not known:
        return 0
    new = {job.job_id: drafts[job.index] for job in known}
    same, others = _takeable(drafts, known, answered_too)
    won = _win(connection, *same)
    inheriting = _inheriting(connection, won, new)
    won |= _win(connection, *others)
    if won:
        taken = {job_id: new[job_id] for job_id in won}
        ids = lanes.ids_of(connection, batch, (draft.lane for draft in taken.values()))
        attempts = [
            Attempt(i, ids[d.lane], d.request, d.policy, i in inheriting) for i, d in taken.items()
        ]
        restart(connection, attempts)
        _mark(connection, [(i, d.fingerprint, d.metadata) for i, d in taken.items()])
        lanes.lift_holds(connection, batch)
    return len(won)


def relabel(connection: Connection, drafts: Sequence[Draft], known: Sequence[Known]) -> None:
    """Give stored jobs the metadata of their drafts, and change nothing else."""
    _mark(connection, [(job.job_id, job.fingerprint, drafts[job.index].metadata) for job in known])


def restart(connection: Connection, attempts: Sequence[Attempt]) -> None:
    """Queue the next attempt of a batch's jobs, whose queue rows or endings are removed."""
    job_ids = [attempt.job_id for attempt in attempts]
    theirs = jobs.c.id.in_(job_ids)
    batch = connection.scalar(sa.select(jobs.c.batch_id).filter_by(id=job_ids[0]))
    splits = prefixes.share(connection, batch, [attempt.request for attempt in attempts], theirs)
    records = [
        msgspec.structs.asdict(attempt) | {"prefix_id": prefix_id, "request": rest}
        for attempt, (prefix_id, rest) in zip(attempts, splits, strict=True)
    ]
    connection.execute(_next_attempt(), records)
    connection.execute(_enqueue(theirs))
    uploads.hold_again(connection, job_ids)


def _mark(connection: Connection, marks: Sequence[tuple[int, str, str | None]]) -> None:
    if marks:
        rows = [
            {"id": job_id, "fingerprint": fingerprint, "metadata": msgspec.Raw(metadata or "null")}
            for job_id, fingerprint, metadata in marks
        ]
        connection.execute(_remark(sql.is_postgres(connection)), {"records": sql.as_json(rows)})


def _takeable(
    drafts: Sequence[Draft], known: Sequence[Known], answered_too: bool
) -> list[tuple[list[int], sa.ColumnElement[bool] | None]]:
    """The jobs whose request is the same, then the others, each with the endings they may lose."""
    same = [job.job_id for job in known if job.asks_the_same_as(drafts[job.index])]
    others = [job.job_id for job in known if not job.asks_the_same_as(drafts[job.index])]
    return [
        (same, _UNANSWERED & (endings.c.reason != "discarded")),
        (others, None if answered_too else _UNANSWERED),
    ]


def _win(
    connection: Connection, job_ids: Sequence[int], only: sa.ColumnElement[bool] | None
) -> dict[int, str | None]:
    """Take jobs' queue rows or endings, and so the jobs, from workers and other commands.

    With `only`, leave running jobs and other endings. Return why each ended, if it has.
    """
    ledger.write_off(connection, job_ids)
    postgres = sql.is_postgres(connection)
    ids = {"ids": sql.as_json(sorted(job_ids))}
    waiting = queue.delete().where(sql.among(postgres, queue.c.job_id))
    ended = endings.delete().where(sql.among(postgres, endings.c.job_id))
    if only is not None:
        waiting = waiting.where(_IDLE)
        ended = ended.where(only)
    won = dict.fromkeys(connection.scalars(waiting.returning(queue.c.job_id), ids))
    rows = connection.execute(ended.returning(endings.c.job_id, endings.c.reason), ids)
    return won | {row.job_id: row.reason for row in rows}


def _inheriting(
    connection: Connection, won: dict[int, str | None], new: dict[int, Draft]
) -> set[int]:
    return {
        job_id
        for job_id, request, policy in _stored(connection, won)
        if retry.inherits(
            won[job_id],
            job_from(request, policy, 1),
            job_from(new[job_id].request, new[job_id].policy, 1),
        )
    }


def _stored(connection: Connection, job_ids: Collection[int]) -> Iterable[Sequence[Any]]:
    """Each job's id, request and policy."""
    query = sa.select(jobs.c.id, whole_request, jobs.c.policy)
    query = query.where(sql.among(sql.is_postgres(connection), jobs.c.id))
    return connection.execute(query, {"ids": sql.as_json(list(job_ids))}) if job_ids else ()


def _enqueue(*which: sa.ColumnElement[bool]) -> sa.Insert:
    rows = sa.select(jobs.c.id, jobs.c.lane_id, jobs.c.position, sa.literal(0.0), sa.false())
    columns = ["job_id", "lane_id", "rank", "not_before", "orphaned"]
    return queue.insert().from_select(columns, rows.where(*which))


@cache
def _find(postgres: bool) -> sql.Query:
    keys = sql.records(postgres, at=sa.Integer(), id=sa.Text(), variant=sa.Text())
    # A subquery for each key leaves the planner no choice but the index.
    same = jobs.alias()
    job_id = sa.select(same.c.id).where(
        same.c.batch_id == sa.bindparam("batch"),
        same.c.custom_id == keys.c.id,
        same.c.variant == keys.c.variant,
    )
    # || makes it plain text: SQLite would nest a value that it remembers to be JSON.
    metadata = sa.cast(jobs.c.metadata, sa.Text) + ""
    return sa.select(
        sql.Gather(keys.c.at, jobs.c.id, jobs.c.fingerprint, metadata, jobs.c.sampled)
    ).join_from(keys, jobs, jobs.c.id == job_id.scalar_subquery())


@cache
def _add_jobs(postgres: bool) -> sa.Insert:
    names = _NewJob.__struct_fields__
    new = sql.records(postgres, **{name: jobs.c[name].type for name in names})
    shared = {
        "batch_id": sa.bindparam("batch", type_=sa.BigInteger),
        "attempt": sa.literal(1),
        "inherits_from": sa.literal(1),
        "submitted_at": sql.TimeAt(sql.Clock()),
    }
    return jobs.insert().from_select([*names, *shared], sa.select(*new.c, *shared.values()))


@cache
def _next_attempt() -> sa.Update:
    """Row by row: as one JSON value, a photo would be in memory several times more."""
    inherit = sa.bindparam("inherit", type_=sa.Boolean)
    return (
        jobs.update()
        .where(jobs.c.id == sa.bindparam("job_id"))
        .values(
            attempt=jobs.c.attempt + 1,
            inherits_from=sa.case((inherit, jobs.c.inherits_from), else_=jobs.c.attempt + 1),
        )
    )


@cache
def _move(postgres: bool) -> sa.Update:
    big = sa.BigInteger()
    new = sql.records(postgres, id=big, position=big, sampled=sa.Boolean())
    moved = jobs.update().where(jobs.c.id == new.c.id)
    return moved.values(position=new.c.position, sampled=new.c.sampled)


@cache
def _remark(postgres: bool) -> sa.Update:
    new = sql.records(postgres, id=sa.BigInteger(), fingerprint=sa.Text(), metadata=sql.Json())
    return (
        jobs.update()
        .where(jobs.c.id == new.c.id)
        .values(fingerprint=new.c.fingerprint, metadata=new.c.metadata)
    )
