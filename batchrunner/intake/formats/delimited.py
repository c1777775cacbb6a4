"""CSV and TSV, with whichever separator the header has."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import TextIO

from batchrunner.core.errors import UsageError
from batchrunner.core.text import unguarded
from batchrunner.intake.formats import tables
from batchrunner.intake.formats.tables import HEAD_ROWS, Cells, Header
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, Reading, Row, Source, lines_in

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udfff"  # in no line of text, so a lone column may hold commas unquoted
_HEAD_SIZE = 2**20
_OF_EXPORTS = frozenset({"custom_id", "output", "status", "reason"})  # columns that mark our own
_QUOTED_CELL = re.compile(r'(?<![^\t])"((?:[^"]|"")*+)"(?![^\t\n])')


def read(source: Source, text: TextIO, reading: Reading, *, is_tsv: bool) -> Iterator[Row]:
    """`text` has its own line ends, which inside a cell of our own export are part of it."""
    source.has_lines = True
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    lines = lines_in(source, text)
    head = _head(lines)
    if reading.columns:
        header = Header(0, 0, list(reading.columns))
        separator, padded = _separator_for(head, len(header.names), is_tsv), False
    elif found := _header_in(source, head, lines, reading):
        separator, header = found
        top = head[header.number - 1]
        padded = top.count(f"{separator} ") == top.count(separator) > 0
        separator = separator if separator in top or top.count('"') % 2 else _NO_SEPARATOR
    else:
        return
    first = max(header.number, 1)
    lines = chain(head[first - 1 :], lines)
    if not (is_export := _OF_EXPORTS.issubset(header.names)):
        lines = map(_with_newline, lines)
    with ExitStack() as stack:
        quoted = True
        if is_tsv and separator in ("\t", _NO_SEPARATOR) and not is_export:
            copy = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
            copy.writelines(lines)
            copy.seek(0)
            quoted = _has_quoted_cells(source, copy, first, len(header.names))
            copy.seek(0)
            lines = copy
        table = _cells(source, lines, first, separator, padded=padded, quoted=quoted)
        if is_export and not source.keeps_errors:
            header = header._replace(names=list(map(unguarded, header.names)))
            table = ((at, list(map(unguarded, cells))) for at, cells in table)
        below = islice(table, bool(header.number), None)
        yield from tables.rows_under(source, header, reading.wanted, below, empty="")


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, HEAD_ROWS):
        head.append(line)
        if (size := size + len(line)) > _HEAD_SIZE:
            break
    return head


def _with_newline(line: str) -> str:
    return line.rstrip("\r\n") + "\n" if "\r" in line else line


def _header_in(
    source: Source, head: list[str], rest: Iterator[str], reading: Reading
) -> tuple[str, Header] | None:
    found = [
        (separator, header)
        for separator in _SEPARATORS
        if (header := tables.find_header(_glance(head, separator), reading.wanted))
        # A first line of bare separators is an empty row, though it reads as a name by any other.
        and "".join(header.names).strip(_SEPARATORS)
    ]
    if not found:
        last = next(filter(str.strip, rest), head[-1] if head else "")
        if last.strip(f"{_SEPARATORS} \r\n"):
            raise UsageError(f"{source.name}: put the header in the first {HEAD_ROWS} lines")
        return None
    separator, header = max(found, key=lambda one: (one[1].matches, len(one[1].names)))
    if any(line.strip(f"{separator} \r\n") for line in head[: header.number - 1]):
        source.notes.append(
            f"{source.at(header.number)} is the header; the lines above are left out."
        )
    return separator, header


def _separator_for(head: list[str], width: int, is_tsv: bool) -> str:
    """With no header to show it: the one that gives the most rows their number of cells."""
    if is_tsv and (width == 1 or any("\t" in line for line in head)):
        return "\t"

    def fitting(separator: str) -> tuple[int, int]:
        widths = [len(cells) for _, cells in _glance(head, separator)]
        return widths.count(width), sum(found > 1 for found in widths)

    return max(_SEPARATORS, key=fitting) if width > 1 else ","


def _glance(head: list[str], separator: str) -> Iterator[Cells]:
    lines = (line[:_HEAD_SIZE] for line in head)
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _has_quoted_cells(source: Source, lines: Iterable[str], first: int, width: int) -> bool:
    """Whether a TSV's quotes are a spreadsheet's, or only text. The file is all one or the other.

    A spreadsheet doubles the quotes in a cell, and breaks a line where no row could end. It never
    leaves a quote bare or open, and the lines of one cell hardly ever look like rows.
    """
    record: list[str] = []
    typed, doubtful = False, 0

    def kept() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    try:
        for number, cells in _cells(source, kept(), first, "\t", padded=False, quoted=True):
            text, spanned = "".join(record), list(filter(str.strip, record))
            if len(record) > 1:
                tabs = {line.count("\t") for line in spanned}
                if tabs != {width - 1} and (0 in tabs or len(cells) == width):
                    return True
                if width == 1 or any(line.startswith("\t") for line in spanned[1:]):
                    doubtful = doubtful or number
                else:
                    typed = True
            if '"' in text:
                inside = _QUOTED_CELL.findall(text)
                is_header = number == first and len(record) == 1 and len(inside) == width
                if is_header or any('""' in cell for cell in inside):
                    return True
                typed |= '"' in _QUOTED_CELL.sub("", text)
            record.clear()
    except UsageError:
        return False
    if doubtful and not typed:
        raise UsageError(
            f"{source.at(doubtful)}: this could be one quoted cell of several lines, or several "
            "rows that have quotes in them. For one cell, pass --format csv. For several rows, "
            'put each of those cells in quotes, and write its own quotes twice ("")'
        )
    return not typed


def _cells(
    source: Source, lines: Iterable[str], first: int, separator: str, *, padded: bool, quoted: bool
) -> Iterator[Cells]:
    number, size = first, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > MAX_ROW_SIZE:
                raise UsageError(f"{source.at(number)}: {TOO_LONG}, or close its quote")
            yield line

    reader = csv.reader(
        measured(),
        delimiter=separator,
        skipinitialspace=padded,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
    )
    try:
        for cells in reader:
            yield number, cells
            number, size = first + reader.line_num, 0
    except csv.Error:
        # Where the next row starts is now anyone's guess, so this one cannot just be skipped.
        raise UsageError(
            f"{source.at(number)}: a quoted cell does not end where it should: close it with a "
            'double quote, and write each one inside it twice ("")'
        ) from None
