"""The draws of `escalate`, and each job's place in its latest one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.settings import Settings
from batchrunner.store import events, sql
from batchrunner.store.schema import batches, calls, candidates, endings, escalations, jobs, lanes

Why = Literal["sampled", "unsure", "unanswered"]

_PAGE = 500


class Finding(Struct):
    """What a draw's sample showed."""

    sampled: int
    disagreed: int
    threshold: float | None
    bands: list[tuple[float, float, int, int]]
    usd_a_job: float | None  # at the large model
    counts: dict[str, int]  # by `Why`, and "kept"


class Draw(Struct):
    settings: Settings  # with the large `model`
    field: str | None
    agreement: float
    risk: float
    sample: int | None  # as it was asked for
    id: int = 0
    stage: Literal["listing", "sampling", "moving", "settled"] = "listing"
    listed_through: int = 0  # a position
    finding: Finding | None = None


class Escalated(NamedTuple):
    """Of a job that went on to a large model."""

    model: str  # the small one
    confidence: float | None  # of its answer
    why: Why


def draws(connection: Connection, batch_id: int) -> list[Draw]:
    """Oldest first. Only the last can be unsettled."""
    rows = connection.execute(escalations.select().filter_by(batch_id=batch_id).order_by("id"))
    return [
        msgspec.structs.replace(msgspec.json.decode(row.notes, type=Draw), id=row.id)
        for row in rows
    ]


def lock(connection: Connection, batch_id: int) -> list[Draw]:
    """So that two commands at once share one sample."""
    connection.execute(sa.select(batches.c.id).filter_by(id=batch_id).with_for_update())
    return draws(connection, batch_id)


def save(connection: Connection, batch_id: int, draw: Draw) -> None:
    if draw.id:
        connection.execute(escalations.update().filter_by(id=draw.id), {"notes": sql.as_json(draw)})
    else:
        connection.execute(escalations.insert(), {"batch_id": batch_id, "notes": sql.as_json(draw)})


def has_a_rule(connection: Connection, batch_id: int) -> bool:
    with_one = jobs.c.policy.contains('"confidence":{')
    return bool(connection.scalar(sa.select(sa.exists().where(_of(batch_id), with_one))))


def has_variants(connection: Connection, batch_id: int) -> bool:
    return bool(
        connection.scalar(sa.select(sa.exists().where(_of(batch_id), jobs.c.variant != "")))
    )


def unsettled(
    connection: Connection, batch_id: int, to: Settings, settled_by: Collection[int], after: int
) -> Sequence[Any]:
    """A page of the ended jobs that could go `to` a model, less those that these draws kept."""
    kept = sa.exists().where(
        candidates.c.job_id == jobs.c.id,
        candidates.c.attempt == jobs.c.attempt,
        candidates.c.escalation_id.in_(settled_by),
        candidates.c.why.is_(None),
    )
    job = jobs.c.id.label("job_id"), jobs.c.position, jobs.c.attempt, lanes.c.model
    query = _movable(to).add_columns(*job, endings.c.output, endings.c.confidence)
    query = query.where(_of(batch_id), jobs.c.position > after, endings.c.job_id.is_not(None))
    return connection.execute(query.where(~kept).order_by(jobs.c.position).limit(_PAGE)).all()


def add(connection: Connection, draw: Draw, rows: Sequence[Mapping[str, Any]]) -> None:
    theirs = candidates.c.job_id.in_([row["job_id"] for row in rows])
    connection.execute(candidates.delete().where(theirs))
    connection.execute(candidates.insert().values(escalation_id=draw.id), list(rows))


def counts(connection: Connection, draw: Draw) -> dict[str, int]:
    """By why they go to the large model; the others are "kept"."""
    query = sa.select(candidates.c.why, sa.func.count()).where(_in(draw)).group_by("why")
    return {why or "kept": count for why, count in connection.execute(query)}


def mark_sample(connection: Connection, draw: Draw, size: int) -> None:
    drawn = sa.select(candidates.c.job_id).where(_kept_by(draw)).order_by("lot").limit(size)
    chosen = candidates.c.job_id.in_(drawn.correlate(None))
    connection.execute(candidates.update().where(chosen).values(why="sampled"))


