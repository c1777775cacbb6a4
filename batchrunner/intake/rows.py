"""What every input format yields, and the limits that all rows share."""

import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import msgspec

from batchrunner.core.errors import UsageError
from batchrunner.core.job import MAX_COLUMNS
from batchrunner.core.text import storable_json

FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "lines")
MAX_ROW_SIZE = 64 * 2**20
MAX_NESTING = 100
MAX_PACKING = 500  # how many times its size a file may unpack to
FENCE = "```"  # around a table or JSON lines that were copied from a chat

TOO_LONG = f"the row is over the limit of {MAX_ROW_SIZE >> 20} MiB: shorten it"
TOO_DEEP = f"the row is nested more than {MAX_NESTING} deep: flatten it"
TOO_WIDE = f"the row has more than {MAX_COLUMNS:,} columns: remove those that are not needed"
NOT_AN_OBJECT = 'not a JSON object: write each job as {"prompt": "..."}'
NOT_TEXT = (
    "these bytes are not UTF-8, or the encoding that was named: save the file as UTF-8, "
    "or pass its --encoding, such as cp1252 or utf-16"
)

# An escaped backslash or a whole pair, which stay, or half of a pair.
_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
# A string, which may not have ended yet, or what Python writes for a number that JSON lacks.
_NOT_A_NUMBER = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)
_BINARY = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f]")


# Of an earlier step: its "input" and its "answer", whose fields may have the same names.
Sides = Mapping[str, Mapping[str, Any]]


class Record(msgspec.Struct, gc=False):
    """A row that is made here, of a file's text or an answer. None of its fields is a setting."""

    custom_id: str | None
    fields: dict[str, Any]
    bulky: Collection[str] = ()  # fields that are kept as metadata only if a template names them
    prompt: str | None = None  # when there is no template
    attachment: Path | None = None
    sides: Sides | None = None


# A row's number, with its fields or what is wrong with it.
Row = tuple[int, dict[str, Any] | Record | UsageError]


@dataclass
class Reading:
    """The flags that say how files are read."""

    format: str | None
    encoding: str
    wanted: tuple[str, ...]  # the columns by which to tell a table's header from a title
    columns: Sequence[str] = ()  # of a table that has no header
    as_text: bool = False  # whether PDFs and HTML become Markdown, as other documents do
    split: bool = False  # whether each row's text is to be cut into parts

    def __post_init__(self) -> None:
        self.columns = names_in(self.columns)
        if self.format not in (None, *FORMATS):
            raise UsageError(f"There is no format {self.format!r}: use {', '.join(FORMATS)}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise UsageError(
                f"There is no encoding {self.encoding!r}: use one such as cp1252 or utf-16."
            ) from None


@dataclass
class Source:
    """One input. Its reader fills in what only reading can tell."""

    name: str  # for messages
    batch: str  # when none is named
    folder: Path = Path()  # where its attachments are
    rows: Iterable[Row] = ()
    has_lines: bool = False  # whether a row's number is that of its line
    has_cells: bool = True  # whether text may stand for a number or a list, as JSON's never does
    is_table: bool = True  # whether its rows have the same columns, not keys that each chose
    is_folder: bool = False
    keeps_errors: bool = False  # whether a workbook's #N/A is read as that text, not as empty
    notes: list[str] = field(default_factory=list)  # what was passed over
    left_out: Counter[str] = field(default_factory=Counter)  # how many rows, by why

    def at(self, number: int) -> str:
        return f"{self.name}:{number}" if self.has_lines else f"{self.name}, row {number}"

    def remarks(self) -> list[str]:
        counts = ", ".join(f"{count:,} {why}" for why, count in (+self.left_out).items())
        return [*self.notes, *([f"Left out of {self.name}: {counts}."] if counts else [])]


def names_in(given: Iterable[str]) -> list[str]:
    return [name.strip() for names in given for name in str(names).split(",")]


def lines_in(source: Source, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_SIZE + 1), ""), 1):
        if len(line) > MAX_ROW_SIZE:
            raise UsageError(f"{source.at(number)}: {TOO_LONG}")
        try:
            line.encode()
        except UnicodeError:
            raise UsageError(f"{source.at(number)}: {NOT_TEXT}") from None
        if line != "\x1a":  # which ends a file from DOS
            yield line.removeprefix("\ufeff")


def with_whole_pairs(json: str) -> str:
    """Half a surrogate pair, as is left where text was cut in an emoji, becomes U+FFFD."""
    return _SURROGATE.sub(lambda found: found[1] or "\\ufffd", json)


def with_nulls(json: str) -> str:
    """NaN and Infinity become null, as they are in a table."""
    if "NaN" not in json and "Infinity" not in json:
        return json
    return _NOT_A_NUMBER.sub(lambda found: found[1] or "null", json)


def bytes_as_text(value: Any) -> Any:
    """Bytes that are not text stay, to become base64."""
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            if not _BINARY.search(text := value.decode()):
                return text
    return value


def row_from_json(text: str) -> dict[str, Any] | UsageError:
    if len(text) > MAX_ROW_SIZE:
        return UsageError(TOO_LONG)
    try:
        row = _decode(text)
    except RecursionError:
        return UsageError(TOO_DEEP)
    except UnicodeError:
        return UsageError(NOT_TEXT)
    except ValueError as error:
        if (mended := with_nulls(with_whole_pairs(text))) != text:
            return row_from_json(mended)
        return UsageError(f"{error}: write one whole JSON object on each line")
    if type(row) is not dict:
        return UsageError(NOT_AN_OBJECT)
    if len(row) > MAX_COLUMNS:
        return UsageError(TOO_WIDE)
    if text.count("{") + text.count("[") > MAX_NESTING and _deeper(row, MAX_NESTING):
        return UsageError(TOO_DEEP)
    return row


def row_from_object(value: Any) -> dict[str, Any] | UsageError:
    """Python's values as JSON has them: NaN is null, a date is text, an array is a list."""
    if type(value) is dict and bytes in map(type, value.values()):
        value = {name: bytes_as_text(one) for name, one in value.items()}
    try:
        return row_from_json(_as_json(value))
    except RecursionError:
        return UsageError(TOO_DEEP)
    except (TypeError, ValueError, OverflowError) as error:
        return UsageError(f"this cannot be written as JSON: {error}")


def rows_from_objects(objects: Iterable[Any]) -> Iterator[Row]:
    return enumerate(map(row_from_object, objects), 1)


def needs_extra(name: str, extra: str) -> UsageError:
    libraries = {
        "xlsx": "openpyxl",
        "parquet": "pyarrow",
        "documents": "firecrawl-anydoc html-to-markdown",
    }
    return UsageError(f"{name}: reading it needs the {extra} extra: pip install {libraries[extra]}")


def _as_json(value: Any) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return _encode(storable_json(value)).decode()


def _plain(value: Any) -> Any:
    """Mostly for numpy and pandas, which need not be installed."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if str(getattr(value, "dtype", "")) in ("float16", "float32"):
        value = value.astype(str).astype(float)  # 0.1, not 0.10000000149011612
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"make the {type(value).__name__} a string, a number, a list or a dict")


def _deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(item, depth - 1) for item in items)


_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=_plain).encode
