"""Giving back the disk that deleted jobs took. Both databases would keep it for later rows."""

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store.database import Database
from batchrunner.store.schema import metadata


def unused(database: Database) -> int:
    """The bytes that are known to be free inside the database. Postgres keeps no such count."""
    if database.postgres:
        return 0
    with database.read() as connection:
        return _pragma(connection, "freelist_count") * _pragma(connection, "page_size")


def shrink(database: Database) -> int:
    """Write the tables afresh, and return how many bytes that saved."""
    with database.alone() as connection:
        before = _size(database, connection)
        if database.postgres:
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(metadata.tables)}")
        else:
            connection.exec_driver_sql("VACUUM")
            # Until this, the new copy is in the write-ahead log, beside the old file.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        return max(0, before - _size(database, connection))


def _size(database: Database, connection: Connection) -> int:
    if path := database.path:
        return sum(
            f.stat().st_size for f in (path, path.with_name(f"{path.name}-wal")) if f.exists()
        )
    sizes = (sa.func.pg_total_relation_size(name) for name in metadata.tables)
    return sum(connection.execute(sa.select(*sizes)).one())


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
