"""The formats that are lines of text: JSONL, conversations for fine-tuning, and CSV."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

import msgspec

from batchrunner.core.conversation import conversation
from batchrunner.core.text import guarded
from batchrunner.exports.columns import EXCEL_CELL, Expander, Row, as_text, free_names
from batchrunner.exports.openai import assistant_message
from batchrunner.exports.table import Cell, Column

_ROLES = {"model": "assistant"}  # Gemini's word
_BESIDE_MESSAGES = ("tools", "parallel_tool_calls")
# JSON allows U+0085, U+2028 and U+2029 in a string, but many readers end a line at them.
_LINE_ENDS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")
_encode_into = msgspec.json.Encoder().encode_into


def write_jsonl(stream: BinaryIO, rows: Iterable[Row]) -> None:
    line = bytearray()  # used again, so that a huge row is not in memory twice
    for row in rows:
        _encode_into(row, line)
        line += b"\n"
        stream.write(line if line.isascii() else _LINE_ENDS.sub(_escaped, line))


def expanded(results: Iterable[Row], expander: Expander) -> Iterator[Row]:
    for result in results:
        fields = expander.fields(result) or expander.doubted_fields(result)
        names = free_names(fields, result, "output_")
        yield {**result, **dict(zip(names, fields.values(), strict=True))}


def chat_line(result: Row) -> dict[str, Any]:
    """For fine-tuning: the conversation, ending in its answer."""
    request = result["request"]
    if "native" in request:
        said = conversation(request)
        asked = [{"role": _ROLES.get(role, role), "content": text} for role, text in said]
    else:
        asked = list(request["messages"])
    for answer, turn in zip(result.get("answers", [])[:-1], request.get("turns", []), strict=False):
        asked += [{"role": "assistant", "content": answer}, {"role": "user", "content": turn}]
    line = {"messages": [*asked, assistant_message(result)]}
    return line | {key: request[key] for key in _BESIDE_MESSAGES if key in request}


def write_csv(stream: BinaryIO, columns: Sequence[Column], rows: Iterable[list[Cell]]) -> list[str]:
    """For a spreadsheet to open without running any of it. Return the warnings."""
    changed = 0

    def text_of(cell: Cell) -> str | None:
        nonlocal changed
        if not isinstance(cell, str):
            return None if cell is None else as_text(cell)
        text = guarded(cell)
        changed += text != cell
        return text

    header: list[Cell] = [column.name for column in columns]
    writer = csv.writer(codecs.getwriter("utf-8")(stream))
    writer.writerows(map(text_of, row) for row in chain([header], rows))

    warnings = []
    if changed:
        warnings.append(
            f"Cells that a spreadsheet would take for formulas now start with ': {changed:,}. "
            "`submit` takes that off again, and the other formats leave text as it is."
        )
    if long := [column.name for column in columns if column.longest > EXCEL_CELL]:
        warnings.append(
            f"The file is whole, but Excel would cut the longest text in {', '.join(long)} at "
            f"{EXCEL_CELL:,} characters; for Excel, export to .xlsx."
        )
    return warnings


def _escaped(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(match[0].decode())
