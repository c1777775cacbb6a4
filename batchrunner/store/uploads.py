"""Uploads, and the jobs that they hold. One worker has each, and only it may change the row."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.job import Lane
from batchrunner.core.upload import HandOver, Notes, Sent, Stage, Upload
from batchrunner.money.budget import Entry
from batchrunner.store import ledger, sql, workers
from batchrunner.store.lanes import lane_id
from batchrunner.store.schema import jobs, lanes, lines, queue, uploads

# Spelled out, since SQLite uses a partial index only for the very words that define it.
_OPEN = sa.text("stage <> 'closed'")
_OBSOLETE = 0  # as a line's number: its job has begun afresh since


def open_uploads(connection: Connection) -> list[Upload]:
    return [upload_from(row) for row in connection.execute(_open())]


def read(connection: Connection, upload_id: int) -> Upload | None:
    row = connection.execute(uploads.select().filter_by(id=upload_id)).first()
    return upload_from(row) if row else None


def begin(connection: Connection, upload: Upload) -> int:
    """Add the upload, unless a commit that was in doubt already has. Return its id."""
    found = connection.scalar(sa.select(uploads.c.id).filter_by(token=upload.token))
    values = msgspec.structs.asdict(upload)
    del values["id"]
    values |= {"lane": sql.as_json(upload.lane), "notes": sql.as_json(upload.notes)}
    return int(found or connection.scalar(uploads.insert().returning(uploads.c.id), values) or 0)


def adopt(
    connection: Connection, worker_id: int, run_id: int, upload_ids: Collection[int]
) -> list[Upload]:
    """Take those of the uploads that no other live worker has."""
    wanted = uploads.select().where(uploads.c.id.in_(upload_ids), _OPEN).order_by(uploads.c.id)
    found = [upload_from(row) for row in connection.execute(wanted.with_for_update())]
    others = {peer.id for peer in workers.peers(connection) if peer.live} - {worker_id}
    taken = [upload for upload in found if upload.worker_id not in others]
    for upload in taken:
        upload.worker_id, upload.notes.trouble = worker_id, ""
        mine = uploads.update().filter_by(id=upload.id)
        connection.execute(mine.values(worker_id=worker_id, notes=sql.as_json(upload.notes)))
    ledger.adopt(connection, run_id, [upload.id for upload in taken])
    return taken


def save(connection: Connection, upload: Upload, stage: Stage, notes: Notes) -> bool:
    """Return whether the upload was still its worker's, and at the stage that the worker knew."""
    unchanged = uploads.update().where(
        uploads.c.id == upload.id,
        uploads.c.worker_id == upload.worker_id,
        uploads.c.stage.in_([upload.stage, stage]),
    )
    return connection.execute(unchanged.values(stage=stage, notes=sql.as_json(notes))).rowcount > 0


def confirm(connection: Connection, upload_id: int, notes: Notes) -> bool:
    """Record the provider's id, whoever has the upload now. False if it has been given up."""
    in_doubt = uploads.update().filter_by(id=upload_id, stage="unconfirmed")
    connection.execute(in_doubt.values(stage="created", notes=sql.as_json(notes)))
    upload = read(connection, upload_id)
    return upload is not None and upload.notes.remote is not None


def mark_overdue(connection: Connection, upload_ids: Collection[int]) -> None:
    connection.execute(uploads.update().where(uploads.c.id.in_(upload_ids)).values(overdue=True))


def count_held(connection: Connection, upload_id: int) -> int:
    held = sa.select(sa.func.count()).where(queue.c.worker_id == -upload_id)
    return int(connection.scalar(held) or 0)


def count_held_of(connection: Connection, batch_id: int) -> int:
    """The batch's jobs that are at providers, or wait for an equal line that is."""
    theirs = queue.c.lane_id.in_(sa.select(lanes.c.id).filter_by(batch_id=batch_id))
    held = sa.select(sa.func.count()).where(queue.c.worker_id < 0, theirs)
    return int(connection.scalar(held) or 0)


