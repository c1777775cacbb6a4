"""JSON lines, and JSON arrays of any length."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import TextIO

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line, storable
from batchrunner.intake.rows import (
    FENCE,
    MAX_NESTING,
    MAX_ROW_SIZE,
    NOT_TEXT,
    TOO_DEEP,
    TOO_LONG,
    Row,
    Source,
    row_from_json,
    row_from_object,
    with_nulls,
    with_whole_pairs,
)

_BLANK = "\ufeff \t\r\n\x1a"
_BLOCK = 2**16
_HEAD_LINES = 50
_ARRAY = re.compile(r'\[[\s\[]*([]{"]|$)')  # and not a log's "[12:00]" or TOML's "[table]"
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|u....|.|$)", re.IGNORECASE)
_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

_Line = tuple[int, str]


def read(source: Source, text: TextIO) -> Iterator[Row]:
    """The first line tells the layout, since people give either name to either."""
    source.has_cells = source.is_table = False
    number, line = 1, text.readline(_BLOCK)
    while line and not line.strip(_BLANK):
        number, line = number + line.endswith("\n"), text.readline(_BLOCK)
    opening = line.strip(_BLANK)
    if _ARRAY.match(opening) or opening == "{":
        return _values(source, _Feed(line.lstrip(_BLANK), text))
    source.has_lines = True
    if not line.endswith("\n"):
        line += text.readline(MAX_ROW_SIZE)
    lines = _lines(source, text, number, line)
    return ((number, row_from_json(line)) for number, line in _if_any_is_json(source, lines))


def _if_any_is_json(source: Source, lines: Iterator[_Line]) -> Iterator[_Line]:
    """A title above the rows is a bad row, but a file with no row at all is of another kind."""
    head, size = [], 0
    for number, line in islice(lines, _HEAD_LINES):
        head.append((number, line))
        if line.startswith("{"):
            return chain(head, lines)
        if (size := size + len(line)) > MAX_ROW_SIZE:
            break
    if not head:
        return iter(())
    if any(storable(line) != line for _, line in head):
        raise UsageError(f"{source.at(head[0][0])}: {NOT_TEXT}")
    way_out = (
        "For a row from each line of text, pass --format lines; for a table, --format csv; "
        "for one row of the whole file, --as-text"
    )
    if source.name.lower().endswith((".yaml", ".yml", ".toml")):
        way_out = "Convert it to JSON, as with `yq -o json`"
    elif source.name.lower().endswith(".json"):
        way_out = "It may also be one array of them, with no comment or code fence around it"
    raise UsageError(f"{source.name} does not hold JSON objects, one to a line. {way_out}.")


def _lines(source: Source, text: TextIO, number: int, line: str) -> Iterator[_Line]:
    while line:
        if len(line) > MAX_ROW_SIZE:  # there may be no end to it, so it cannot be skipped
            raise UsageError(f"{source.at(number)}: {TOO_LONG}")
        if (line := line.strip(_BLANK)) and not line.startswith(FENCE):
            yield number, line
        number, line = number + 1, text.readline(MAX_ROW_SIZE + 1)


class _Feed:
    """Text as the bytes that ijson reads, counted since the last whole row."""

    def __init__(self, opening: str, text: TextIO) -> None:
        self.pending = 0
        self._held = opening
        self._text = text
        self._quote = ""  # that of a string which the last block left open

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        if self.pending > MAX_ROW_SIZE + _BLOCK:
            raise UsageError(TOO_LONG)
        # ijson scans an unfinished string afresh with each block, so the blocks must grow.
        more = self._text.read(max(size, self.pending // 4))
        for _ in "-Infinity":  # which must not be parted
            more += self._text.read(1) if more[-1:] in "-InfinityNa" else ""
        block = self._held + more
        # An escape that the block's end may have parted waits for the rest of itself.
        end = _before_open_escape(block) if more else len(block)
        self._held = block[end:]
        self.pending += len(more)
        opened, block = len(self._quote), self._quote + block[:end]
        self._quote = '"' * (block.replace("\\\\", "").replace('\\"', "").count('"') % 2)
        return with_whole_pairs(with_nulls(block)[opened:]).encode()


def _before_open_escape(block: str) -> int:
    last = max(1, len(block) - len(r"\ud83d\ude00"))
    if "\\" not in block[last:]:
        return len(block)
    return next((found.start() for found in _ESCAPE.finditer(block) if found.end() > last), last)


def _values(source: Source, feed: _Feed) -> Iterator[Row]:
    """The items of arrays, and objects that stand alone."""
    import ijson  # type: ignore[import-untyped]

    # Events, where `ijson.items` would do, let nesting be refused before it is built.
    number, depth, in_array, builder = 1, 0, False, ijson.ObjectBuilder()
    try:
        for event, value in ijson.basic_parse(feed, multiple_values=True):
            if depth == 0 and event == ("end_array" if in_array else "start_array"):
                in_array = not in_array
                continue
            depth += _STEPS.get(event, 0)
            if depth > MAX_NESTING:
                raise UsageError(TOO_DEEP)
            builder.event(event, float(value) if type(value) is Decimal else value)
            if depth == 0:
                yield number, row_from_object(builder.value)
                number, feed.pending, builder = number + 1, 0, ijson.ObjectBuilder()
    except UsageError as error:
        raise UsageError(f"{source.at(number)}: {error}") from None
    except (ijson.JSONError, ArithmeticError) as error:
        cause = one_line(str(error), 160)
        raise UsageError(f"{source.at(number)}: mend the JSON here: {cause}") from None
