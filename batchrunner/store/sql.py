"""The few places where SQLite and Postgres spell things differently.

Hot statements take all their rows as one JSON parameter and return them as one JSON value.
A driver gives up the GIL for each row it moves, and beside a busy event loop each of those costs
milliseconds to win back.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection, Dialect
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine, UserDefinedType

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

Query = sa.Select[*tuple[Any, ...]]

_encode = msgspec.json.Encoder().encode


def as_json(value: Any) -> str:
    return _encode(value).decode()


class Json(sa.TypeDecorator[Any]):
    """jsonb on Postgres and text on SQLite. Written through `records`, read as text."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name == "sqlite":
            return sa.Text()
        from sqlalchemy.dialects.postgresql import JSONB  # slow to import

        return JSONB()


class Time(sa.TypeDecorator[datetime]):
    """timestamptz on Postgres and ISO 8601 text on SQLite, always in UTC."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return sa.Text() if dialect.name == "sqlite" else sa.DateTime(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> Any:
        if value is None or dialect.name != "sqlite":
            return value
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def process_result_value(self, value: Any, dialect: Dialect) -> datetime | None:
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        return value.astimezone(UTC) if isinstance(value, datetime) else None


class _Spelled(FunctionElement[Any]):
    inherit_cache = True
    sqlite: str
    postgresql: str


@compiles(_Spelled)
def _spell(element: _Spelled, compiler: SQLCompiler, **options: Any) -> str:
    spelling: str = getattr(element, compiler.dialect.name)
    return spelling.format(compiler.process(element.clauses, **options))


class Clock(_Spelled):
    """The database's time in seconds since the epoch: the one clock that all machines share."""

    inherit_cache = True
    type = sa.Double()
    sqlite = "((julianday('now') - 2440587.5) * 86400.0)"
    postgresql = "date_part('epoch', statement_timestamp())"


class UpSince(_Spelled):
    """When the database server last started, in seconds since the epoch."""

    inherit_cache = True
    type = sa.Double()
    sqlite = "0.0"
    postgresql = "date_part('epoch', pg_postmaster_start_time())"


class TimeAt(_Spelled):
    inherit_cache = True
    type = Time()
    sqlite = "strftime('%Y-%m-%dT%H:%M:%fZ', {}, 'unixepoch')"
    postgresql = "to_timestamp({})"


class Gather(_Spelled):
    """All the rows of a query as one JSON array of arrays."""

    inherit_cache = True
    type = sa.Text()
    sqlite = "json_group_array(json_array({}))"
    postgresql = "coalesce(json_agg(json_build_array({}))::text, '[]')"


class Splice(_Spelled):
    """A column that holds JSON as one array, in the order of a `Gather` beside it. It is quicker
    for long values, which are neither escaped nor parsed."""

    inherit_cache = True
    type = sa.Text()
    sqlite = "'[' || coalesce(group_concat({}, ','), '') || ']'"
    postgresql = "'[' || coalesce(string_agg({}, ','), '') || ']'"


class Bytes(_Spelled):
    inherit_cache = True
    type = sa.Integer()
    sqlite = "length(CAST({} AS BLOB))"
    postgresql = "octet_length({})"


class _PlainJson(UserDefinedType[Any]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSON"


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def records(postgres: bool, **columns: TypeEngine[Any]) -> sa.FromClause:
    """The parameter `records`, a JSON array of objects, as a table. A missing key is NULL."""
    parameter = sa.bindparam("records", type_=sa.Text)
    if postgres:
        rows = sa.func.json_to_recordset(sa.cast(parameter, _PlainJson()))
        typed = (sa.column(name, kind) for name, kind in columns.items())
        return rows.table_valued(*typed).render_derived("records", with_types=True)
    # Without the OFFSET, SQLite writes a record out anew for each column. With a constant path,
    # it keeps a copy of the record for each.
    each = sa.select(_each(parameter), sa.literal_column("'$.'", sa.Text).label("root"))
    record, root = each.offset(sa.literal_column("0")).subquery().c
    fields = (
        sa.func.json_extract(record, root + sa.literal_column(f"'{name}'"), type_=kind).label(name)
        for name, kind in columns.items()
    )
    return sa.select(*fields).subquery("records")


def among(postgres: bool, column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Whether `column` is in the parameter `ids`, a JSON array of integers."""
    parameter = sa.bindparam("ids", type_=sa.Text)
    if postgres:
        as_array = sa.cast(sa.func.translate(parameter, "[]", "{}"), sa.ARRAY(sa.BigInteger))
        return column == sa.any_(sa.select(as_array).scalar_subquery().cast(as_array.type))
    return column.in_(sa.select(_each(parameter)))


def _each(array: sa.ColumnElement[str]) -> sa.ColumnElement[Any]:
    return sa.func.json_each(array).table_valued("value").c.value


def upsert(postgres: bool, table: sa.Table) -> Any:
    """An INSERT that takes ON CONFLICT."""
    if postgres:
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)
    from sqlalchemy.dialects import sqlite

    return sqlite.insert(table)


def lock(connection: Connection, purpose: int) -> None:
    """Take turns with other transactions that name `purpose`. On SQLite all writers already do."""
    if is_postgres(connection):
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(0x62617463, purpose)))


MIGRATING, REGISTERING, RESERVING, REUSING = range(4)
