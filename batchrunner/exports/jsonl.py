"""One JSON object a line."""

import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec

from batchrunner.exports.columns import Expander, Row, free_names

# JSON allows U+0085, U+2028 and U+2029 in a string, but many readers end a line at them.
_LINE_ENDS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")
_encode_into = msgspec.json.Encoder().encode_into


def write(stream: BinaryIO, rows: Iterable[Row]) -> None:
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


def _escaped(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(match[0].decode())