def lanes_held(connection: Connection, lane_ids: Collection[int]) -> dict[int, list[int]]:
    """For each open upload, those of the lanes that have a job in it."""
    a_job = sa.select(queue.c.lane_id).where(
        queue.c.worker_id == -uploads.c.id, queue.c.lane_id == lanes.c.id
    )
    holds = a_job.limit(1).scalar_subquery().is_not(None)
    pairs = sa.select(uploads.c.id, lanes.c.id).join_from(uploads, lanes, holds)
    found: dict[int, list[int]] = {}
    for upload_id, held in connection.execute(pairs.where(_OPEN, lanes.c.id.in_(lane_ids))):
        found.setdefault(upload_id, []).append(held)
    return found


def stays_open(connection: Connection, upload_id: int) -> bool:
    """Whether it holds jobs. If so, it cannot give them back before this transaction ends."""
    stage = sa.select(uploads.c.stage).filter_by(id=upload_id).with_for_update(read=True)
    return connection.scalar(stage) not in ("deleting", "closed")


def count_wanted(connection: Connection, upload_id: int) -> int:
    """Fewer than its lines, once jobs have been cancelled, replaced, deleted or collected."""
    has_line = sa.exists().where(lines.c.job_id == queue.c.job_id, lines.c.number != _OBSOLETE)
    wanted = sa.select(sa.func.count()).where(queue.c.worker_id == -upload_id, has_line)
    return int(connection.scalar(wanted) or 0)


def hand_over(connection: Connection, page: ledger.Page, handed: Mapping[int, HandOver]) -> None:
    """Pass a worker's claims to its uploads. Were one taken from it, the jobs are only released."""
    if not handed:
        return
    asked = {one.upload.id for one in handed.values()}
    mine = sa.select(uploads.c.id).filter_by(worker_id=page.worker_id, stage="preparing")
    ready = set(connection.scalars(mine.where(uploads.c.id.in_(asked)).with_for_update()))
    rows = []
    for job_id, one in handed.items():
        if one.upload.id in ready and (entry := entry_of(one.upload, one.sent)):
            page.open(entry)
            where = {"job_id": job_id, "upload_id": one.upload.id, "number": one.number}
            rows.append(where | {"sent": sql.as_json(one.sent)})
    postgres = sql.is_postgres(connection)
    connection.execute(_add_lines(postgres), {"records": sql.as_json(rows)})
    connection.execute(_follow_lines(postgres), {"ids": sql.as_json(list(handed))})


def entry_of(upload: Upload, sent: Sent) -> Entry | None:
    """A line that format 0002 sent under no budget has none."""
    if sent.reserved is None:
        return None
    return Entry(upload.batch_id, upload.lane, sent.reserved, "", sent.open_ended, upload.id)


def hold_again(connection: Connection, job_ids: Sequence[int]) -> None:
    """A job that is queued again waits for the line it has out, which may be paid for.

    It waits in the upload's lane, so that whatever holds the upload is seen to hold the job.
    """
    postgres, ids = sql.is_postgres(connection), {"ids": sql.as_json(job_ids)}
    out = sa.select(lines.c.job_id).where(sql.among(postgres, lines.c.job_id))
    if not (found := connection.scalars(out.with_for_update(), ids).all()):
        return
    ids = {"ids": sql.as_json(found)}
    connection.execute(_follow_lines(postgres), ids)
    lane = sa.select(uploads.c.lane_id).where(uploads.c.id == -queue.c.worker_id).scalar_subquery()
    connection.execute(
        queue.update().where(sql.among(postgres, queue.c.job_id)).values(lane_id=lane), ids
    )
    afresh = sa.exists().where(jobs.c.id == lines.c.job_id, jobs.c.inherits_from == jobs.c.attempt)
    obsolete = lines.update().where(sql.among(postgres, lines.c.job_id), afresh)
    connection.execute(obsolete.values(number=_OBSOLETE), ids)


