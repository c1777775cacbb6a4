"""Adding submitted jobs, and changing the names, places and attempts of ones that are there."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer import retry
from batchrunner.core.events import Keeps
from batchrunner.core.job import MAX_COLUMNS
from batchrunner.core.origin import Draft
from batchrunner.store import holds, lanes, prefixes, retries, sql
from batchrunner.store.claims import job_from
from batchrunner.store.matching import Known
from batchrunner.store.schema import batches, endings, jobs, queue, whole_request

_NEIGHBOURS = 16  # the jobs before new ones, whose prefixes those may share

OnConflict = Literal["error", "skip", "update", "replace"]

_UNANSWERED = endings.c.status.in_(["failed", "cancelled"])
_LOOKS_REFUSED = sa.func.coalesce(sa.cast(endings.c.doubts, sa.Text), "").contains("looks_refused")
_IDLE = queue.c.worker_id.is_(None)
_NOW = sql.TimeAt(sql.Clock())


class _Row(Struct, omit_defaults=True, gc=False):
    """Of `jobs`. Those of a label are the columns that cost nothing to change."""

    custom_id: str
    variant: str
    fingerprint: str
    metadata: msgspec.Raw | None
    source_id: int | None = None
    parts: str | None = None
    parent: str | None = None
    id: int | None = None
    position: int | None = None
    lane_id: int | None = None
    policy: str | None = None
    request: str | None = None
    prefix_id: int | None = None


_LABEL = _Row.__struct_fields__[:7]
_NEW = (*_LABEL, *_Row.__struct_fields__[8:])


def batch_id(connection: Connection, name: str) -> int | None:
    found: int | None = connection.scalar(sa.select(batches.c.id).where(batches.c.name == name))
    return found


def open_batch(connection: Connection, name: str, columns: Iterable[str]) -> tuple[int, int]:
    """Create the batch if need be, and lock it. Return its id and its last position."""
    if batch_id(connection, name) is None:
        new = sql.upsert(sql.is_postgres(connection), batches).values(
            name=name, last_position=0, columns="[]", created_at=_NOW
        )
        connection.execute(new.on_conflict_do_nothing())
    named = batches.c.name == name
    row = connection.execute(sa.select(batches).where(named).with_for_update()).one()
    merged = list(dict.fromkeys([*msgspec.json.decode(row.columns), *columns]))[:MAX_COLUMNS]
    if sql.as_json(merged) != row.columns:
        connection.execute(batches.update().where(named).values(columns=sql.as_json(merged)))
    return row.id, row.last_position


def place(
    connection: Connection, batch: int, last: int, places: range, known: Sequence[Known]
) -> None:
    """Move each known job to its draft's place, and any other job out of `places`.

    The batch is locked, and `last` is its last position.
    """
    if places.start <= last:
        staying = [job.job_id for job in known if job.position == places[job.index]]
        in_the_way = jobs.update().where(
            jobs.c.batch_id == batch,
            jobs.c.position.between(places.start, places[-1]),
            ~sql.among(sql.is_postgres(connection), jobs.c.id),
        )
        last = max(last, places[-1])
        aside = in_the_way.values(position=jobs.c.position + (last + 1 - places.start))
        if connection.execute(aside, {"ids": sql.as_json(staying)}).rowcount:
            last += len(places)
    moves = [
        {"id": job.job_id, "position": places[job.index]}
        for job in known
        if job.position != places[job.index]
    ]
    if moves:
        connection.execute(_move(sql.is_postgres(connection)), {"records": sql.as_json(moves)})
    last = max(last, places[-1])
    connection.execute(batches.update().filter_by(id=batch).values(last_position=last))


def add(connection: Connection, batch: int, recipe: str, drafts: Mapping[int, Draft]) -> None:
    """Queue new jobs at positions, in order, that `place` has made free."""
    first, last = min(drafts), max(drafts)
    ours = jobs.c.batch_id == batch
    near = ours & jobs.c.position.between(first - _NEIGHBOURS, first + _NEIGHBOURS)
    splits = prefixes.share(connection, batch, [draft.request for draft in drafts.values()], near)
    ids = lanes.ids_of(connection, batch, dict.fromkeys(draft.lane for draft in drafts.values()))
    rows = []
    for (position, draft), (prefix_id, rest) in zip(drafts.items(), splits, strict=True):
        rows.append(row := _labelled(draft))
        row.position, row.lane_id, row.policy = position, ids[draft.lane], draft.policy
        row.prefix_id, row.request = prefix_id, rest
    newest = connection.scalar(sa.select(sa.func.max(jobs.c.id))) or 0
    parameters = {"batch": batch, "made_by": recipe, "records": sql.as_json(rows)}
    connection.execute(_add_jobs(sql.is_postgres(connection)), parameters)
    added = sa.select(jobs.c.id, jobs.c.lane_id, jobs.c.position, sa.literal(0.0), sa.false())
    added = added.where(ours, jobs.c.position.between(first, last), jobs.c.id + 0 > newest)
    columns = ["job_id", "lane_id", "rank", "not_before", "orphaned"]
    connection.execute(queue.insert().from_select(columns, added))


def set_aside(connection: Connection, job_ids: Sequence[int]) -> None:
    """Free the jobs' ids for others: `a` becomes `a~17`."""
    if job_ids:
        theirs = jobs.update().where(sql.among(sql.is_postgres(connection), jobs.c.id))
        renamed = theirs.values(custom_id=jobs.c.custom_id + "~" + sa.cast(jobs.c.id, sa.Text))
        connection.execute(renamed, {"ids": sql.as_json(job_ids)})


