"""Where `submit` keeps what it has read and worked out: on disk, so that memory stays flat."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from batchrunner.core.errors import DatabaseError
from batchrunner.core.origin import Draft, Place
from batchrunner.store.sql import as_json

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 4_000_000

# Drafts are packed a chunk to a row. Only their identities need to be sorted.
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE chunks (drafts);
CREATE TABLE identities (identity, source, line);
CREATE TABLE tallies (name PRIMARY KEY, times) WITHOUT ROWID;
CREATE TABLE held (job_id INTEGER PRIMARY KEY);
CREATE TABLE wanted (batch, number, key, ousts);
CREATE TABLE spare (job_id INTEGER PRIMARY KEY, batch, key, withdrawn, goes);
"""
_FIND_REPEATS = """
CREATE TABLE repeats (draft INTEGER PRIMARY KEY, occurrence, source, line);
INSERT INTO repeats SELECT * FROM (
    SELECT rowid, row_number() OVER same AS occurrence,
        first_value(source) OVER same, first_value(line) OVER same
    FROM identities
    WHERE identity IN (SELECT identity FROM identities GROUP BY 1 HAVING count(*) > 1)
    WINDOW same AS (PARTITION BY identity ORDER BY rowid)
) WHERE occurrence > 1;
"""
# The nth draft that wants a key gets the nth spare job that has it.
_PAIR = """
CREATE TABLE pairs (batch, number, job_id, PRIMARY KEY (batch, number)) WITHOUT ROWID;
CREATE TABLE offers (batch, key, nth, job_id, PRIMARY KEY (batch, key, nth)) WITHOUT ROWID;
INSERT INTO offers SELECT
    batch, key, row_number() OVER (PARTITION BY batch, key ORDER BY withdrawn, job_id), job_id
FROM spare;
INSERT INTO pairs SELECT batch, number, job_id FROM (
    SELECT *, row_number() OVER (PARTITION BY batch, key ORDER BY number) AS nth
    FROM wanted WHERE (batch, key) IN (SELECT batch, key FROM offers)
) CROSS JOIN offers USING (batch, key, nth);
INSERT OR IGNORE INTO held SELECT job_id FROM pairs;
UPDATE spare SET goes = 0 WHERE job_id IN (SELECT job_id FROM pairs);
"""
_COUNT_REPLACED = """
SELECT count(*) FROM wanted JOIN spare ON job_id = ousts
WHERE goes AND (wanted.batch, number) NOT IN (SELECT batch, number FROM pairs)
"""

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Draft]).decode


class Wanted(NamedTuple):
    """A draft whose id names no job that it could be."""

    batch: str
    number: int  # among its batch's drafts
    key: str
    ousts: int | None  # the job that has its id


class Spare(NamedTuple):
    """A stored job that no draft names."""

    job_id: int
    batch: str
    key: str
    withdrawn: bool
    goes: bool  # whether it is to be withdrawn, if no draft wants it


