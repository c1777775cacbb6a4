"""The user's own SQL, run so that the database itself refuses any change."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.store.database import Database

_FETCHED = 50  # few, since a row may hold megabytes
_ONLY_READING = "--query takes one SELECT, and can change nothing"


def rows(database: Database, query: str) -> Iterator[dict[str, Any]]:
    with _sqlite(database.path) if database.path else _postgres(database) as cursor:
        cursor.execute(query)
        if not (names := [column[0] for column in cursor.description or ()]):
            raise UsageError(f"The query gives no columns: {_ONLY_READING}.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The query has two columns named {twice[0]!r}: rename one with AS.")
        while page := cursor.fetchmany(_FETCHED):
            for values in page:
                yield dict(zip(names, map(_as_on_sqlite, values), strict=True))


@contextmanager
def _sqlite(path: Path) -> Iterator[Any]:
    def authorize(action: int, *_: object) -> int:
        # Opened read-only, a connection could still make other files, as VACUUM INTO does.
        barred = action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)
        return sqlite3.SQLITE_DENY if barred else sqlite3.SQLITE_OK

    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as file:
            file.set_authorizer(authorize)
            file.set_progress_handler(lambda: 0, 100_000)  # lets Ctrl-C end a long query
            yield file.cursor()
    except (sqlite3.Error, ValueError) as error:
        raise _failed(error) from None


@contextmanager
def _postgres(database: Database) -> Iterator[Any]:
    import psycopg

    with database.read() as connection:
        driver: Any = connection.connection.driver_connection
        try:
            # A cursor on the server takes one statement, so none can end the transaction.
            with driver.transaction(force_rollback=True), driver.cursor("submitted") as cursor:
                driver.execute("SET TRANSACTION READ ONLY")
                yield cursor
        except psycopg.Error as error:
            raise _failed(error.diag.message_primary or error) from None


def _failed(cause: object) -> UsageError:
    return UsageError(
        f"The query failed: {one_line(str(cause)).rstrip('.')}. {_ONLY_READING}; "
        "docs/tables.md lists the columns."
    )


def _as_on_sqlite(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value
