"""Keeping a person's verdict with the calls that it is about, which outlast the job's ending."""

from collections.abc import Collection
from functools import cache

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.call import Judgement, KeptVerdict
from batchrunner.store import sql
from batchrunner.store.schema import calls, endings, jobs


def keep(connection: Connection, job_ids: Collection[int]) -> None:
    """Copy what the jobs' endings say now. One with no verdict has had its verdict undone."""
    if not job_ids:
        return
    postgres, ids = sql.is_postgres(connection), {"ids": sql.as_json(list(job_ids))}
    now = connection.scalar(sa.select(sql.Clock())) or 0.0
    rows = connection.execute(_judged_calls(postgres), ids).all()
    last = {row.job_id: row.seq for row in rows}
    marks = []
    for row in rows:
        verdict = KeptVerdict("discard" if row.reason == "discarded" else "undo", now)
        if row.reason == "approved":
            verdict.kind = "approve"
            if row.seq == last[row.job_id]:
                verdict.text = row.output
                verdict.doubts = tuple(msgspec.json.decode(row.doubts or "[]"))
                verdict.reason = row.prior_reason or verdict.doubts[0]  # format 0001 kept none
                verdict.miss = row.judgement and _miss_in(row.judgement)
        marks.append({"job_id": row.job_id, "seq": row.seq, "verdict": sql.as_json(verdict)})
    connection.execute(_mark(postgres), {"records": sql.as_json(marks), "now": now})


def _miss_in(judgement: str) -> str | None:
    return msgspec.json.decode(judgement, type=Judgement).miss


@cache
def _judged_calls(postgres: bool) -> sql.Query:
    ending = endings.c.reason, endings.c.prior_reason, endings.c.output
    return (
        sa.select(calls.c.job_id, calls.c.seq, calls.c.judgement, *ending)
        .add_columns(sa.cast(endings.c.doubts, sa.Text).label("doubts"))
        .join_from(calls, jobs, jobs.c.id == calls.c.job_id)
        .join(endings, endings.c.job_id == jobs.c.id)
        .where(sql.among(postgres, calls.c.job_id))
        .where(~calls.c.late, calls.c.attempt >= jobs.c.inherits_from)
        .order_by(calls.c.job_id, calls.c.seq)
    )


@cache
def _mark(postgres: bool) -> sa.Update:
    new = sql.records(postgres, job_id=sa.BigInteger(), seq=sa.Integer(), verdict=sa.Text())
    return (
        calls.update()
        .where(calls.c.job_id == new.c.job_id, calls.c.seq == new.c.seq)
        .values(verdict=new.c.verdict, verdict_at=sa.bindparam("now"))
    )
