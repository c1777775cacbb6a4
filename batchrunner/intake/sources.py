"""Opening what was submitted: files by their format, standard input, and Python's own rows."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.media import media_type_of
from batchrunner.core.text import one_line
from batchrunner.intake.formats import delimited, frames, json_rows, parquet, text, workbook
from batchrunner.intake.rows import (
    FORMATS,
    MAX_PACKING,
    NOT_TEXT,
    Reading,
    Row,
    Source,
    rows_from_objects,
)

_SMALL = 8 * 2**20  # may be packed however tightly
_SUFFIXES = {f".{name}": name for name in FORMATS if name != "lines"} | {
    ".ndjson": "jsonl",
    ".tab": "tsv",
    ".xlsm": "xlsx",
    ".pq": "parquet",
}
_JSON_ROWS = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')
_WHOLE = (*text.DOCUMENTS, *text.HTML, ".md", ".markdown", ".pdf")
_UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst")


def sources_of(jobs: Any, reading: Reading) -> list[Source]:
    """For a path, several paths, a dict, an iterable of dicts or a DataFrame."""
    is_table = frames.is_frame(jobs)
    if is_table:
        jobs = frames.records(jobs)
    elif isinstance(jobs, str | os.PathLike | Mapping):
        jobs = [jobs]
    elif not isinstance(jobs, Iterable):
        raise UsageError(f"Submit paths, dicts or a DataFrame, not {type(jobs).__name__}.")
    rest = iter(jobs)
    first = list(islice(rest, 1))
    if first and isinstance(first[0], str | os.PathLike):
        return [_file(path, reading) for path in chain(first, rest)]
    _refuse_columns("input", reading)
    rows = rows_from_objects(chain(first, rest))
    return [Source("input", "default", rows=rows, is_table=is_table)]


def _file(given: Any, reading: Reading) -> Source:
    if not isinstance(given, str | os.PathLike):
        raise UsageError("Submit either paths or dicts, not both at once.")
    name = os.fspath(given)
    path = Path(os.path.expanduser(name))
    if name not in ("", "-") and os.path.isdir(path):
        return _folder(name, path, reading)
    unpacked = Path(path.stem) if path.suffix.lower() == ".gz" else path
    suffix = unpacked.suffix.lower()
    if suffix in _UNREADABLE and not reading.format:
        raise UsageError(f"{name}: {suffix} files cannot be read: save it as .xlsx, .csv or .jsonl")
    if name == "-":
        source = Source("standard input", "stdin")
    else:
        source = Source(name, unpacked.stem, path.parent)
    format = reading.format or _SUFFIXES.get(suffix)
    if format is None and name != "-" and _is_one_row(path, reading):
        _refuse_columns(name, reading)
        source.rows = text.read_files(source, [path], reading)
        return source
    format = format or ("csv" if reading.columns else "jsonl")
    if format not in ("csv", "tsv", "xlsx"):
        _refuse_columns(name, reading)
    source.rows = _rows(source, None if name == "-" else path, format, reading)
    return source


def _is_one_row(path: Path, reading: Reading) -> bool:
    """A document or a picture is, and other text if it is to be split or taken as text."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or path.suffix.lower() == ".gz":
        return False
    with path.open("rb") as file:
        opening = file.read(text.OPENING)
    if path.suffix.lower() in _WHOLE or media_type_of(opening):
        return True
    return (reading.split or reading.as_text) and not _JSON_ROWS.match(opening)


def _refuse_columns(name: str, reading: Reading) -> None:
    if reading.columns:
        raise UsageError(f"{name}: --columns is for a CSV, TSV or xlsx file that has no header.")


def _folder(name: str, path: Path, reading: Reading) -> Source:
    if reading.format:
        raise UsageError(
            f"{name} is a folder, whose files are each one row. For the rows inside them, "
            f"name the files, as in {Path(name, '*')}."
        )
    _refuse_columns(name, reading)
    source = Source(name, path.resolve().name, path, is_folder=True)
    source.rows = text.read_folder(source, reading)
    return source


def _rows(source: Source, path: Path | None, format: str, reading: Reading) -> Iterator[Row]:
    try:
        with ExitStack() as stack:
            file = _open(stack, path)
            if format == "xlsx":
                yield from workbook.read(source, _seekable(stack, file), reading)
            elif format == "parquet":
                yield from parquet.read(source, _seekable(stack, file))
            else:
                if path and (kind := text.other_kind(file.peek(text.OPENING))):
                    raise UsageError(f"{source.name}: {kind}.")
                newline = "" if format in ("csv", "tsv") else None
                # Bad bytes are let through as surrogates, so that a reader can name their line.
                decoded = io.TextIOWrapper(file, reading.encoding, "surrogateescape", newline)
                stack.callback(decoded.detach)  # or it would close standard input
                if format in ("csv", "tsv"):
                    yield from delimited.read(source, decoded, reading, is_tsv=format == "tsv")
                elif format == "lines":
                    yield from text.read_lines(source, decoded)
                else:
                    yield from json_rows.read(source, decoded)
    except UnicodeError:
        raise UsageError(f"{source.name}: {NOT_TEXT}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UsageError(f"{source.name}: not a whole gzip file ({error}): pack it again") from None
    except OSError as error:
        name, cause = one_line(source.name), error.strerror or error
        a_prompt = path and " " in source.name and not path.suffix.strip(".")
        hint = ' (a prompt goes in a row: {"prompt": "..."})' if a_prompt else ""
        raise UsageError(f"{name}: cannot read it: {cause}{hint}") from None


def _open(stack: ExitStack, path: Path | None) -> Any:
    if path is None:
        return sys.stdin.buffer
    file = stack.enter_context(path.open("rb"))
    if path.suffix.lower() != ".gz":
        return file
    limit = max(_SMALL, MAX_PACKING * path.stat().st_size)
    return io.BufferedReader(_Unpacked(gzip.GzipFile(fileobj=file), limit), 2**16)


def _seekable(stack: ExitStack, file: IO[bytes]) -> IO[bytes]:
    if file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


class _Unpacked(io.RawIOBase):
    def __init__(self, file: gzip.GzipFile, limit: int) -> None:
        self._file = file
        self._limit = limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._file.tell() > self._limit:
            raise OSError(f"it unpacks to over {MAX_PACKING} times its size: gunzip it first")
        return self._file.readinto(buffer)
