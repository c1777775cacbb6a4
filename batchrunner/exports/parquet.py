"""Parquet, with a type for each column."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.json as pj  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from batchrunner.exports.columns import as_text
from batchrunner.exports.table import Cell, Column

_GROUP_BYTES = 4_000_000

_TYPES: dict[frozenset[type], Any] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime}): pa.timestamp("us", "UTC"),
}


def write(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    schema = pa.schema([(c.name, _TYPES.get(frozenset(c.kinds), pa.string())) for c in columns])
    # Arrow is handed JSON, not Python's values: for those it would load pandas, and 45 MB more.
    typed = pj.ParseOptions(explicit_schema=schema)
    pool = pa.system_memory_pool()  # Arrow's own keeps what it has freed
    with pq.ParquetWriter(stream, schema, compression="zstd", memory_pool=pool) as writer:
        for group in _groups(schema, rows):
            at_once = pj.ReadOptions(use_threads=False, block_size=len(group))
            writer.write_table(pj.read_json(pa.BufferReader(group), at_once, typed, pool))
    return []


def _groups(schema: Any, rows: Iterable[list[Cell]]) -> Iterator[bytes]:
    """The rows as lines of JSON, a row group at a time."""
    columns = [(field.name, field.type == pa.string()) for field in schema]
    lines, size = [], 0
    for row in rows:
        cells = {
            name: as_text(cell) if is_text else cell
            for (name, is_text), cell in zip(columns, row, strict=True)
            if cell is not None
        }
        lines.append(msgspec.json.encode(cells) + b"\n")
        size += len(lines[-1]) + 8 * len(row)  # in Arrow even an empty cell takes room
        if size >= _GROUP_BYTES:
            yield b"".join(lines)
            lines, size = [], 0
    if lines:
        yield b"".join(lines)