def sample(connection: Connection, draw: Draw) -> Iterable[Any]:
    """Each job as it was, how it has ended since, and what that cost."""
    since = calls.c.job_id == jobs.c.id, calls.c.attempt > candidates.c.attempt
    cost = sa.select(sa.func.sum(calls.c.cost_usd)).where(
        *since, calls.c.via.is_distinct_from("reused")
    )
    now = endings.c.status, endings.c.reason, endings.c.output, cost.scalar_subquery().label("usd")
    asked = _is_at(draw.settings) & ~events.has_verdict()
    return connection.execute(
        sa.select(candidates, *now, asked.label("asked"))
        .join_from(candidates, jobs, jobs.c.id == candidates.c.job_id)
        .join(lanes, lanes.c.id == jobs.c.lane_id)
        .outerjoin(endings, endings.c.job_id == jobs.c.id)
        .where(_in(draw), candidates.c.why == "sampled")
    )


def mark_unsure(
    connection: Connection, draw: Draw, cut: tuple[float, float], unscored: float
) -> None:
    rank = sa.tuple_(sa.func.coalesce(candidates.c.confidence, unscored), candidates.c.tiebreak)
    below = candidates.update().where(_kept_by(draw), rank <= sa.tuple_(*map(sa.literal, cut)))
    connection.execute(below.values(why="unsure"))


def to_move(connection: Connection, draw: Draw, after: int) -> Sequence[int]:
    """A page of the jobs that are due at the large model, and not there yet."""
    due = candidates.c.why == "sampled" if draw.finding is None else candidates.c.why.is_not(None)
    query = _movable(draw.settings).add_columns(jobs.c.id)
    query = query.join(candidates, candidates.c.job_id == jobs.c.id)
    query = query.where(_in(draw), due, candidates.c.job_id > after)
    return connection.scalars(query.order_by(candidates.c.job_id).limit(_PAGE)).all()


def movable(connection: Connection, job_ids: Collection[int], to: Settings) -> Sequence[int]:
    query = _movable(to).add_columns(jobs.c.id).where(jobs.c.id.in_(job_ids))
    return connection.scalars(query).all()


def tokens(connection: Connection, job_ids: Collection[int]) -> Sequence[Any]:
    """In and out, for each call of the jobs' present attempts that reported them."""
    query = sa.select(calls.c.input_tokens, calls.c.output_tokens)
    query = query.join_from(calls, jobs, jobs.c.id == calls.c.job_id)
    query = query.where(jobs.c.id.in_(job_ids), calls.c.attempt >= jobs.c.inherits_from)
    return [row for row in connection.execute(query) if None not in row]


def escalated(connection: Connection, job_ids: Collection[int]) -> dict[int, Escalated]:
    query = sa.select(jobs.c.id, candidates.c.model, candidates.c.confidence, candidates.c.why)
    query = query.join_from(jobs, candidates, candidates.c.job_id == jobs.c.id)
    query = query.join(lanes, lanes.c.id == jobs.c.lane_id).where(jobs.c.id.in_(job_ids))
    moved = candidates.c.why.is_not(None), candidates.c.model != lanes.c.model
    return {job_id: Escalated(*was) for job_id, *was in connection.execute(query.where(*moved))}


def answers_by_model(connection: Connection, batch_id: int) -> dict[str, int]:
    query = sa.select(lanes.c.model, sa.func.count()).select_from(_JOBS)
    query = query.where(_of(batch_id), endings.c.status == "succeeded").group_by(lanes.c.model)
    return {model: count for model, count in connection.execute(query)}  # noqa: C416


_JOBS = jobs.join(lanes, lanes.c.id == jobs.c.lane_id).outerjoin(
    endings, endings.c.job_id == jobs.c.id
)


def _movable(to: Settings) -> sql.Query:
    """A refusal goes nowhere, not even a suspected one, and what a person decided stands."""
    doubts = sa.func.coalesce(sa.cast(endings.c.doubts, sa.Text), "")
    return (
        sa.select()
        .select_from(_JOBS)
        .where(sa.func.coalesce(endings.c.status, "").not_in(["refused", "cancelled"]))
        .where(~doubts.contains("looks_refused"), ~events.has_verdict(), ~_is_at(to))
    )


def _is_at(to: Settings) -> sa.ColumnElement[bool]:
    return sa.and_(*(lanes.c[key] == to[key] for key in ("model", "endpoint") if key in to))


def _of(batch_id: int) -> sa.ColumnElement[bool]:
    return jobs.c.batch_id == batch_id


def _in(draw: Draw) -> sa.ColumnElement[bool]:
    return candidates.c.escalation_id == draw.id


def _kept_by(draw: Draw) -> sa.ColumnElement[bool]:
    return _in(draw) & candidates.c.why.is_(None)