class Spool:
    """A nameless SQLite file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(_TABLES)
        self._drafts: list[Draft] = []
        self._size = 0

    def add(self, draft: Draft) -> None:
        full = len(self._drafts) >= _CHUNK_ROWS or self._size > _CHUNK_CHARACTERS
        if full or (self._drafts and draft.lane.batch != self._drafts[0].lane.batch):
            self._flush()
        self._size += len(draft.request) + len(draft.policy) + len(draft.metadata or "")
        self._drafts.append(draft)

    def tally(self, name: str) -> int:
        """How many times the name has now been given."""
        count = "INSERT INTO tallies VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1"
        times: int = self._all(f"{count} RETURNING times", name)[0][0]
        return times

    def has_tallied(self, names: Iterable[str]) -> bool:
        return any(self._all("SELECT 1 FROM tallies WHERE name = ?", name) for name in names)

    def finish(self) -> Iterator[tuple[Draft, Place]]:
        """Yield a draft of each row that repeats a given id, with the place of the first."""
        self._flush()
        with _errors():
            self._file.executescript(_FIND_REPEATS)
        last = None
        for drafts, repeats in self._read() if self._all("SELECT 1 FROM repeats LIMIT 1") else ():
            for index, (_, first) in repeats.items():
                if not (draft := drafts[index]).hashed and draft.place != last:
                    last = draft.place
                    yield draft, first

    def chunks(self) -> Iterator[list[Draft]]:
        """The drafts in input order, a transaction's worth at a time, each of a single batch.

        The repeats of a hashed id are numbered, and those of a given id left out.
        """
        for drafts, repeats in self._read():
            for index, (occurrence, _) in repeats.items():
                drafts[index].custom_id += f"-{occurrence}"
            if repeats:
                drafts = [d for at, d in enumerate(drafts) if d.hashed or at not in repeats]
            if drafts:
                yield drafts

    def close(self) -> None:
        self._file.close()

    # What follows gives the drafts that are not known by their ids the jobs that ask the same.

    def hold(self, job_ids: Sequence[int]) -> None:
        """Note stored jobs that drafts are."""
        self._all("INSERT OR IGNORE INTO held SELECT value FROM json_each(?)", as_json(job_ids))

    def not_held(self, job_ids: Sequence[int]) -> list[int]:
        query = "SELECT value FROM json_each(?) WHERE value NOT IN held"
        return [job_id for (job_id,) in self._all(query, as_json(job_ids))]

    def want(self, drafts: Iterable[Wanted]) -> None:
        with _errors():
            self._file.executemany("INSERT INTO wanted VALUES (?, ?, ?, ?)", drafts)

    def offer(self, jobs: Iterable[Spare]) -> None:
        with _errors():
            self._file.executemany("INSERT OR IGNORE INTO spare VALUES (?, ?, ?, ?, ?)", jobs)

    def pair(self) -> Counter[str]:
        """Return how many spare jobs of each batch were not withdrawn, and now are taken or go."""
        with _errors():
            self._file.executescript(_PAIR)
        query = (
            "SELECT batch, sum(goes OR job_id IN held) FROM spare WHERE NOT withdrawn GROUP BY 1"
        )
        return Counter(dict(self._all(query)))

    def taken(self, batch: str, first: int, count: int) -> dict[int, int]:
        """The spare jobs that a run of drafts get, by the drafts' places in it."""
        query = (
            "SELECT number - ?1, job_id FROM pairs WHERE batch = ?3 AND number BETWEEN ?1 AND ?2"
        )
        return dict(self._all(query, first, first + count - 1, batch))

    def count_going(self) -> tuple[int, int]:
        """The jobs to be withdrawn, and how many of them leave their id to a new job."""
        going = self._all("SELECT count(*) FROM spare WHERE goes")
        return going[0][0], self._all(_COUNT_REPLACED)[0][0]

    def going(self) -> Iterator[list[int]]:
        return self._pages("SELECT job_id FROM spare WHERE goes")

    def held(self) -> Iterator[list[int]]:
        return self._pages("SELECT job_id FROM held")

    def _pages(self, query: str) -> Iterator[list[int]]:
        cursor = self._file.execute(query)
        while rows := cursor.fetchmany(_CHUNK_ROWS):
            yield [job_id for (job_id,) in rows]

    def _all(self, statement: str, *parameters: object) -> list[Any]:
        with _errors():
            return self._file.execute(statement, parameters).fetchall()

    def _read(self) -> Iterator[tuple[list[Draft], dict[int, tuple[int, Place]]]]:
        """Each chunk, with its repeats by index: which occurrence, and the place of the first."""
        first, query = 1, "SELECT * FROM repeats WHERE draft BETWEEN ? AND ?"
        with _errors():
            for (packed,) in self._file.execute("SELECT drafts FROM chunks ORDER BY rowid"):
                drafts = _unpack(packed)
                found = self._all(query, first, first + len(drafts) - 1)
                yield drafts, {at - first: (nth, (source, line)) for at, nth, source, line in found}
                first += len(drafts)

    def _flush(self) -> None:
        if drafts := self._drafts:
            # Neither a batch's name nor a variant can hold a line break.
            identities = [(f"{d.lane.batch}\n{d.variant}\n{d.custom_id}", *d.place) for d in drafts]
            with _errors():
                self._file.execute("INSERT INTO chunks VALUES (?)", (_pack(drafts),))
                self._file.executemany("INSERT INTO identities VALUES (?, ?, ?)", identities)
        self._drafts, self._size = [], 0


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DatabaseError(
            f"Cannot write submit's temporary file: {error}; free some space, or set TMPDIR."
        ) from error
