"""Workers and their leases, and whether the process of one on this host still runs."""

import os
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.engine import Connection

from batchrunner.core.errors import DatabaseError
from batchrunner.core.process import Activity, Process
from batchrunner.store import sql
from batchrunner.store.schema import queue, workers


def this_process() -> Process:
    boot = namespace = ""
    with suppress(OSError):  # only Linux says
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    me = os.getpid()
    return Process(socket.gethostname(), me, boot, namespace, _born(me) if boot else "")


def is_gone(me: Process, other: Process) -> bool:
    """True only on proof. Without it, the other's lease decides."""
    if not me.can_see(other):
        return False
    try:
        os.kill(other.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return bool(me.born) and _born(other.pid) not in ("", other.born)


def _born(pid: int) -> str:
    """Hundredths of a second after boot, which setting the clock does not move. "" if unknown."""
    import psutil  # slow to import, and only workers and `status` need it

    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return ""  # this /proc belongs to another namespace
        process, booted = psutil.Process(pid), psutil.boot_time()
        if process.status() == psutil.STATUS_ZOMBIE:
            return "dead"
        return str(round(100 * (process.create_time() - booted)))
    except (psutil.Error, OSError):
        return ""


_FORGET_AFTER = 30 * 86400


class Peer(Struct):
    id: int
    process: Process
    batches: list[str]
    activity: Activity
    started_at: datetime
    live: bool


def register(connection: Connection, process: Process, batches: Sequence[str], lease: float) -> int:
    holds_jobs = sa.exists().where(queue.c.worker_id == workers.c.id)
    connection.execute(
        workers.delete().where(workers.c.expires_at < sql.Clock() - _FORGET_AFTER, ~holds_jobs)
    )
    added = workers.insert().values(
        host=process.host,
        pid=process.pid,
        process=sql.as_json(process),
        batches=sql.as_json(batches),
        lease=lease,
        expires_at=sql.Clock() + lease,
        commits=0,
        activity="{}",
        started_at=sql.TimeAt(sql.Clock()),
    )
    return int(connection.execute(added.returning(workers.c.id)).scalar_one())


def heartbeat(connection: Connection, worker_id: int, commit: int, activity: Activity) -> None:
    parameters = {"worker": worker_id, "commit": commit, "report": sql.as_json(activity)}
    if connection.execute(_heartbeat(), parameters).rowcount == 0:
        raise DatabaseError("The database has no record of this worker: was it replaced?")


def last_commit(connection: Connection, worker_id: int) -> int | None:
    """Waits for the lock, so a commit that is still in doubt is settled first."""
    mine = sa.select(workers.c.commits).where(workers.c.id == worker_id)
    number: int | None = connection.scalar(mine.with_for_update())
    return number


def peers(connection: Connection) -> list[Peer]:
    """The live workers, and the dead ones that still hold jobs."""
    return [
        Peer(
            row.id,
            msgspec.json.decode(row.process, type=Process),
            msgspec.json.decode(row.batches, type=list[str]),
            msgspec.json.decode(row.activity, type=Activity),
            row.started_at,
            bool(row.live),
        )
        for row in connection.execute(_peers())
    ]


def declare_dead(connection: Connection, worker_ids: Collection[int]) -> None:
    """End the leases of workers whose processes are known to be gone."""
    if worker_ids:
        known = workers.update().where(workers.c.id.in_(worker_ids))
        connection.execute(known.values(expires_at=0, lease=0))


def take_over(connection: Connection, worker_ids: Collection[int]) -> int:
    """Put back in the queue the jobs of those among these workers whose lease has ended."""
    dead = sa.select(workers.c.id).where(workers.c.id.in_(worker_ids), ~_live())
    # A frozen worker may hold row locks; they go when its transaction times out.
    theirs = sa.select(queue.c.job_id).where(queue.c.worker_id.in_(dead))
    orphans = queue.update().where(queue.c.job_id.in_(theirs.with_for_update(skip_locked=True)))
    return connection.execute(orphans.values(worker_id=None, orphaned=True)).rowcount


def leave(connection: Connection, worker_id: int) -> None:
    """Only a worker that fails still holds jobs here, and their calls are lost as in a crash."""
    held = queue.update().where(queue.c.worker_id == worker_id)
    connection.execute(held.values(worker_id=None, orphaned=True))
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def _live() -> sa.ColumnElement[bool]:
    # Nobody could renew a lease while the server was down, so each gets one more from its start.
    now = sql.Clock()
    return sa.or_(workers.c.expires_at > now, sql.UpSince() + workers.c.lease > now)


LIVE_IDS = sa.select(workers.c.id).where(_live())


@cache
def _heartbeat() -> sa.Update:
    return (
        workers.update()
        .where(workers.c.id == sa.bindparam("worker"))
        .values(
            expires_at=sql.Clock() + workers.c.lease,
            commits=sa.bindparam("commit"),
            activity=sa.bindparam("report"),
        )
    )


@cache
def _peers() -> sql.Query:
    a_job = sa.select(queue.c.job_id).where(queue.c.worker_id == workers.c.id).limit(1)
    return (
        sa.select(workers, _live().label("live"))
        .where(_live() | a_job.scalar_subquery().is_not(None))
        .order_by(workers.c.id)
    )
