"""The policies that `recheck` reads and revises."""

from collections.abc import Callable, Sequence

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.job import Lane, Policy
from batchrunner.store import history, lanes, schema
from batchrunner.store.claims import policy_from
from batchrunner.store.schema import batches, jobs, queue


def policies(connection: Connection, job_ids: Sequence[int]) -> list[Policy]:
    query = sa.select(jobs.c.policy).where(jobs.c.id.in_(job_ids)).distinct()
    return [policy_from(text) for text in connection.scalars(query)]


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
    history.set_policies(connection, revised)
    for (batch_id, lane), ids in moving.items():
        lane_id = lanes.lane_id(connection, batch_id, lane)
        connection.execute(queue.update().where(queue.c.job_id.in_(ids)).values(lane_id=lane_id))
        connection.execute(jobs.update().where(jobs.c.id.in_(ids)).values(lane_id=lane_id))
    return len(revised)
