"""What a batch's unfinished jobs are likely to cost, from a sample of those that have ended."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.schema import calls, endings, jobs, lanes, queue
from batchrunner.store.totals import STATES

_SAMPLE = 250  # from each end of each reason's jobs, since models may have run one after another

_Tariff = tuple[str, str]  # a model, and whether it is called live or by a Batch API


def cost_to_come(
    connection: Connection, batch_id: int, counts: Mapping[tuple[str, str], int]
) -> float | None:
    """`counts` are by status and reason. None if some are for a model that has ended no job."""
    usd: dict[_Tariff, float] = defaultdict(float)
    ended: dict[_Tariff, float] = defaultdict(float)
    for (status, reason), count in counts.items():
        if reason and status != "cancelled":
            weight = max(1.0, count / (2 * _SAMPLE))
            for model, via, sampled, cost in connection.execute(_costs(batch_id, status, reason)):
                ended[model, via] += weight * sampled
                usd[model, via] += weight * (cost or 0)
    pending = _pending(connection, batch_id)
    if not pending.keys() <= ended.keys():
        return None
    return sum(count * usd[tariff] / ended[tariff] for tariff, count in pending.items())


def _costs(batch_id: int, status: str, reason: str) -> sql.Query:
    """What earlier attempts cost will not come again, and a reused answer sets no price."""
    alike = sa.select(endings.c.job_id).filter_by(batch_id=batch_id, status=status, reason=reason)
    ends = (alike.order_by(way(endings.c.job_id)).limit(_SAMPLE) for way in (sa.asc, sa.desc))
    sample = sa.union(*(sa.select(end.subquery()) for end in ends))
    via = sa.func.coalesce(calls.c.via, sa.literal_column("'live'"))
    return (
        sa.select(
            calls.c.model,
            via,
            sa.func.count(calls.c.job_id.distinct()),
            sa.func.sum(calls.c.cost_usd),
        )
        .join_from(calls, jobs, jobs.c.id == calls.c.job_id)
        .where(calls.c.job_id.in_(sample), calls.c.attempt == jobs.c.attempt, via != "reused")
        .group_by(calls.c.model, via)
    )


def _pending(connection: Connection, batch_id: int) -> Counter[_Tariff]:
    in_lane = sa.select(sa.func.count()).where(queue.c.lane_id == lanes.c.id)
    queued, running = (in_lane.where(held).scalar_subquery() for held in STATES.values())
    query = sa.select(lanes.c.model, lanes.c.via, queued + running).filter_by(batch_id=batch_id)
    found: Counter[_Tariff] = Counter()
    for model, via, count in connection.execute(query):
        found[model, via] += count
    return +found