def to_own_lanes() -> sa.Update:
    """Undoes what `hold_again` did to jobs' lanes."""
    own = sa.select(jobs.c.lane_id).where(jobs.c.id == queue.c.job_id).scalar_subquery()
    return queue.update().where(queue.c.lane_id != own).values(lane_id=own)


def release(connection: Connection, upload: Upload) -> None:
    """Queue again, with no call, all the jobs that the upload holds: live, if it is overdue."""
    connection.execute(lines.delete().filter_by(upload_id=upload.id))
    held = queue.c.worker_id == -upload.id
    if upload.overdue and count_held(connection, upload.id):
        twin = lane_id(
            connection, upload.batch_id, msgspec.structs.replace(upload.lane, via="live")
        )
        its_jobs = jobs.update().where(jobs.c.id.in_(sa.select(queue.c.job_id).where(held)))
        connection.execute(its_jobs.filter_by(lane_id=upload.lane_id).values(lane_id=twin))
    connection.execute(to_own_lanes().where(held))
    connection.execute(queue.update().where(held).values(worker_id=None))


def caps(connection: Connection, lane_ids: Collection[int]) -> dict[int, int]:
    capped = sa.select(lanes.c.id, lanes.c.upload_cap).where(lanes.c.id.in_(lane_ids))
    return {row.id: row.upload_cap for row in connection.execute(capped) if row.upload_cap}


def set_cap(connection: Connection, capped: int, cap: int | None) -> None:
    connection.execute(lanes.update().filter_by(id=capped).values(upload_cap=cap))


def latest(connection: Connection, lane_id: int, most: int) -> list[Upload]:
    """The newest first, closed ones too."""
    query = uploads.select().filter_by(lane_id=lane_id).order_by(uploads.c.id.desc())
    return [upload_from(row) for row in connection.execute(query.limit(most))]


def has_waiting(connection: Connection, lane_id: int) -> bool:
    waiting = sa.select(queue.c.rank).filter_by(lane_id=lane_id, worker_id=None)
    return connection.scalar(waiting.limit(1)) is not None


def move_live(connection: Connection, batch_id: int, lane: Lane, job_ids: Collection[int]) -> None:
    """Move those of the jobs that wait to the lane's live twin. A retry moves them back."""
    ours = sa.select(lanes.c.id).filter_by(batch_id=batch_id, via="batch", model=lane.model)
    waiting = sa.select(queue.c.job_id).where(
        queue.c.job_id.in_(job_ids), queue.c.worker_id.is_(None), (queue.c.lane_id + 0).in_(ours)
    )
    if moved := connection.scalars(waiting.with_for_update()).all():
        twin = lane_id(connection, batch_id, msgspec.structs.replace(lane, via="live"))
        connection.execute(queue.update().where(queue.c.job_id.in_(moved)).values(lane_id=twin))
        connection.execute(jobs.update().where(jobs.c.id.in_(moved)).values(lane_id=twin))


def upload_from(row: sa.Row[*tuple[Any, ...]]) -> Upload:
    decoded: dict[str, Any] = {
        "lane": msgspec.json.decode(row.lane, type=Lane),
        "notes": msgspec.json.decode(row.notes, type=Notes),
    }
    return Upload(**row._asdict() | decoded)


@cache
def _open() -> sql.Query:
    return uploads.select().where(_OPEN).order_by(uploads.c.id)


@cache
def _add_lines(postgres: bool) -> sa.Insert:
    big = sa.BigInteger()
    new = sql.records(postgres, job_id=big, upload_id=big, number=big, sent=sa.Text())
    return lines.insert().from_select(new.c.keys(), sa.select(new))


@cache
def _follow_lines(postgres: bool) -> sa.Update:
    """Give each job to the upload that has its line, or to nobody."""
    holder = sa.select(-lines.c.upload_id).where(lines.c.job_id == queue.c.job_id)
    chosen = queue.update().where(sql.among(postgres, queue.c.job_id))
    return chosen.values(worker_id=holder.scalar_subquery(), orphaned=False)
