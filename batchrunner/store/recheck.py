"""Reading ended jobs to judge them again, and storing what that changes."""

from collections.abc import Callable, Sequence

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.call import Call, Judgement
from batchrunner.core.job import Job, Lane, Policy
from batchrunner.core.steps import Ending
from batchrunner.store import lanes, schema, sql, writes
from batchrunner.store.call_rows import calls_that_count
from batchrunner.store.claims import add_rows, job_from, policy_from
from batchrunner.store.schema import batches, endings, jobs, queue, whole_request

_TEXT = sa.func.coalesce(endings.c.output, endings.c.partial_output, "")


class Ended(Struct, gc=False):
    id: int
    batch_id: int
    job: Job
    calls: list[Call]
    ending: Ending


class Rechecked(Struct, gc=False):
    before: Ended
    ending: Ending
    judgement: Judgement | None


def policies(connection: Connection, job_ids: Sequence[int]) -> list[Policy]:
    query = sa.select(jobs.c.policy).where(jobs.c.id.in_(job_ids)).distinct()
    return [policy_from(text) for text in connection.scalars(query)]


def read(
    connection: Connection, job_ids: Sequence[int], revise: Callable[[Policy], Policy]
) -> list[Ended]:
    """Those of the jobs that have ended, under their new policies."""
    rows = connection.execute(
        sa.select(jobs.c.id, jobs.c.batch_id, whole_request, jobs.c.policy, jobs.c.attempt)
        .add_columns(endings.c.status, endings.c.reason, _TEXT.label("text"), endings.c.detail)
        .add_columns(sa.cast(endings.c.doubts, sa.Text).label("doubts"))
        .join_from(jobs, endings, endings.c.job_id == jobs.c.id)
        .where(jobs.c.id.in_(job_ids))
    ).all()
    history = calls_that_count(connection, job_ids)
    found = []
    for row in rows:
        job = job_from(row.request, row.policy, row.attempt)
        job.policy = revise(job.policy)
        doubts = tuple(msgspec.json.decode(row.doubts or "[]"))
        ending = Ending(row.status, row.reason, row.text, row.detail, doubts=doubts)
        found.append(Ended(row.id, row.batch_id, job, history[row.id], ending))
    add_rows(connection, {one.id: one.job for one in found})
    return found


def store(connection: Connection, rechecked: Sequence[Rechecked]) -> list[Rechecked]:
    """Return those that were stored: a verdict or a retry that came meanwhile stands."""
    locked = connection.execute(
        sa.select(endings.c.job_id, jobs.c.attempt, endings.c.reason)
        .join_from(endings, jobs, jobs.c.id == endings.c.job_id)
        .where(endings.c.job_id.in_([one.before.id for one in rechecked]))
        .order_by(endings.c.job_id)
        .with_for_update(of=endings)
    )
    now = {job_id: (attempt, reason) for job_id, attempt, reason in locked}
    kept = [
        one
        for one in rechecked
        if now.get(one.before.id) == (one.before.job.attempt, one.before.ending.reason)
    ]
    # Only these get a new `finished_at`, so that an export `--since` a time has just the changes.
    changed = [
        writes.ending_row(one.before.id, one.before.batch_id, one.ending)
        for one in kept
        if msgspec.structs.replace(one.ending, reasoning="") != one.before.ending
    ]
    connection.execute(endings.delete().where(endings.c.job_id.in_([r.job_id for r in changed])))
    writes.end(connection, changed)
    judged = {one.before.id: one.judgement or Judgement(one.before.job.attempt) for one in kept}
    writes.attach_judgements(connection, judged)
    _set_policies(connection, {one.before.id: one.before.job.policy for one in kept})
    return kept


def revise_queued(
    connection: Connection,
    job_ids: Sequence[int],
    revise: Callable[[Policy], Policy],
    *,
    dry_run: bool,
) -> int:
    """Give new policies to those of the jobs that wait. Return how many that changed."""
    rows = connection.execute(
        sa.select(jobs.c.id, jobs.c.batch_id, jobs.c.policy, *lanes.DESCRIPTION)
        .join_from(jobs, queue, queue.c.job_id == jobs.c.id)
        .join(schema.lanes, schema.lanes.c.id == jobs.c.lane_id)
        .join(batches, batches.c.id == jobs.c.batch_id)
        .where(jobs.c.id.in_(job_ids), queue.c.worker_id.is_(None))
        .order_by(jobs.c.id)
        .with_for_update(of=queue)
    )
    revised: dict[int, Policy] = {}
    moving: dict[tuple[int, Lane], list[int]] = {}
    for job_id, batch_id, text, *description in rows.all():
        if (policy := revise(policy_from(text))) != policy_from(text):
            revised[job_id], functions = policy, ",".join(policy.functions())
            lane = msgspec.structs.replace(Lane(*description), functions=functions)
            moving.setdefault((batch_id, lane), []).append(job_id)
    if dry_run:
        return len(revised)
    _set_policies(connection, revised)
    for (batch_id, lane), ids in moving.items():
        lane_id = lanes.lane_id(connection, batch_id, lane)
        connection.execute(queue.update().where(queue.c.job_id.in_(ids)).values(lane_id=lane_id))
        connection.execute(jobs.update().where(jobs.c.id.in_(ids)).values(lane_id=lane_id))
    return len(revised)


def _set_policies(connection: Connection, policies: dict[int, Policy]) -> None:
    alike: dict[str, list[int]] = {}
    for job_id, policy in policies.items():
        alike.setdefault(sql.as_json(policy), []).append(job_id)
    for text, ids in alike.items():
        differing = jobs.update().where(jobs.c.id.in_(ids), jobs.c.policy != text)
        connection.execute(differing.values(policy=text))
