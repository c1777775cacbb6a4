"""What a person's verdict does to a job. Each names its precondition."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.schema import endings

# From a job, its lane and why it ended: its next attempt, lane, and whether it inherits.


def approve(connection: Connection, job_ids: Sequence[int], detail: str, text: str | None) -> int:
    output = sa.func.coalesce(endings.c.partial_output, "") if text is None else text
    verdict = _review(job_ids).values(status="succeeded", reason="approved", detail=detail)
    return connection.execute(verdict.values(output=output, partial_output=None)).rowcount


def discard(connection: Connection, job_ids: Sequence[int], detail: str) -> int:
    verdict = _review(job_ids).values(status="failed", reason="discarded", detail=detail)
    return connection.execute(verdict).rowcount


def _review(job_ids: Sequence[int]) -> sa.Update:
    waiting = endings.update().where(endings.c.job_id.in_(job_ids), endings.c.status == "review")
    return waiting.values(finished_at=sql.TimeAt(sql.Clock()))
