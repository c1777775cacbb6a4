"""The table of holds. A worker ends a row, and only a person deletes one.

So a worker that misses a row of its own knows that somebody says the fault is mended. Rows that
ended long ago are the exception: no worker still looks for them.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.core.hold import Hold
from batchrunner.store import sql
from batchrunner.store.schema import batches, holds

_SKEW = 3600  # an ended hold must look so by any machine's clock
_KEPT_FOR = 86_400  # seconds after its end

_HOLD = msgspec.json.Decoder(Hold)


class Row(NamedTuple):
    hold: Hold
    worker_id: int  # the latest to find it


def read(connection: Connection) -> list[Row]:
    return [
        Row(replace(_HOLD.decode(notes), until=until), worker_id)
        for notes, until, worker_id in connection.execute(_all())
    ]


def write(
    connection: Connection, worker_id: int, found: Iterable[Hold], over: Iterable[Row]
) -> None:
    sql.lock(connection, sql.REGISTERING)  # rare, so taking turns is the simplest guard on deadlock
    connection.execute(holds.delete().where(holds.c.until < sql.Clock() - _KEPT_FOR))
    for hold, finder in over:
        ending = holds.update().where(_is(hold), holds.c.worker_id == finder)
        connection.execute(ending.values(until=sql.Clock() - _SKEW))
    for hold in found:
        connection.execute(holds.delete().where(_is(hold)))
        values = _scope(hold), hold.kind, worker_id, hold.until, sql.as_json(hold)
        row = (
            sa.literal(value, column.type)
            for value, column in zip(values, holds.c[1:], strict=True)
        )
        of_its_batch = sa.select(batches.c.id, *row).where(batches.c.name == hold.scope.batch)
        connection.execute(holds.insert().from_select(holds.c.keys(), of_its_batch))


def lift(connection: Connection, batch_id: int, which: Callable[[Hold], bool] = bool) -> None:
    """Delete a batch's holds, or some of them."""
    theirs = sa.select(holds.c.notes).filter_by(batch_id=batch_id)
    if lifted := list(filter(which, map(_HOLD.decode, connection.scalars(theirs)))):
        sql.lock(connection, sql.REGISTERING)
    for hold in lifted:
        connection.execute(holds.delete().where(_is(hold)))


def _is(hold: Hold) -> sa.ColumnElement[bool]:
    return (holds.c.scope == _scope(hold)) & (holds.c.kind == hold.kind)


def _scope(hold: Hold) -> str:
    return sql.as_json(hold.scope)


@cache
def _all() -> sql.Query:
    query = sa.select(holds.c.notes, holds.c.until, holds.c.worker_id)
    return query.order_by(*holds.primary_key)
