"""What a person's verdict does to an ending. The caller has locked the ending, and checked it."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.job import Doubt
from batchrunner.store import sql
from batchrunner.store.schema import endings, results

_READ = ("job_id", "call_count", "status", "reason", "output", "partial_output")
_PRIOR = {f"prior_{name}": endings.c[name] for name in ("status", "reason", "detail")}
_MODELS_TEXT = sa.func.coalesce(endings.c.partial_output, "")


def lock(connection: Connection, job_ids: Sequence[int]) -> list[dict[str, Any]]:
    """The jobs as they stand once no other verdict or retry can reach them."""
    ended = sa.select(endings.c.job_id, endings.c.prior_status, endings.c.corrected_from)
    ended = ended.where(endings.c.job_id.in_(job_ids)).order_by(endings.c.job_id)
    locked = {row.job_id: row._asdict() for row in connection.execute(ended.with_for_update())}
    query = sa.select(*(results.c[name] for name in _READ))
    rows = connection.execute(query.where(results.c.job_id.in_(locked)))
    return [locked[row.job_id] | row._asdict() for row in rows]


def approve(connection: Connection, job_ids: Sequence[int], detail: str, text: str | None) -> None:
    connection.execute(
        _change(job_ids).values(
            **_PRIOR,
            status="succeeded",
            reason="approved",
            detail=detail,
            output=_MODELS_TEXT if text is None else text,
            partial_output=None,
            corrected_from=None if text is None else _MODELS_TEXT,
        )
    )


def discard(connection: Connection, job_ids: Sequence[int], detail: str) -> None:
    connection.execute(
        _change(job_ids).values(**_PRIOR, status="failed", reason="discarded", detail=detail)
    )


def undo(connection: Connection, job_ids: Sequence[int]) -> None:
    text = sa.func.coalesce(endings.c.corrected_from, endings.c.output, endings.c.partial_output)
    connection.execute(
        _change(job_ids).values(
            **{column.name: endings.c[prior] for prior, column in _PRIOR.items()},
            **dict.fromkeys([*_PRIOR, "corrected_from", "output"]),
            partial_output=sa.func.nullif(text, ""),
        )
    )


def corrected_from(connection: Connection, job_id: int) -> tuple[bool, str | None]:
    """Whether the job's verdict kept what it replaced, and the text if it replaced that too."""
    kept = sa.select(endings.c.prior_status.is_not(None), endings.c.corrected_from)
    row = connection.execute(kept.where(endings.c.job_id == job_id)).first()
    return (bool(row[0]), row[1]) if row else (True, None)


def doubts(connection: Connection, job_id: int) -> list[Doubt]:
    query = sa.select(sa.cast(endings.c.doubts, sa.Text)).where(endings.c.job_id == job_id)
    return msgspec.json.decode(connection.execute(query).scalar_one(), type=list[Doubt])


def keep_prior(
    connection: Connection, job_id: int, before: tuple[str, str, str], text: str | None
) -> None:
    """Supply the status, reason and detail that a verdict replaced, where it kept none."""
    prior = dict(zip(_PRIOR, before, strict=True))
    connection.execute(
        endings.update().filter_by(job_id=job_id).values(**prior, corrected_from=text)
    )


def _change(job_ids: Sequence[int]) -> sa.Update:
    """`finished_at` moves, so that an export `--since` a time has the change."""
    chosen = endings.update().where(endings.c.job_id.in_(job_ids))
    return chosen.values(finished_at=sql.TimeAt(sql.Clock()))
