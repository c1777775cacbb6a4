"""Where an export goes, in what format: a stream, or a file that appears whole or not at all.

An export may be given its own input's path, and must not be the end of that file. The database does
not say where rows came from: they may have been piped in, or the file moved. So the file is asked.
"""

import io
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, cast

from batchrunner.core.errors import UsageError
from batchrunner.core.text import printable

TABLES = ("csv", "xlsx", "parquet")
WITHOUT_COLUMNS = ("openai", "chat", "files")
FORMATS = ("jsonl", *TABLES, *WITHOUT_COLUMNS)
BINARY = ("xlsx", "parquet")

_BY_SUFFIX = {
    "": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}
_LIBRARIES = {"xlsx": "xlsxwriter", "parquet": "pyarrow"}
_DATABASE_COMPANIONS = ("-wal", "-shm", "-lock")


def format_for(path: Path | None, named: str | None) -> str:
    """The format that is named, or else that of the file's name, if it can be written here."""
    format = named or _BY_SUFFIX.get(path.suffix.lower() if path else "")
    if format is None:
        raise UsageError(
            f"Cannot tell the format of {path}: end its name in .jsonl, .csv, .xlsx or .parquet, "
            "or in / for a file for each answer, or pass --format."
        )
    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}: use one of {', '.join(FORMATS)}.")
    if (library := _LIBRARIES.get(format)) and not find_spec(library):
        raise UsageError(f"Writing {format} needs {library}: pip install {library}")
    return format


def check(name: str) -> None:
    """Raise UsageError unless an export can go to a file of this name."""
    path = Path(name)
    if name.endswith("/") or os.path.isdir(path):
        raise UsageError(
            f"{name} is a folder: name a file in it or, for a file for each answer, "
            f"give -o {path}/ and no other --format."
        )
    if _is_device_or_pipe(path):
        return
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):
        raise UsageError(f"Cannot write {path}: create the folder {target.parent} first.")
    if _belongs_to_database(target):
        raise UsageError(f"{path} is the database, or a part of it: export to another file.")
    if not all(os.access(at, os.W_OK) for at in (target.parent, target) if os.path.exists(at)):
        raise UsageError(f"Cannot write {path}: check the permissions of the file and its folder.")


def check_folder(path: Path) -> None:
    """Raise UsageError unless `path` is a folder to write in, or can be made one."""
    nearest = next(at for at in (path, *path.absolute().parents) if os.path.lexists(at))
    if not os.path.isdir(nearest):
        raise UsageError(f"{nearest} is a file: name a folder, for a file for each answer.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write in {nearest}: check its permissions.")


@contextmanager
def to_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only if the block ends well."""
    if _is_device_or_pipe(path):
        with path.open("wb") as device, to_stream(device) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".batchrunner-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def to_stream(stream: BinaryIO) -> Iterator[BinaryIO]:
    yield cast(BinaryIO, _Terminal(stream)) if stream.isatty() else stream
    stream.flush()


def predates(path: Path, submitted: datetime | None) -> bool:
    """What was there before the jobs were cannot be an export of them."""
    return bool(submitted and path.is_file() and path.stat().st_mtime <= submitted.timestamp())


def may_be_input(names: Set[str], columns: Collection[str], *, older: bool) -> bool:
    """`names` are the file's columns, and `columns` the input's own, by which it is known
    even if it was edited since."""
    if "partial_output" in names:  # an export, though one may have been submitted
        return older and "partial_output" in columns
    if {"custom_id", "response", "error"} <= names:
        return False
    return older or any(name in columns or name.lower() == "prompt" for name in names)


def keep(path: Path) -> Path:
    """Copy a file to a free name, which a pattern such as *.csv does not take for more input."""
    names = (f"{path.name}.bak" if n == 1 else f"{path.name}.{n}.bak" for n in count(1))
    copy = next(c for c in map(path.with_name, names) if not (c.exists() or c.is_symlink()))
    shutil.copy2(path, copy)
    return copy


class _Terminal(io.RawIOBase):
    """Takes whole lines of UTF-8, and lets no control character through."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def isatty(self) -> bool:
        return True

    def write(self, line: Any) -> int:
        self._stream.write(printable(line.decode().replace("\r\n", "\n")).encode())
        return len(line)


def _is_device_or_pipe(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _belongs_to_database(path: Path) -> bool:
    stems = {str(path).removesuffix(suffix) for suffix in _DATABASE_COMPANIONS}
    return any(map(_is_database, filter(os.path.isfile, stems)))


def _is_database(name: str) -> bool:
    # One in use is told by its side files, since closing it would drop this process's locks on it.
    if os.path.exists(f"{name}-lock") or os.path.exists(f"{name}-wal"):
        return True
    with suppress(OSError), open(name, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False
