"""Parquet, with a type for each column."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from batchrunner.exports.columns import as_text
from batchrunner.exports.table import Cell, Column

_GROUP_BYTES = 4_000_000
_CELL_BYTES = 32  # even a short one takes room
_LONG = 100_000  # statistics and dictionaries copy each text, and tell nothing about such ones
_POOL = pa.system_memory_pool()  # Arrow's own keeps what is freed

_TYPES: dict[frozenset[type], Any] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime}): pa.timestamp("us", "UTC"),
}


def write(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    schema = pa.schema([(c.name, _TYPES.get(frozenset(c.kinds), pa.string())) for c in columns])
    short = [column.name for column in columns if column.longest < _LONG]
    with pq.ParquetWriter(
        stream,
        schema,
        memory_pool=_POOL,
        compression="zstd",
        use_dictionary=short,
        write_statistics=short,
    ) as writer:
        for group in _groups(rows):
            writer.write_table(_taken(group, schema))
    return []


def columns_in(path: Path) -> list[str]:
    """Of a file that is there. Reading a row of it would take far more memory."""
    try:
        return list(pq.read_schema(path).names)
    except pa.ArrowException:
        return []


def _taken(group: list[list[Cell]], schema: Any) -> Any:
    """The group is left empty, so that a huge text is not in memory twice while it is written."""
    arrays = list(map(_array, schema.types, zip(*group, strict=True)))
    for row in group:
        row.clear()
    return pa.Table.from_arrays(arrays, schema=schema)


def _groups(rows: Iterable[list[Cell]]) -> Iterator[list[list[Cell]]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += sum(len(cell) for cell in row if type(cell) is str) + _CELL_BYTES * len(row)
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _array(kind: Any, cells: Sequence[Cell]) -> Any:
    """By way of text, since `pa.array` loads pandas if it can, and that takes 48 MB."""
    builder = pa.lib.StringBuilder(_POOL)
    builder.append_values(None if cell is None else as_text(cell) for cell in cells)
    return builder.finish().cast(kind, memory_pool=_POOL)
