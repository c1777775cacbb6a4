"""Parquet files, a few rows at a time."""

from collections.abc import Iterator
from typing import IO

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.intake.rows import (
    MAX_COLUMNS,
    TOO_WIDE,
    Row,
    Source,
    needs_extra,
    rows_from_objects,
)

_BATCH_ROWS = 64  # few, since a row may hold megabytes


def read(source: Source, file: IO[bytes]) -> Iterator[Row]:
    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise needs_extra(source, "parquet") from None
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        # pandas saves a nameless index as a column of its own making.
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        if len(names) > MAX_COLUMNS:
            raise UsageError(f"{source.name}: {TOO_WIDE}")
        if len(set(names)) < len(names):
            raise UsageError(f"{source.name}: two columns have the same name: rename one")
        batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        yield from rows_from_objects(
            row for batch in batches for row in batch.select(names).to_pylist()
        )
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise UsageError(
            f"{source.name}: not a readable Parquet file ({one_line(str(error), 100)}): "
            "write it again"
        ) from None
