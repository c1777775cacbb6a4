"""Parquet, with a type for each column."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, BinaryIO

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from batchrunner.files.exports.table import Cell, Column, as_text

_GROUP_BYTES = 8_000_000
_CELL_BYTES = 50  # what Python spends on a value beside its text

_TYPES: dict[frozenset[type], Any] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime}): pa.timestamp("us", "UTC"),
}


def write(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    schema = pa.schema([(c.name, _TYPES.get(frozenset(c.kinds), pa.string())) for c in columns])
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for group in _groups(rows):
            arrays = map(_array, zip(*group, strict=True), schema.types)
            writer.write_batch(pa.record_batch(list(arrays), schema=schema))
    return []


def _array(cells: Sequence[Cell], kind: Any) -> Any:
    if kind == pa.string():
        cells = [cell if cell is None else as_text(cell) for cell in cells]
    return pa.array(cells, kind)


def _groups(rows: Iterable[list[Cell]]) -> Iterator[list[list[Cell]]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += _CELL_BYTES * len(row) + sum(len(cell) for cell in row if isinstance(cell, str))
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
