"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from typing import IO, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line, storable
from batchrunner.intake.formats import tables
from batchrunner.intake.formats.tables import HEAD_ROWS, Cells, Header
from batchrunner.intake.rows import Reading, Row, Source, needs_extra

MAX_RATIO = 100
MAX_ROWS = 2**20  # Excel's own limit

_SMALL = 32 * 2**20  # may be packed however tightly


def read(source: Source, file: IO[bytes], reading: Reading) -> Iterator[Row]:
    try:
        import openpyxl  # type: ignore[import-untyped]
    except ImportError:
        raise needs_extra(source.name, "xlsx") from None
    try:
        _refuse_bomb(source, file)
        with warnings.catch_warnings(action="ignore"):  # of styles, which do not matter here
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield from _rows(source, book, reading)
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its code raise
        raise UsageError(
            f"{source.name}: not a readable workbook ({one_line(str(error), 100)}): "
            "save it again as .xlsx, with no password"
        ) from None


def _refuse_bomb(source: Source, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > max(_SMALL, MAX_RATIO * file.seek(0, 2)):
        raise UsageError(
            f"{source.name}: it unpacks to over {MAX_RATIO} times its size: save it as CSV"
        )


def _rows(source: Source, book: Any, reading: Reading) -> Iterator[Row]:
    wanted = reading.wanted
    found = [
        (sheet, header)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (header := tables.find_header(islice(_cells(source, sheet), HEAD_ROWS), wanted))
    ]
    if not found:
        return
    sheet, header = max(found, key=lambda one: one[1].matches)
    if len(found) > 1:
        source.notes.append(f"{source.name}: only the sheet {sheet.title!r} is read.")
    if reading.columns:
        header = Header(0, 0, list(reading.columns))
    below = islice(_cells(source, sheet), header.number, None)
    yield from tables.rows_under(source, header, wanted, below, empty=None)


def _cells(source: Source, sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs understate them, which would lose rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > MAX_ROWS:
            raise UsageError(f"{source.name}: a sheet has over {MAX_ROWS:,} rows: save it as CSV")
        yield number, [None if cell.value is None else _as_typed(source, cell) for cell in cells]


def _as_typed(source: Source, cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":  # such as #N/A, which must not pass for text
        return value if source.keeps_errors else None
    if isinstance(value, str):
        return _unescaped(value) if "_x" in value or "\r" in value else value
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, date | time | timedelta):
        return str(value)
    if type(value) in (int, float) and "%" in cell.number_format:
        return _as_percentage(value, cell.number_format)
    if type(value) is int and len(form := cell.number_format) > 1 and not form.strip("0"):
        return f"{value:0{len(form)}}"  # shown as 007
    return value


def _as_percentage(value: float, form: str) -> str:
    """As it is shown. A % in quotes or after a backslash is only a sign, and scales nothing."""
    codes = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", form).split(";")[0]
    places = len(decimals[1]) if (decimals := re.search(r"\.([0#?]+)", codes)) else 0
    with localcontext(rounding=ROUND_HALF_UP):
        number = Decimal(f"{value:.15g}") * (100 if "%" in codes else 1)
        return f"{number:.{places}f}%"


def _unescaped(text: str) -> str:
    from openpyxl.utils.escape import unescape  # type: ignore[import-untyped]

    return storable(unescape(text)).replace("\r\n", "\n")
