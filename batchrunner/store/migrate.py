"""Bringing a database to this release's schema, once, and never over someone else's tables."""

from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.core.errors import DatabaseError, UsageError
from batchrunner.store import sql, workers
from batchrunner.store.database import Database
from batchrunner.store.schema import REVISION, VERSION_TABLE

_READ_VERSION = sa.select(sa.table(VERSION_TABLE, sa.column("version_num", sa.Text)))
# While a change to a table waits for an open transaction, every other reader waits behind it.
_SETTINGS = {"lock_timeout": 30_000}


def exists(database: Database) -> bool:
    return _revision_in(database) is not None


def prepare(database: Database, *, create: bool) -> None:
    revision = _revision_in(database)
    if revision == REVISION:
        return
    if revision is None and not create:
        raise UsageError(
            f"There is no batchrunner database at {database}: check --db or BATCHRUNNER_DB, "
            "or create one with `batchrunner submit`."
        )
    if database.path and not database.path.parent.is_dir():
        raise UsageError(f"There is no folder {database.path.parent}: create it, or check --db.")
    if revision is None:
        with database.read() as connection:
            _refuse_name_clash(connection, database)
        database.use_write_ahead_log()
    with database.write(_SETTINGS) as connection:
        sql.lock(connection, sql.MIGRATING)
        revision = _revision(connection)  # another process may have got here first
        if revision == REVISION:
            return
        if revision is not None:
            _refuse_newer(revision)
            _refuse_live_workers(connection, database)
        _upgrade(connection, database)


def refuse_newer(connection: Connection) -> None:
    """For a running worker, which a later release may have migrated under."""
    _refuse_newer(connection.execute(_READ_VERSION).scalar_one())


def _refuse_newer(revision: str) -> None:
    if revision > REVISION:  # revisions are numbers of equal width
        raise DatabaseError(
            f"The database has schema {revision[:40]}, from a newer batchrunner than this one "
            f"(schema {REVISION}): upgrade batchrunner."
        )


def _refuse_live_workers(connection: Connection, database: Database) -> None:
    """An earlier release's worker would stop at the new schema, and lose its calls in flight."""
    sql.lock(connection, sql.REGISTERING)
    me = workers.this_process()
    live = [
        f"pid {peer.process.pid} on {peer.process.host}"
        for peer in workers.peers(connection)
        if peer.live and not workers.is_gone(me, peer.process)
    ]
    if live:
        raise DatabaseError(
            f"Database {database} needs an upgrade, but an earlier batchrunner is still working on "
            f"it ({', '.join(live)}) and would lose its calls in flight: let it finish or stop it, "
            "then try again. A worker that died on another host counts until its lease ends."
        )


def _refuse_name_clash(connection: Connection, database: Database) -> None:
    inspector = sa.inspect(connection)
    for name in ("results", "calls"):
        if inspector.has_table(name) and _revision(connection) is None:
            raise UsageError(
                f"{database} already has a {name!r} that is not batchrunner's: "
                "use another database, or on Postgres another schema."
            )


def _revision_in(database: Database) -> str | None:
    if database.path and not database.path.exists():
        return None
    with database.read() as connection:
        return _revision(connection)


def _revision(connection: Connection) -> str | None:
    if not connection.dialect.has_table(connection, VERSION_TABLE):
        return None
    return connection.execute(_READ_VERSION).scalar()


def _upgrade(connection: Connection, database: Database) -> None:
    from alembic import command  # slow to import, and needed once in a database's life
    from alembic.config import Config

    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "_migrations"
    scripts = in_wheel if in_wheel.is_dir() else package.parent / "migrations"
    config = Config(attributes={"connection": connection, "config": database.config})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, "head")