def relabel(
    connection: Connection, recipe: str, drafts: Sequence[Draft], known: Sequence[Known]
) -> None:
    """Give stored jobs the ids, metadata and origins of their drafts."""
    rows = [_labelled(drafts[job.index]) for job in known]
    for row, job in zip(rows, known, strict=True):
        row.id, row.fingerprint = job.job_id, job.fingerprint
    _write_labels(connection, recipe, rows)


def note_seen(connection: Connection, job_ids: Sequence[int]) -> None:
    theirs = jobs.update().where(sql.among(sql.is_postgres(connection), jobs.c.id))
    connection.execute(theirs.values(seen_at=_NOW), {"ids": sql.as_json(job_ids)})


def note_all_seen(connection: Connection, batch: int, columns: Collection[str]) -> None:
    """One input holds every current job of the locked batch, so its columns are the batch's."""
    last = sa.select(sa.func.coalesce(sa.func.max(jobs.c.position), 0)).filter_by(batch_id=batch)
    values = {"seen_at": _NOW, "last_position": last.scalar_subquery()}
    if columns:
        values["columns"] = sa.literal(sql.as_json([*columns][:MAX_COLUMNS]))
    connection.execute(batches.update().filter_by(id=batch).values(values))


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
    recipe: str,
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
    kept = _kept(connection, won, new)
    won |= _win(connection, *others)
    if won:
        taken = {job_id: new[job_id] for job_id in won}
        ids = lanes.ids_of(connection, batch, (draft.lane for draft in taken.values()))
        attempts = [
            retries.Attempt(i, ids[d.lane], d.request, d.policy, kept.get(i, "nothing"))
            for i, d in taken.items()
        ]
        retries.restart(connection, attempts)
        labels = [msgspec.structs.replace(_labelled(d), id=i) for i, d in taken.items()]
        _write_labels(connection, recipe, labels)
        holds.lift(connection, batch)
    return len(won)


def _labelled(draft: Draft) -> _Row:
    metadata = msgspec.Raw(draft.metadata) if draft.metadata else None
    origin = draft.source_id, draft.parts, draft.parent
    return _Row(draft.custom_id, draft.variant, draft.fingerprint, metadata, *origin)


def _write_labels(connection: Connection, recipe: str, rows: Sequence[_Row]) -> None:
    if rows:
        parameters = {"made_by": recipe, "records": sql.as_json(rows)}
        connection.execute(_relabel(sql.is_postgres(connection)), parameters)


def _takeable(
    drafts: Sequence[Draft], known: Sequence[Known], answered_too: bool
) -> list[tuple[list[int], sa.ColumnElement[bool] | None]]:
    """The jobs whose request is the same, then the others, each with the endings they may lose."""
    same = [job.job_id for job in known if job.asks_the_same_as(drafts[job.index])]
    others = [job.job_id for job in known if not job.asks_the_same_as(drafts[job.index])]
    return [
        (same, _UNANSWERED & (endings.c.reason != "discarded") & ~_LOOKS_REFUSED),
        (others, None if answered_too else _UNANSWERED),
    ]


def _win(
    connection: Connection, job_ids: Sequence[int], only: sa.ColumnElement[bool] | None
) -> dict[int, str | None]:
    """Take jobs' queue rows or endings, and so the jobs, from workers and other commands.

    With `only`, leave running jobs and other endings. Return why each ended, if it has.
    """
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


def _kept(
    connection: Connection, won: dict[int, str | None], new: dict[int, Draft]
) -> dict[int, Keeps]:
    """What each job, whose request is the same, may go on from."""
    query = sa.select(jobs.c.id, whole_request, jobs.c.policy)
    query = query.where(sql.among(sql.is_postgres(connection), jobs.c.id))
    return {
        i: retry.keeps(
            won[i], job_from(request, policy, 1), job_from(new[i].request, new[i].policy, 1)
        )
        for i, request, policy in connection.execute(query, {"ids": sql.as_json([*won])})
    }


@cache
def _add_jobs(postgres: bool) -> sa.Insert:
    new = sql.records(postgres, **{name: jobs.c[name].type for name in _NEW})
    shared = {
        "batch_id": sa.bindparam("batch", type_=sa.BigInteger),
        "recipe": sa.bindparam("made_by", type_=sa.Text),
        "attempt": sa.literal(1),
        "inherits_from": sa.literal(1),
        "submitted_at": _NOW,
    }
    return jobs.insert().from_select([*_NEW, *shared], sa.select(*new.c, *shared.values()))


@cache
def _move(postgres: bool) -> sa.Update:
    new = sql.records(postgres, id=sa.BigInteger(), position=sa.BigInteger())
    return jobs.update().where(jobs.c.id == new.c.id).values(position=new.c.position)


@cache
def _relabel(postgres: bool) -> sa.Update:
    new = sql.records(postgres, **{name: jobs.c[name].type for name in ("id", *_LABEL)})
    label = {name: new.c[name] for name in _LABEL}
    theirs = jobs.update().where(jobs.c.id == new.c.id)
    return theirs.values(recipe=sa.bindparam("made_by"), **label)
