"""What CSV files and workbooks share: finding the header, and naming the cells below it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from batchrunner.core.errors import UsageError
from batchrunner.core.job import MAX_COLUMNS
from batchrunner.core.parameters import plain_name
from batchrunner.core.text import one_line
from batchrunner.intake.rows import FENCE, TOO_WIDE, Row, Source

HEAD_ROWS = 50  # the header is looked for among this many

Cells = tuple[int, list[Any]]  # a row's number, and its cells


class Header(NamedTuple):
    matches: int  # how many of the wanted columns it has
    number: int  # 0 if a flag gave the names
    names: list[str]


def find_header(head: Iterable[Cells], wanted: Sequence[str]) -> Header | None:
    """The first row that names the most of `wanted`, and that has only a title above it."""
    names_wanted = {plain_name(name) for name in wanted}
    best, widest = None, 0  # of the rows since the last empty one
    for number, cells in head:
        names = ["" if _blank(cell) else str(cell).strip() for cell in _trimmed(cells)]
        width = len(names) - names.count("")
        matches = len(names_wanted.intersection(map(plain_name, names[:MAX_COLUMNS])))
        # Below a row as wide as itself, a cell that reads "prompt" is only data.
        below_title = width > widest or widest == 1
        if width and (best is None or (below_title and _beats(matches, width, best, wanted))):
            best = Header(matches, number, names)
        widest = max(widest, width) if width else 0
    return best


def rows_under(
    source: Source, header: Header, wanted: Sequence[str], table: Iterable[Cells], *, empty: Any
) -> Iterator[Row]:
    """`table` starts below the header. `empty` stands in for the cells that a short row lacks."""
    names = header.names
    _vet(source.at(header.number) if header.number else "--columns", header, wanted)
    keys = [name or f"column {at}" for at, name in enumerate(names, 1)]
    unnamed = [key for key, name in zip(keys, names, strict=True) if not name]
    for number, cells in table:
        cells = cells if len(cells) == len(keys) else _trimmed(cells)
        if all(map(_blank, cells)) or (cells == names and len(names) > 1):
            continue  # files that were joined end to end repeat their header
        if cells == [FENCE]:
            continue
        if len(cells) > len(keys):
            advice = "name every column, and put a cell that holds the separator in double quotes"
            yield number, UsageError(f"{len(cells)} cells under {len(keys)} columns: {advice}")
            continue
        row = dict(zip(keys, cells + [empty] * (len(keys) - len(cells)), strict=True))
        for key in unnamed:
            if _blank(row[key]):
                del row[key]
        yield number, row


def _beats(matches: int, width: int, best: Header, wanted: Sequence[str]) -> bool:
    return matches > best.matches if wanted else len(best.names) == 1 < width


def _vet(place: str, header: Header, wanted: Sequence[str]) -> None:
    if len(header.names) > MAX_COLUMNS:
        raise UsageError(f"{place}: {TOO_WIDE}")
    if wanted and not {*map(plain_name, wanted)} & {*map(plain_name, header.names)}:
        found = one_line(", ".join(map(repr, header.names)))
        fault = (
            f"{place}: no column is named {' or '.join(map(repr, wanted))}; the header has "
            f"{found}. Name a column so, or use these in a --template, as {{{{ name }}}}"
        )
        if header.number:
            names = [*dict.fromkeys(name for name in wanted if name != "messages")]
            names += [f"column{at}" for at in range(len(names) + 1, len(header.names) + 1)]
            example = one_line(",".join(names), 80)
            fault += f". If there is no header, name each column in order: --columns {example}"
        raise UsageError(fault)
    for name, count in Counter(header.names).items():
        if name and count > 1:
            raise UsageError(f"{place}: {count} columns are named {name[:100]!r}: rename them")


def _trimmed(cells: list[Any]) -> list[Any]:
    end = len(cells)
    while end and _blank(cells[end - 1]):
        end -= 1
    return cells[:end]


def _blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and not cell.strip())
