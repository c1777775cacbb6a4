"""Where `submit` keeps its drafts until all are checked: on disk, so that memory stays flat."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from batchrunner.core.errors import DatabaseError
from batchrunner.core.job import Draft, Lane

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 4_000_000

_TABLE = """
CREATE TABLE drafts (
    batch, custom_id, variant, hashed, source, line, lane, fingerprint, policy, metadata, request
)
"""
_REPEATS = """
CREATE TABLE repeats AS
SELECT * FROM (
    SELECT rowid AS draft, hashed, custom_id, source, line,
        row_number() OVER same AS occurrence, first_value(rowid) OVER same AS first
    FROM drafts
    WHERE (batch, custom_id, variant) IN (
        SELECT batch, custom_id, variant FROM drafts GROUP BY 1, 2, 3 HAVING count(*) > 1
    )
    WINDOW same AS (PARTITION BY batch, custom_id, variant ORDER BY rowid)
) WHERE occurrence > 1
"""
_NUMBER_REPEATS = """
UPDATE drafts SET custom_id = drafts.custom_id || '-' || repeats.occurrence
FROM repeats WHERE drafts.rowid = repeats.draft AND repeats.hashed
"""
_DUPLICATES = """
SELECT r.custom_id, r.source, r.line, f.source, f.line
FROM repeats r JOIN drafts f ON f.rowid = r.first
WHERE NOT r.hashed GROUP BY r.source, r.line ORDER BY min(r.draft)
"""

Place = tuple[int, int]  # the number of the source, and the line in it


class Spool:
    """A nameless SQLite file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("PRAGMA journal_mode = OFF")
        self._file.execute(_TABLE)
        self._lanes: dict[Lane, int] = {}
        self._pending: list[tuple[object, ...]] = []
        self._pending_size = 0

    def add(self, draft: Draft, place: Place, *, hashed: bool) -> None:
        lane = self._lanes.setdefault(draft.lane, len(self._lanes))
        self._pending.append(
            (
                draft.lane.batch,
                draft.custom_id,
                draft.variant,
                hashed,
                *place,
                lane,
                draft.fingerprint,
                draft.policy,
                draft.metadata,
                draft.request,
            )
        )
        self._pending_size += _size(draft)
        if len(self._pending) >= _CHUNK_ROWS or self._pending_size > _CHUNK_CHARACTERS:
            self._flush()

    def settle_ids(self) -> Iterator[tuple[str, Place, Place]]:
        """Number the repeats of rows that have no id. Drop and yield the repeats of a given id."""
        self._flush()
        with _errors():
            self._file.execute(_REPEATS)
            self._file.execute(_NUMBER_REPEATS)
            for custom_id, *at in self._file.execute(_DUPLICATES):
                yield custom_id, (at[0], at[1]), (at[2], at[3])
            self._file.execute(
                "DELETE FROM drafts WHERE rowid IN (SELECT draft FROM repeats WHERE NOT hashed)"
            )

    def chunks(self) -> Iterator[tuple[list[Draft], list[Place]]]:
        """The drafts in input order, a transaction's worth at a time, each of a single batch."""
        lanes = list(self._lanes)
        drafts: list[Draft] = []
        places: list[Place] = []
        size = 0
        with _errors():
            for row in self._file.execute("SELECT * FROM drafts ORDER BY rowid"):
                (
                    batch,
                    custom_id,
                    variant,
                    _,
                    source,
                    line,
                    lane,
                    mark,
                    policy,
                    metadata,
                    request,
                ) = row
                full = len(drafts) >= _CHUNK_ROWS or size > _CHUNK_CHARACTERS
                if drafts and (full or batch != drafts[0].lane.batch):
                    yield drafts, places
                    drafts, places, size = [], [], 0
                drafts.append(
                    Draft(custom_id, variant, lanes[lane], request, policy, metadata, mark)
                )
                places.append((source, line))
                size += _size(drafts[-1])
        if drafts:
            yield drafts, places

    def close(self) -> None:
        self._file.close()

    def _flush(self) -> None:
        with _errors():
            self._file.executemany(
                "INSERT INTO drafts VALUES (?,?,?,?,?,?,?,?,?,?,?)", self._pending
            )
        self._pending, self._pending_size = [], 0


def _size(draft: Draft) -> int:
    return len(draft.request) + len(draft.policy) + len(draft.metadata or "")


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DatabaseError(
            f"Cannot write submit's temporary file: {error}; free some space, or set TMPDIR."
        ) from error
