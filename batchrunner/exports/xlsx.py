"""An Excel workbook. What is too much for one cell or one sheet goes on in the next."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import xlsxwriter  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from batchrunner.core.errors import UsageError
from batchrunner.exports.columns import EXCEL_CELL, excel_length
from batchrunner.exports.table import Cell, Column

SHEET_ROWS = 1_048_575  # under the header
SHEET_COLUMNS = 16_384

_OPTIONS = {
    "constant_memory": True,
    "use_zip64": True,
    "remove_timezone": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
}


def write(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    layout = [(column, _span(column)) for column in columns]
    if sum(span for _, span in layout) > SHEET_COLUMNS:
        raise UsageError("These results are too wide for Excel: export to .jsonl or .parquet.")
    # When it is interrupted, the library leaves scratch files behind, and its stream open.
    with TemporaryDirectory(prefix="batchrunner-") as scratch:
        draft = Path(scratch, "book.xlsx")
        book = xlsxwriter.Workbook(draft, _OPTIONS | {"tmpdir": scratch})
        sheet = _Sheet(book, layout)
        for row in rows:
            if sheet.length == SHEET_ROWS:
                sheet = _Sheet(book, layout)
            sheet.add(row)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        with draft.open("rb") as whole:
            shutil.copyfileobj(whole, stream)

    warnings = [
        f"Text in {column.name} is longer than Excel's {EXCEL_CELL:,} characters a cell, and goes "
        f'on in the column "{column.name} (2)".'
        for column, span in layout
        if span > 1
    ]
    if (sheets := len(book.worksheets())) > 1:
        warnings.append(f"The rows fill {sheets} sheets, since Excel's hold {SHEET_ROWS:,} each.")
    return warnings


class _Sheet:
    def __init__(self, book: Any, layout: Sequence[tuple[Column, int]]) -> None:
        number = len(book.worksheets()) + 1
        self.length = 0
        self._sheet = book.add_worksheet("results" if number == 1 else f"results ({number})")
        self._starts = []
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_row(0, None, book.add_format({"bold": True}))
        at = 0
        for column, span in layout:
            self._starts.append(at)
            width = 19 if datetime in column.kinds else max(column.longest, len(column.name))
            self._sheet.set_column(at, at + span - 1, min(width + 2, 50))
            for part in range(span):
                name = f"{column.name} ({part + 1})" if part else column.name
                self._sheet.write_string(0, at + part, name)
            at += span

    def add(self, cells: list[Cell]) -> None:
        self.length += 1
        for at, cell in zip(self._starts, cells, strict=True):
            if isinstance(cell, str):
                for part, text in enumerate(_parts(cell)):
                    self._sheet.write_string(self.length, at + part, text)
            elif cell is not None:
                self._sheet.write(self.length, at, cell)


def _span(column: Column) -> int:
    """How many cells its longest text needs. One may fall short by a half of a surrogate pair."""
    return 1 if column.longest <= EXCEL_CELL else -(-column.longest // (EXCEL_CELL - 1))


def _parts(text: str) -> Iterator[str]:
    start = 0
    while part := text[start : start + EXCEL_CELL]:
        if excel_length(part) > EXCEL_CELL:
            part = part.encode("utf-16-le")[: 2 * EXCEL_CELL].decode("utf-16-le", "ignore")
        yield part
        start += len(part)
