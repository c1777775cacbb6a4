"""Where `submit` keeps its drafts until all are checked: on disk, so that memory stays flat."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from batchrunner.core.errors import DatabaseError
from batchrunner.core.job import Draft, Lane

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 4_000_000

# Drafts are packed a chunk to a row. Only their identities need to be sorted.
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE chunks (entries);
CREATE TABLE identities (identity, source, line);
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

Origin = tuple[int, int]  # the number of the source, and of the row in it


class _Entry(Struct, array_like=True, gc=False):
    custom_id: str
    variant: str
    lane: int
    request: str
    policy: str
    metadata: str | None
    fingerprint: str
    place: Origin
    hashed: bool


_Repeats = dict[
    int, tuple[int, Origin]
]  # by index in a chunk: which occurrence, and the first's place

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[_Entry]).decode


class Spool:
    """A nameless SQLite file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(_TABLES)
        self._lanes: dict[Lane, int] = {}
        self._batch = ""
        self._entries: list[_Entry] = []
        self._size = 0

    def add(self, draft: Draft, place: Origin, hashed: bool) -> None:
        """`hashed` says that the id is not the user's, so that its row may be there twice."""
        full = len(self._entries) >= _CHUNK_ROWS or self._size > _CHUNK_CHARACTERS
        if full or draft.lane.batch != self._batch:
            self._flush()
            self._batch = draft.lane.batch
        self._size += len(draft.request) + len(draft.policy) + len(draft.metadata or "")
        self._entries.append(
            _Entry(
                draft.custom_id,
                draft.variant,
                self._lanes.setdefault(draft.lane, len(self._lanes)),
                draft.request,
                draft.policy,
                draft.metadata,
                draft.fingerprint,
                place,
                hashed,
            )
        )

    def finish(self) -> Iterator[tuple[str, Origin, Origin]]:
        """Yield each row that repeats a given id, with its place and that of the first."""
        self._flush()
        with _errors():
            self._file.executescript(_FIND_REPEATS)
            if not self._file.execute("SELECT 1 FROM repeats").fetchone():
                return
        last = None
        for entries, repeats in self._read():
            for index, (_, first) in repeats.items():
                entry = entries[index]
                if not entry.hashed and entry.place != last:  # once for all of a row's variants
                    yield entry.custom_id, (last := entry.place), first

    def chunks(self) -> Iterator[tuple[list[Draft], list[Origin]]]:
        """The drafts in input order, a transaction's worth at a time, each of a single batch.

        The repeats of a hashed id are numbered, and those of a given id left out.
        """
        lanes = list(self._lanes)
        for entries, repeats in self._read():
            for index, (occurrence, _) in repeats.items():
                entries[index].custom_id += f"-{occurrence}"
            if repeats:
                entries = [e for at, e in enumerate(entries) if e.hashed or at not in repeats]
            drafts = [
                Draft(
                    e.custom_id,
                    e.variant,
                    lanes[e.lane],
                    e.request,
                    e.policy,
                    e.metadata,
                    e.fingerprint,
                )
                for e in entries
            ]
            if drafts:
                yield drafts, [entry.place for entry in entries]

    def close(self) -> None:
        self._file.close()

    def _read(self) -> Iterator[tuple[list[_Entry], _Repeats]]:
        first = 1
        with _errors():
            for (packed,) in self._file.execute("SELECT entries FROM chunks ORDER BY rowid"):
                entries = _unpack(packed)
                span = (first, first + len(entries) - 1)
                found = self._file.execute(
                    "SELECT * FROM repeats WHERE draft BETWEEN ? AND ?", span
                )
                yield (
                    entries,
                    {at - first: (nth, (source, line)) for at, nth, source, line in found},
                )
                first += len(entries)

    def _flush(self) -> None:
        entries, batch = self._entries, self._batch
        if entries:
            # Neither a batch's name nor a variant can hold a line break.
            identities = [(f"{batch}\n{e.variant}\n{e.custom_id}", *e.place) for e in entries]
            with _errors():
                self._file.execute("INSERT INTO chunks VALUES (?)", (_pack(entries),))
                self._file.executemany("INSERT INTO identities VALUES (?, ?, ?)", identities)
        self._entries, self._size = [], 0


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DatabaseError(
            f"Cannot write submit's temporary file: {error}; free some space, or set TMPDIR."
        ) from error
