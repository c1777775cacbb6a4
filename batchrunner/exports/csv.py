"""CSV that a spreadsheet can open without running any of it."""

import codecs
import csv
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import BinaryIO

from batchrunner.exports.columns import EXCEL_CELL, as_text, looks_like_formula
from batchrunner.exports.table import Cell, Column


def write(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    guarded = 0

    def text_of(cell: Cell) -> str | None:
        nonlocal guarded
        if not isinstance(cell, str):
            return None if cell is None else as_text(cell)
        if looks_like_formula(cell):
            guarded += 1
            return f"'{cell}"
        return cell

    header: list[Cell] = [column.name for column in columns]
    writer = csv.writer(codecs.getwriter("utf-8")(stream))
    writer.writerows(map(text_of, row) for row in chain([header], rows))

    warnings = []
    if guarded:
        warnings.append(
            f"Cells that a spreadsheet would take for formulas now start with ': {guarded:,}. "
            "The other formats leave text as it is."
        )
    if long := [column.name for column in columns if column.longest > EXCEL_CELL]:
        warnings.append(
            f"The file is whole, but Excel would cut the longest text in {', '.join(long)} at "
            f"{EXCEL_CELL:,} characters; for Excel, export to .xlsx."
        )
    return warnings
