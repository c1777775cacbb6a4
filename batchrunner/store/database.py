"""Connections and transactions, with the driver's errors put into words."""

import fcntl
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import URL, Connection

from batchrunner.core.errors import DatabaseError, UsageError
from batchrunner.core.text import one_line

DEFAULT_FILE = "batchrunner.db"
MIN_SQLITE = (3, 35)

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"  # whatever the server's default
_POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_KEYWORDS = re.compile(
    r"(?=\s*\w+\s*=).*?\b(?:host|hostaddr|port|dbname|user|password|service)\s*=", re.DOTALL
)
_IN_A_URL = {"user": "username", "password": "password", "dbname": "database"}

_ADVICE = {
    "database is locked": "end the transaction that another program holds open",
    "lock timeout": "end the transaction that another program holds open",
    "disk is full": "free some disk space",
    "No space left": "free some disk space",
    "disk I/O error": "check the disk and its free space",
    "not a database": "check that --db names a batchrunner database",
    "unable to open": "check that the folder exists and can be written",
    "readonly database": "check the permissions of the file and its folder",
    "connection": "check that Postgres is running, and the URL",
}


class Unavailable(DatabaseError):
    """A fault that may pass, such as a restart, a lock or a full disk."""


def locate(target: str | os.PathLike[str] | None) -> URL:
    """The URL for a path or a URL, for BATCHRUNNER_DB, or for the default file."""
    text = os.fspath(target or os.environ.get("BATCHRUNNER_DB") or DEFAULT_FILE)
    if scheme := _POSTGRES_URL.match(text):
        return _as_libpq_reads(f"postgresql://{text[scheme.end() :]}")
    if _KEYWORDS.match(text):
        return _as_libpq_reads(text)
    try:
        url = sa.make_url(text) if "://" in text else URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("The database URL cannot be read: write postgresql://HOST/NAME.") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("The database must be a SQLite file or a postgresql:// URL.")
    # Links are resolved so that every process takes the same lock file.
    return URL.create("sqlite", database=str(Path(url.database or "").expanduser().resolve()))


def _as_libpq_reads(text: str) -> URL:
    """Hosts that a URL's own place cannot hold, several or a socket's folder, go in its query."""
    try:
        import psycopg
    except ImportError:
        raise UsageError(
            "Postgres needs the psycopg driver: pip install 'psycopg[binary]'"
        ) from None
    try:
        given = {key: str(value) for key, value in psycopg.conninfo.conninfo_to_dict(text).items()}
    except (psycopg.Error, ValueError):  # its message may quote the password
        raise UsageError(
            "The database URL cannot be read: write postgresql://HOST/NAME, or host=HOST "
            "dbname=NAME. In a URL, a password's @, / or % is written %40, %2F or %25."
        ) from None
    parts: dict[str, Any] = {name: given.pop(key, None) for key, name in _IN_A_URL.items()}
    if re.fullmatch(r"[\w.:-]+", given.get("host", "")) and given.get("port", "0").isdecimal():
        parts |= {"host": given.pop("host"), "port": int(given.pop("port", 0)) or None}
    return URL.create("postgresql", **parts, query=given)


class Database:
    def __init__(self, url: URL, *, lock_wait: float = 30, check_idle: bool = True) -> None:
        self.url = url
        self.config: str | os.PathLike[str] | None = None  # its path, which a migration may need
        self.postgres = url.get_backend_name() == "postgresql"
        self.path = None if self.postgres else Path(url.database or "")
        self._lock_wait = lock_wait
        self._engine = _postgres(url, check_idle) if self.postgres else _sqlite(url, lock_wait)

    def __str__(self) -> str:
        where = {key: value for key, value in self.url.query.items() if key in ("host", "port")}
        return str(self.path or self.url.set(query=where).render_as_string(hide_password=True))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Statements outside any transaction, so a slow reader holds nothing back."""
        with self._errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, settings: Mapping[str, int] | None = None) -> Iterator[Connection]:
        """One transaction, committed if the block ends well. Postgres applies `settings` to it."""
        local = "".join(f"; SET LOCAL {key} = {value}" for key, value in (settings or {}).items())
        with self._errors(), self._engine.connect() as connection, self._turn():
            # Asking for SQLite's lock later, after a read, would fail at once if it were taken.
            connection.exec_driver_sql(f"{_BEGIN}{local}" if self.postgres else "BEGIN IMMEDIATE")
            try:
                yield connection
                connection.commit()
            except BaseException:
                connection.rollback()
                raise

    @contextmanager
    def alone(self) -> Iterator[Connection]:
        """For statements that write, but cannot be in a transaction."""
        with self.read() as connection, self._turn():
            yield connection

    def use_write_ahead_log(self) -> None:
        if not self.postgres:
            with self.alone() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep SQLite's writers apart, checkpoints included: before 3.51.3 those could race."""
        if self.postgres:
            yield
            return
        file = os.open(f"{self.path}-lock", os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            _share_access(file, str(self.path))
            deadline = time.monotonic() + self._lock_wait
            while not _try_lock(file):
                if time.monotonic() > deadline:
                    raise self._explained(Unavailable, "database is locked")
                time.sleep(0.002)
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may still have the file open
            os.close(file)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            # Two writers that race for one key are an IntegrityError, and pass on a second try.
            passing = sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.IntegrityError
            may_pass = isinstance(error, passing) or error.connection_invalidated
            kind = Unavailable if may_pass else DatabaseError
            raise self._explained(kind, str(error.orig)) from error
        except OSError as error:
            if error.filename != f"{self.path}-lock":
                raise
            raise self._explained(Unavailable, f"unable to open: {error.strerror}") from error

    def _explained(self, kind: type[DatabaseError], cause: str) -> DatabaseError:
        advice = next((f"; {fix}" for sign, fix in _ADVICE.items() if sign in cause), "")
        return kind(f"Database {self}: {one_line(cause)}{advice}.")


def _share_access(file: int, database: str) -> None:
    """Give the lock file the database's mode and owner, as SQLite does with its own side files."""
    with suppress(OSError):  # only its owner may
        own, wanted = os.fstat(file), os.stat(database)
        if own.st_mode != wanted.st_mode:
            os.fchmod(file, wanted.st_mode & 0o666)
        if (own.st_uid, own.st_gid) != (wanted.st_uid, wanted.st_gid):
            os.fchown(file, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sqlite(url: URL, lock_wait: float) -> sa.Engine:
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        raise DatabaseError(f"SQLite {sqlite3.sqlite_version} is too old: 3.35 or later is needed.")
    engine = sa.create_engine(
        url, isolation_level="AUTOCOMMIT", max_overflow=-1, connect_args={"timeout": lock_wait}
    )

    @sa.event.listens_for(engine, "do_connect")
    def create_for_its_owner_alone(*_: Any) -> None:
        with suppress(OSError):  # it is there already, or SQLite will say what is wrong
            os.close(os.open(url.database or "", os.O_CREAT | os.O_EXCL, 0o600))

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 67108864")

    return engine


def _postgres(url: URL, check_idle: bool) -> sa.Engine:
    # A server that vanishes without a word must not hang a worker for ever.
    liveness = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    given = url.translate_connect_args(username="user", database="dbname") | dict(url.query)
    return sa.create_engine(
        "postgresql+psycopg://",
        isolation_level="AUTOCOMMIT",
        pool_pre_ping=check_idle,
        use_native_hstore=False,
        # Prepared statements are session state, which PgBouncer does not keep.
        connect_args=liveness | given | {"prepare_threshold": None, "client_encoding": "utf8"},
    )
