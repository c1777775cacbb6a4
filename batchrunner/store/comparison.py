"""The jobs of some batches, gathered by their id."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.reads import is_current
from batchrunner.store.schema import calls, jobs


class Group(NamedTuple):
    position: int  # of its first job
    job_ids: list[int]


def groups(
    connection: Connection,
    batch_ids: Sequence[int],
    batch_id: int,
    beyond: int | None,
    *,
    backward: bool,
    count: int,
) -> list[Group]:
    """The ids that first appear in one of the batches, from a position on, with all their jobs."""
    other = jobs.alias()
    same_id = (other.c.custom_id == jobs.c.custom_id) & is_current(other)
    first = sa.select(jobs.c.custom_id, jobs.c.position).where(
        jobs.c.batch_id == batch_id,
        is_current(jobs),
        # + 0 keeps the planner to the index of ids.
        ~sa.exists().where(
            same_id, other.c.batch_id == batch_id, other.c.position + 0 < jobs.c.position
        ),
    )
    for earlier in batch_ids[: batch_ids.index(batch_id)]:
        first = first.where(~sa.exists().where(same_id, other.c.batch_id == earlier))
    if beyond is not None:
        first = first.where(jobs.c.position < beyond if backward else jobs.c.position > beyond)
    first = first.order_by(jobs.c.position.desc() if backward else jobs.c.position).limit(count)
    found = {row.custom_id: Group(row.position, []) for row in connection.execute(first)}
    for one in batch_ids:
        members = sa.select(jobs.c.position, jobs.c.custom_id, jobs.c.id).where(
            jobs.c.batch_id == one, jobs.c.custom_id.in_(found), is_current(jobs)
        )
        for _, custom_id, job_id in sorted(connection.execute(members)):
            found[custom_id].job_ids.append(job_id)
    return list(found.values())


def milliseconds(connection: Connection, job_ids: Sequence[int]) -> dict[int, int]:
    """How long each job's calls took, for the jobs that have a timed call."""
    query = (
        sa.select(calls.c.job_id, sa.func.sum(calls.c.duration_ms))
        .where(sql.among(sql.is_postgres(connection), calls.c.job_id))
        .where(calls.c.duration_ms.is_not(None))
        .group_by(calls.c.job_id)
    )
    rows = connection.execute(query, {"ids": sql.as_json(list(job_ids))})
    return {job_id: int(total) for job_id, total in rows}
