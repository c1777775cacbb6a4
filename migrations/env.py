"""Runs the migrations: on the store's connection, or on its own under the `alembic` command."""

from typing import Any

from alembic import context
from sqlalchemy.engine import Connection

from batchrunner.store import sql
from batchrunner.store.database import Database, locate
from batchrunner.store.schema import VERSION_TABLE, metadata


def is_ours(name: str | None, kind: str, _parents: Any) -> bool:
    return kind != "table" or str(name).startswith("batchrunner_")


def migrate(connection: Connection) -> None:
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        index.dialect_kwargs["postgresql_where"] = index.dialect_kwargs["sqlite_where"]
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_name=is_ours,
        render_as_batch=True,
    )
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    database = Database(locate(None))
    database.use_write_ahead_log()
    with database.write() as own:
        sql.lock(own, sql.MIGRATING)
        migrate(own)
    database.close()
