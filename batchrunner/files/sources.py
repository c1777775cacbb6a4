"""Opening a job file."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from batchrunner.core.errors import UsageError
from batchrunner.files.rows import MAX_ROW_BYTES, Row, Source, row_from_json


def open_source(path: str) -> Source:
    if path == "-":
        return Source("standard input", "stdin", _lines(path))
    return Source(path, Path(path).stem, _lines(path))


def _lines(path: str) -> Iterator[Row]:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), b""), 1):
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, row_from_json(line)
                if len(line) > MAX_ROW_BYTES:
                    return
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}.") from None
