"""Parquet files, a few rows at a time."""

from collections.abc import Iterator
from typing import IO, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.job import MAX_COLUMNS
from batchrunner.core.text import one_line
from batchrunner.intake.formats import frames
from batchrunner.intake.rows import (
    MAX_PACKING,
    MAX_ROW_SIZE,
    TOO_LONG,
    TOO_WIDE,
    Row,
    Source,
    needs_extra,
    row_from_object,
)

_BATCH_ROWS = 64  # few, since a row may hold megabytes
_LONG_ROW = 2**17
_VALUE = 16  # the bytes that an item of a list takes once read, however few it takes packed


def read(source: Source, file: IO[bytes]) -> Iterator[Row]:
    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise needs_extra(source.name, "parquet") from None
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        # pandas saves a nameless index as a column of its own making.
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        if len(names) > MAX_COLUMNS:
            raise UsageError(f"{source.name}: {TOO_WIDE}")
        if len(set(names)) < len(names):
            raise UsageError(f"{source.name}: two columns have the same name: rename one")
        batches = table.iter_batches(_rows_at_once(source, table.metadata), use_threads=False)
        rows = (row for batch in batches for row in _rows(pyarrow.table(batch.select(names))))
        for number, row in enumerate(rows, 1):
            yield number, UsageError(TOO_LONG) if row is None else row_from_object(row)
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise UsageError(
            f"{source.name}: not a readable Parquet file ({one_line(str(error), 100)}): "
            "write it again"
        ) from None


def _rows_at_once(source: Source, metadata: Any) -> int:
    """As many as the file's own index shows to fit in memory. Refuse it if one might not."""
    largest = 1.0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        columns = list(map(group.column, range(group.num_columns)))
        packed = sum(column.total_compressed_size for column in columns)
        unpacked = sum(
            column.total_uncompressed_size + _VALUE * (column.num_values - group.num_rows)
            for column in columns
        )
        if unpacked > 4 * MAX_ROW_SIZE * group.num_rows > 0:  # a character may take four bytes
            raise UsageError(f"{source.name}: {TOO_LONG}")
        # Prompts that share a long start pack as tightly as one huge row does.
        plausible = min(_LONG_ROW * group.num_rows, 4 * MAX_ROW_SIZE)
        if unpacked > max(MAX_ROW_SIZE, plausible, MAX_PACKING * packed):
            raise UsageError(
                f"{source.name}: it unpacks to over {MAX_PACKING} times its size: shorten its "
                f"rows to under {MAX_ROW_SIZE >> 20} MiB, or write it in smaller row groups"
            )
        largest = max(largest, sum(map(_dictionary_size, columns)))
    return max(1, min(_BATCH_ROWS, int(4 * MAX_ROW_SIZE / largest)))


def _dictionary_size(column: Any) -> float:
    """About what it unpacks to. Any row may hold a copy of its longest entry."""
    if not column.has_dictionary_page:
        return 0
    share = (column.data_page_offset - column.dictionary_page_offset) / column.total_compressed_size
    return float(share * column.total_uncompressed_size)


def _rows(batch: Any) -> Iterator[dict[str, Any] | None]:
    """None stands for a row that is too large to be worth converting."""
    if batch.nbytes <= MAX_ROW_SIZE // 8:
        yield from frames.records(batch)
        return
    for row in (batch.slice(at, 1) for at in range(batch.num_rows)):
        yield None if row.nbytes > 4 * MAX_ROW_SIZE else next(frames.records(row))
