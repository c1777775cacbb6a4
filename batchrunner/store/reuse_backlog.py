"""The calls of format 0001, which stored neither a key nor the server that a key needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.answer.verdicts import DECIDED
from batchrunner.core import fingerprint
from batchrunner.core.call import Call
from batchrunner.core.job import Job
from batchrunner.store import reuse_verdicts, sql
from batchrunner.store.call_rows import READABLE, call_from
from batchrunner.store.claims import job_from
from batchrunner.store.schema import batches, calls, endings, jobs, lanes, whole_request

PAGE = 200  # positions in a batch, to one transaction


class OldLane(Struct):
    id: int
    batch_id: int
    endpoint: str
    model: str
    through: int  # the last position that is still to be keyed


# From a job, its variant and the calls that its state follows from: a key for each call.
KeysOf = Callable[[Job, str, Sequence[Call]], Sequence[str]]


def old_lanes(
    connection: Connection, models: Collection[str], names: Collection[str]
) -> list[OldLane]:
    """Those of these models or batches that have calls to key, the newest first."""
    query = (
        sa.select(lanes.c.id, lanes.c.batch_id, lanes.c.endpoint, lanes.c.model)
        .add_columns(lanes.c.unkeyed_through)
        .join_from(lanes, batches, batches.c.id == lanes.c.batch_id)
        .where(lanes.c.unkeyed_through > 0, lanes.c.model.in_(models) | batches.c.name.in_(names))
    )
    return [OldLane(*row) for row in connection.execute(query.order_by(lanes.c.id.desc()))]


def key_a_page(connection: Connection, lane: OldLane, keys_of: KeysOf) -> None:
    """Key the lane's last jobs that are left. Doing so twice changes nothing."""
    postgres = sql.is_postgres(connection)
    page = connection.execute(
        sa.select(jobs.c.id, whole_request, jobs.c.policy, jobs.c.attempt, jobs.c.inherits_from)
        .add_columns(jobs.c.variant, jobs.c.fingerprint, endings.c.reason)
        .outerjoin_from(jobs, endings, endings.c.job_id == jobs.c.id)
        .where(jobs.c.batch_id == lane.batch_id, jobs.c.lane_id == lane.id)
        .where(jobs.c.position > lane.through - PAGE, jobs.c.position <= lane.through)
    ).all()
    history = defaultdict(list)
    for call in connection.execute(_calls(postgres), {"ids": sql.as_json([j.id for j in page])}):
        history[call.job_id].append(call)

    keyed, decided = [], []
    for row in page:
        job = job_from(row.request, row.policy, row.attempt)
        counted = [call for call in history[row.id] if call.attempt >= row.inherits_from]
        # A retry rewrites the request, so an earlier attempt's is known only by the fingerprint.
        unchanged = row.inherits_from == 1 and row.fingerprint.startswith(
            fingerprint.digest(job.request)
        )
        certain = (row.attempt, 1) if unchanged else (row.attempt,)
        keys = keys_of(job, row.variant, [call_from(call) for call in counted])
        its = [
            {"job_id": row.id, "seq": call.seq, "key": key}
            for call, key in zip(counted, keys, strict=False)
            if call.attempt in certain
            and (call.endpoint, call.model, call.server) == (lane.endpoint, lane.model, None)
        ]
        keyed += its
        if its and row.reason in DECIDED:
            decided.append(row.id)
    connection.execute(_set_keys(postgres), {"records": sql.as_json(keyed)})
    reuse_verdicts.keep(connection, decided)
    done = lanes.update().filter_by(id=lane.id, unkeyed_through=lane.through)
    connection.execute(done.values(unkeyed_through=lane.through - PAGE))


@cache
def _calls(postgres: bool) -> sql.Query:
    theirs = sa.select(*READABLE).where(sql.among(postgres, calls.c.job_id), ~calls.c.late)
    return theirs.order_by(calls.c.job_id, calls.c.seq)


@cache
def _set_keys(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), seq=sa.Integer(), key=sa.Text())
    return (
        calls.update()
        .where(calls.c.job_id == new.c.job_id, calls.c.seq == new.c.seq)
        .where(calls.c.request_key.is_(None))
        .values(request_key=new.c.key)
    )
