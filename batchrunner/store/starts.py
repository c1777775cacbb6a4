"""Ordering a queue so that jobs whose prompts share a long start run together.

A server's cache then still has the start when the next job comes. A prompt is known by its *path*,
a checksum for each step of its text, and sorting the paths in a temporary file brings like to like.
"""

import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.database import Database
from batchrunner.store.schema import BACK_OF_THE_QUEUE, jobs, lanes, queue, whole_request

SHORTEST = 1024  # characters of a start that is worth keeping warm

_STEP, _SUM = 256, 4  # characters, and the bytes of their checksum
_LONG = SHORTEST // _STEP * _SUM  # of a path
_MESSAGES = '"messages":'
_GLIMPSE = 64  # characters that differ between most requests that share no start
_READ = 200_000  # characters of each request
_PAGE, _WRITTEN = 100, 5000
# Earlier jobs are looked at again, but not so many that small submits to a long queue are slow.
_FOR_EACH_NEW, _AT_LEAST = 16, 2000

_IN_ORDER = """
WITH firsts AS (SELECT kin, min(rank) AS rank FROM prompts JOIN placed USING (id) GROUP BY kin)
SELECT id, prompts.rank, start FROM prompts JOIN placed USING (id) JOIN firsts USING (kin)
ORDER BY firsts.rank, kin, run, prompts.rank"""


def gather(database: Database, batch_id: int, new: int) -> None:
    """Call it once `new` jobs with requests of `SHORTEST` or more have joined the batch's queue."""
    if not new:
        return
    with database.read() as connection:
        lane_ids = connection.scalars(sa.select(lanes.c.id).filter_by(batch_id=batch_id)).all()
    for lane_id in lane_ids:
        with database.read() as connection:
            after = _worth_a_look(connection, lane_id, max(_FOR_EACH_NEW * new, _AT_LEAST))
        if after is not None:
            _reorder(database, _paths(database, lane_id, after))


def runs(by_path: Iterable[tuple[int, bytes]], least: int) -> Iterator[tuple[int, "array[int]"]]:
    """The jobs that share one start, each time with a number for all that share `least` of it.

    A run ends where the next job shares much less, or where two of its jobs share much more.
    """
    kin, run, shared, before = 0, array("q"), 0, b""
    for job_id, path in by_path:
        length, before = _common(before, path), path
        if length < least or (len(run) > 1 and length <= shared - _LONG):
            yield kin, run
            kin, run = kin + (length < least), array("q")
        elif len(run) > 1 and length >= shared + _LONG:
            yield kin, run[:-1]
            run = run[-1:]
        shared = min(shared, length) if len(run) > 1 else length
        run.append(job_id)
    yield kin, run


def _reorder(database: Database, paths: Iterable[tuple[int, int, bytes]]) -> None:
    """Kin take the place of the first of them. The jobs swap the ranks that they had."""
    with closing(sqlite3.connect("")) as file:
        file.execute("CREATE TABLE prompts (id INTEGER PRIMARY KEY, rank, path)")
        file.execute("CREATE TABLE placed (id INTEGER PRIMARY KEY, kin, run, start)")
        file.executemany("INSERT OR IGNORE INTO prompts VALUES (?, ?, ?)", paths)
        # What all of them share stays warm in any order.
        by_all = _common(*file.execute("SELECT min(path), max(path) FROM prompts").fetchone())
        by_path = file.execute("SELECT id, path FROM prompts ORDER BY path")
        placed = (
            (job_id, kin, number, run[0] if len(run) > 1 else None)
            for number, (kin, run) in enumerate(runs(by_path, by_all + _LONG))
            for job_id in run
        )
        file.executemany("INSERT INTO placed VALUES (?, ?, ?, ?)", placed)
        if not file.execute("SELECT count(start) FROM placed").fetchone()[0]:
            return
        ranks, in_order = (
            file.execute("SELECT rank FROM prompts ORDER BY 1"),
            file.execute(_IN_ORDER),
        )
        while page := in_order.fetchmany(_WRITTEN):
            moved = [
                {"job_id": job_id, "rank": rank, "start": start}
                for (job_id, was, start), (rank,) in zip(page, ranks, strict=False)
                if start or rank != was
            ]
            with database.write() as connection:
                connection.execute(_move(database.postgres), {"records": sql.as_json(moved)})


def _worth_a_look(connection: Connection, lane_id: int, count: int) -> int | None:
    """The rank before the lane's last `count` jobs, unless a glance shows that none will move."""
    find = sa.func.strpos if sql.is_postgres(connection) else sa.func.instr
    request, prefix = jobs.c.request, jobs.c.prefix_id
    glimpse = sa.func.substr(request, find(request, _MESSAGES) + SHORTEST - _GLIMPSE, _GLIMPSE)
    parts = sa.func.nullif(glimpse, "").label("glimpse"), prefix
    last = _waiting(lane_id, *parts).order_by(queue.c.rank.desc()).limit(count).subquery().c
    tallies = (sa.func.count(one) for column in last[2:] for one in (column, column.distinct()))
    figures = sa.select(sa.func.min(last.rank), sa.func.count(), *tallies)
    counted: Iterable[int] = connection.execute(figures).one()
    first, every, long, glimpses, prefixed, stored = counted
    none_share = not prefixed and glimpses == long
    all_share = prefixed == every and stored == 1 and not long
    return None if none_share or all_share else first - 1


def _paths(database: Database, lane_id: int, after: int) -> Iterator[tuple[int, int, bytes]]:
    query = _waiting(lane_id, sa.func.substr(whole_request, 1, _READ))
    query = query.where(queue.c.rank > sa.bindparam("after")).order_by(queue.c.rank).limit(_PAGE)
    while True:
        with database.read() as connection:
            page = connection.execute(query, {"after": after}).all()
        if not page:
            return
        for job_id, after, request in page:
            yield job_id, after, _path(request)


def _path(request: str) -> bytes:
    """From the messages on, since the settings before them may differ from row to row."""
    text = request[max(0, request.find(_MESSAGES)) :].encode()
    steps = pairwise(range(0, len(text) + 1, _STEP))
    return array("I", [crc32(text[start:end]) for start, end in steps]).tobytes()


def _common(one: bytes | None, other: bytes | None) -> int:
    """How far two paths agree."""
    length = min(len(one or b""), len(other or b""))
    differs = int.from_bytes((one or b"")[:length]) ^ int.from_bytes((other or b"")[:length])
    return (8 * length - differs.bit_length()) // (8 * _SUM) * _SUM


def _waiting(lane_id: int, *more: sa.ColumnElement[Any]) -> sql.Query:
    return (
        sa.select(queue.c.job_id, queue.c.rank, *more)
        .join_from(queue, jobs, jobs.c.id == queue.c.job_id)
        .where(queue.c.lane_id == lane_id, queue.c.worker_id.is_(None))
        .where(queue.c.rank < BACK_OF_THE_QUEUE)
    )


def _move(postgres: bool) -> sa.Update:
    new = sql.records(postgres, **dict.fromkeys(["job_id", "rank", "start"], sa.BigInteger()))
    # A worker has the rows that it claims or stores locked, and is not waited for.
    free = (
        sa.select(new)
        .join(queue, queue.c.job_id == new.c.job_id)
        .where(queue.c.worker_id.is_(None))
    )
    moved = free.with_for_update(of=queue, skip_locked=True).subquery()
    update = queue.update().where(queue.c.job_id == moved.c.job_id)
    return update.values(rank=moved.c.rank, start=moved.c.start)
