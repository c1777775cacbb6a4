"""Adding to a job's history from outside a run, and storing what `decide` then makes of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer.decide import decide
from batchrunner.answer.reuse import marks_for
from batchrunner.core.endpoint import Traits
from batchrunner.core.events import Event, GivenUp, Occurrence, Return, Verdict, Withdrawal
from batchrunner.core.job import Job, Policy
from batchrunner.core.steps import Ending, Step
from batchrunner.store import events, sql, uploads
from batchrunner.store.claims import add_rows, job_from
from batchrunner.store.endings import end, ending_row
from batchrunner.store.schema import calls, endings, jobs, queue, whole_request

_AT_ONCE = 200  # jobs, whose requests and calls are all in memory


class Record(Struct, gc=False):
    """A job as it stands, and the events that are to be added to it."""

    id: int
    batch_id: int
    job: Job
    history: list[Event]
    ending: Ending | None
    new: list[Occurrence] = []

    def decide(self) -> Step:
        """No server is at hand, so a job that needs one is left to a worker."""
        return decide(self.job, [*self.history, *self.new], Traits())

    def differs_from(self, ending: Ending) -> bool:
        return msgspec.structs.replace(ending, cause="", advice=()) != self.ending


def read(connection: Connection, job_ids: Collection[int]) -> list[Record]:
    postgres, ids = sql.is_postgres(connection), {"ids": sql.as_json(list(job_ids))}
    rows = connection.execute(_jobs(postgres), ids).all()
    history = events.histories(connection, job_ids)
    found = [
        Record(r.id, r.batch_id, job_from(r.request, r.policy, r.attempt), history[r.id], None)
        for r in rows
    ]
    for record, r in zip(found, rows, strict=True):
        if r.status:
            doubts = tuple(msgspec.json.decode(r.doubts or "[]"))
            said = r.output or r.partial_output or "", r.detail, r.reasoning or ""
            record.ending = Ending(r.status, r.reason, *said, doubts, r.confidence)
    add_rows(connection, {record.id: record.job for record in found})
    return found


def lock(connection: Connection, job_ids: Collection[int]) -> list[Record]:
    """The jobs as they stand once no worker and no other command can change them."""
    lock_rows(connection, job_ids)
    return read(connection, job_ids)


def lock_rows(connection: Connection, job_ids: Collection[int]) -> None:
    for table in (queue, endings):  # in the order that a job moves between them
        theirs = sa.select(table.c.job_id).where(table.c.job_id.in_(job_ids))
        connection.execute(theirs.order_by(table.c.job_id).with_for_update()).all()


def write_if_unchanged(connection: Connection, records: Sequence[Record]) -> list[Record]:
    """For records that were read earlier, with their policies. Return those that were written."""

    def version(record: Record) -> tuple[int, int, bool]:
        return record.job.attempt, len(record.history), record.ending is None

    now = {one.id: version(one) for one in lock(connection, [record.id for record in records])}
    unchanged = [record for record in records if now.get(record.id) == version(record)]
    set_policies(connection, {record.id: record.job.policy for record in unchanged})
    write(connection, [record for record in unchanged if record.new])
    return unchanged


def write(connection: Connection, records: Sequence[Record]) -> None:
    """Add the new events of locked jobs, and end each or queue it, as is then decided."""
    events.append(connection, {record.id: record.new for record in records})
    steps = [(record, record.decide()) for record in records]
    # Only a change moves `finished_at`, so that an export `--since` a time has just those.
    ended = [(r, step) for r, step in steps if isinstance(step, Ending) and r.differs_from(step)]
    going_on = [r.id for r, step in steps if r.ending and not isinstance(step, Ending)]
    if stale := [record.id for record, _ in ended if record.ending] + going_on:
        connection.execute(endings.delete().where(endings.c.job_id.in_(stale)))
    end(connection, [ending_row(r.id, r.batch_id, ending) for r, ending in ended])
    enqueue(connection, going_on)
    _mark_calls(
        connection, [one for one in steps if any(isinstance(e, Verdict) for e in one[0].new)]
    )


def cancel(connection: Connection, job_ids: Sequence[int]) -> int:
    return _add(connection, job_ids, lambda one: None if one.ending else GivenUp("cancelled"))


def withdraw(connection: Connection, job_ids: Sequence[int]) -> int:
    """Return how many were not withdrawn already."""
    return _add(
        connection, job_ids, lambda r: None if _is_withdrawn(r) else Withdrawal(bool(r.ending))
    )


def restore(connection: Connection, job_ids: Sequence[int]) -> int:
    """Return how many had been withdrawn."""
    return _add(connection, job_ids, lambda record: Return() if _is_withdrawn(record) else None)


def enqueue(connection: Connection, job_ids: Sequence[int]) -> None:
    """For jobs that have neither a queue row nor an ending."""
    if job_ids:
        rows = sa.select(jobs.c.id, jobs.c.lane_id, jobs.c.position, sa.literal(0.0), sa.false())
        columns = ["job_id", "lane_id", "rank", "not_before", "orphaned"]
        connection.execute(queue.insert().from_select(columns, rows.where(jobs.c.id.in_(job_ids))))
        uploads.hold_again(connection, job_ids)


def set_policies(connection: Connection, policies: Mapping[int, Policy]) -> None:
    alike: dict[str, list[int]] = {}
    for job_id, policy in policies.items():
        alike.setdefault(sql.as_json(policy), []).append(job_id)
    for text, ids in alike.items():
        differing = jobs.update().where(jobs.c.id.in_(ids), jobs.c.policy != text)
        connection.execute(differing.values(policy=text))


def _add(
    connection: Connection, job_ids: Sequence[int], event_for: Callable[[Record], Occurrence | None]
) -> int:
    count = 0
    for start in range(0, len(job_ids), _AT_ONCE):
        records = lock(connection, job_ids[start : start + _AT_ONCE])
        for record in records:
            record.new = [event] if (event := event_for(record)) else []
        write(connection, changed := [record for record in records if record.new])
        count += len(changed)
    return count


def _is_withdrawn(record: Record) -> bool:
    return record.ending is not None and record.ending.reason == "withdrawn"


def _mark_calls(connection: Connection, judged: Sequence[tuple[Record, Step]]) -> None:
    """So that a search for a reply to reuse finds the verdict too, by the same key."""
    if judged:
        now, rows = connection.scalar(sa.select(sql.Clock())) or 0.0, []
        for record, step in judged:
            last, other = marks_for(record.job, [*record.history, *record.new], step, now)
            rows.append(
                {"job_id": record.id, "last": sql.as_json(last), "other": sql.as_json(other)}
            )
        connection.execute(
            _mark(sql.is_postgres(connection)), {"records": sql.as_json(rows), "now": now}
        )


@cache
def _jobs(postgres: bool) -> sql.Query:
    ending = (sa.cast(c, sa.Text).label(c.name) if c.name == "doubts" else c for c in endings.c[2:])
    return (
        sa.select(jobs.c.id, jobs.c.batch_id, whole_request, jobs.c.policy, jobs.c.attempt, *ending)
        .outerjoin_from(jobs, endings, endings.c.job_id == jobs.c.id)
        .where(sql.among(postgres, jobs.c.id))
    )


@cache
def _mark(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), last=sa.Text(), other=sa.Text())
    own = calls.alias()
    latest = sa.select(sa.func.max(own.c.seq)).where(own.c.job_id == calls.c.job_id, ~own.c.late)
    first_attempt = sa.select(jobs.c.inherits_from).where(jobs.c.id == calls.c.job_id)
    is_last = calls.c.seq == latest.correlate(calls).scalar_subquery()
    return (
        calls.update()
        .where(calls.c.job_id == new.c.job_id, ~calls.c.late)
        .where(calls.c.attempt >= first_attempt.correlate(calls).scalar_subquery())
        .values(
            verdict=sa.case((is_last, new.c.last), else_=new.c.other),
            verdict_at=sa.bindparam("now"),
        )
    )
