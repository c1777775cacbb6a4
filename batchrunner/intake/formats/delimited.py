"""CSV and TSV, with whichever separator the header has."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

from batchrunner.core.errors import UsageError
from batchrunner.intake.formats import tables
from batchrunner.intake.formats.tables import HEAD_ROWS, Cells, Header
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, Row, Source, lines_in

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udfff"  # in no line of text, so a lone column may hold commas unquoted
_HEAD_SIZE = 2**20


def read(source: Source, text: TextIO, wanted: Sequence[str]) -> Iterator[Row]:
    source.has_lines = True
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    lines = lines_in(source, text)
    head, size = [], 0
    for line in islice(lines, HEAD_ROWS):
        head.append(line)
        if (size := size + len(line)) > _HEAD_SIZE:
            break
    if not (found := _header_in(head, wanted)):
        head += islice(filter(str.strip, lines), 1)
        if head and head[-1].strip(f"{_SEPARATORS} \n"):
            raise UsageError(f"{source.name}: put the header in the first {HEAD_ROWS} lines")
        return
    separator, header = found
    title, top = head[: header.number - 1], head[header.number - 1]
    if any(line.strip(f"{separator} \n") for line in title):
        source.notes.append(
            f"{source.at(header.number)} is the header; the lines above are left out."
        )
    table = _cells(
        source,
        chain(head[len(title) :], lines),
        header.number,
        separator if separator in top or top.count('"') % 2 else _NO_SEPARATOR,
        padded=top.count(f"{separator} ") == top.count(separator) > 0,
    )
    next(table)
    yield from tables.rows_under(source, header, wanted, table, empty="")


def _header_in(head: list[str], wanted: Sequence[str]) -> tuple[str, Header] | None:
    found = [
        (separator, header)
        for separator in _SEPARATORS
        if (header := tables.find_header(_glance(head, separator), wanted))
    ]
    # A first line of bare separators is an empty row, though it reads as a name by any other.
    found = [(s, header) for s, header in found if "".join(header.names).strip(_SEPARATORS)]
    return max(found, key=lambda one: (one[1].matches, len(one[1].names)), default=None)


def _glance(head: list[str], separator: str) -> Iterator[Cells]:
    lines = (line[:_HEAD_SIZE] for line in head)
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _cells(
    source: Source, lines: Iterable[str], first: int, separator: str, *, padded: bool
) -> Iterator[Cells]:
    number, size = first, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > MAX_ROW_SIZE:
                raise UsageError(f"{source.at(number)}: {TOO_LONG}, or close its quote")
            yield line

    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=padded, strict=True)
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
