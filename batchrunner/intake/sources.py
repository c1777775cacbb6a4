"""Opening what was submitted: files by their format, standard input, and Python's own rows."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.intake.formats import delimited, json_rows, parquet, text, workbook
from batchrunner.intake.rows import MAX_PACKING, NOT_TEXT, Row, Source, rows_from_objects

FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "lines")

_SMALL = 8 * 2**20  # may be packed however tightly
_SUFFIXES = {f".{name}": name for name in FORMATS if name != "lines"} | {
    ".tab": "tsv",
    ".xlsm": "xlsx",
    ".pq": "parquet",
}
_UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class Reading:
    format: str | None
    encoding: str
    wanted: tuple[str, ...]  # the columns by which to tell a table's header from a title
    columns: Sequence[str] = ()  # of a table that has no header
    as_text: bool = False  # whether HTML becomes Markdown, as other documents do
    pdf_as_text: bool = False  # likewise, or a PDF is an attachment

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise UsageError(f"There is no format {self.format!r}: use {', '.join(FORMATS)}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise UsageError(
                f"There is no encoding {self.encoding!r}: use one such as cp1252 or utf-16."
            ) from None


def sources_of(jobs: Any, reading: Reading) -> list[Source]:
    """For a path, several paths, a dict, an iterable of dicts or a pandas DataFrame."""
    if isinstance(jobs, str | os.PathLike | Mapping):
        jobs = [jobs]
    elif hasattr(jobs, "itertuples"):
        jobs = _records(jobs)
    elif not isinstance(jobs, Iterable):
        raise UsageError(f"Submit paths, dicts or a DataFrame, not {type(jobs).__name__}.")
    rest = iter(jobs)
    first = list(islice(rest, 1))
    if first and isinstance(first[0], str | os.PathLike):
        return [_file(path, reading) for path in chain(first, rest)]
    return [Source("input", "default", rows=rows_from_objects(chain(first, rest)), is_table=False)]


def _records(frame: Any) -> Iterator[dict[str, Any]]:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise UsageError("Two columns of the DataFrame have the same name: rename one.")
    for values in frame.itertuples(index=False, name=None):
        yield dict(zip(names, values, strict=True))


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
    format = reading.format or _SUFFIXES.get(suffix, "jsonl")
    source.rows = _rows(source, None if name == "-" else path, format, reading)
    return source


def _folder(name: str, path: Path, reading: Reading) -> Source:
    if reading.format:
        raise UsageError(
            f"{name} is a folder, whose files are each one row. For the rows inside them, "
            f"name the files, as in {Path(name, '*')}."
        )
    source = Source(name, path.resolve().name, path, is_folder=True)
    source.rows = text.read_folder(source, reading.encoding)
    return source


def _rows(source: Source, path: Path | None, format: str, reading: Reading) -> Iterator[Row]:
    try:
        with ExitStack() as stack:
            file = _open(stack, path)
            if format == "xlsx":
                yield from workbook.read(source, _seekable(stack, file), reading.wanted)
            elif format == "parquet":
                yield from parquet.read(source, _seekable(stack, file))
            else:
                # Bad bytes are let through as surrogates, so that a reader can name their line.
                decoded = io.TextIOWrapper(file, reading.encoding, "surrogateescape")
                stack.callback(decoded.detach)  # or it would close standard input
                if format in ("csv", "tsv"):
                    yield from delimited.read(source, decoded, reading.wanted)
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
