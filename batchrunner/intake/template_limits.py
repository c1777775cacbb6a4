"""Bounds on what a template may do with one row, so that a slip in it cannot run without end."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from batchrunner.intake.rows import MAX_ROW_SIZE

MAX_SECONDS = 2  # of processor time

_ITEM = 64  # what a list's item weighs, in characters, beside its own text
_LARGEST_NUMBER = 100_000  # bits
_PADDING = frozenset("center ljust rjust zfill expandtabs indent batch slice tojson".split())
_WIDTH = re.compile(r"(?:%[-+ #0]*|\{[^{}:]*:[^{}\d]*)\d*\.?\d{8}")


class Runaway(Exception):
    """A bound was passed. It is no fault of one row's, and the next would take as long."""


class Meter:
    """What has been used on the row in hand."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self._deadline: float | None = None  # the clock is read only if the template loops or calls
        self._written = 0

    def tick(self) -> None:
        now = time.thread_time()
        if self._deadline is None:
            self._deadline = now + MAX_SECONDS
        elif now > self._deadline:
            raise Runaway(f"works for over {MAX_SECONDS} seconds")

    def each(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.tick()
            yield item

    def write(self, value: Any) -> None:
        self._written += size_of(value)
        _allow(self._written)


def size_of(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        value = tuple(value.values())
    if not isinstance(value, list | tuple):
        return 0
    size = _ITEM * len(value)
    for item in value:
        if (size := size + size_of(item)) > MAX_ROW_SIZE:
            break
    return size


def vet_value(value: Any) -> None:
    _allow(size_of(value))


def vet_operation(operator: str, left: Any, right: Any) -> None:
    """Refuse beforehand what would be too large to make."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        bits = (bits - 1) * right if operator == "**" else bits + right.bit_length()
        if bits > _LARGEST_NUMBER:
            raise Runaway("makes a number of over 30,000 digits")
    elif operator == "*" and isinstance(right, int):
        _allow(size_of(left) * right)
    elif operator == "*" and isinstance(left, int):
        _allow(size_of(right) * left)
    elif operator == "+":
        _allow(size_of(left) + size_of(right))
    elif operator == "%":
        vet_call("format", left, (), {})


def vet_call(name: str, subject: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
    """Likewise for the filters and methods that can make far more than they are given."""
    given = [*arguments, *named.values()]
    if name in _PADDING:
        width = max((n if isinstance(n, int) else size_of(n) for n in given), default=0)
        times = 1
        if name in ("indent", "expandtabs", "tojson"):
            times = sum(map(str(subject).count, "\n\t" if name != "tojson" else ",[{")) or 1
        _allow(width * (_ITEM if name in ("batch", "slice") else times))
    elif name == "replace" and len(given) == 2:
        _allow(str(subject).count(str(given[0])) * size_of(given[1]))
    elif name == "join" and given:
        _allow(len(subject) * len(given[0]) if _sized(subject) and _sized(given[0]) else 0)
    elif name == "format" and isinstance(subject, str) and _WIDTH.search(subject):
        _allow(MAX_ROW_SIZE + 1)
    elif name in ("lipsum", "generate_lorem_ipsum", "round"):
        _allow(max((n for n in given if isinstance(n, int)), default=0) * 10_000)


def _sized(value: Any) -> bool:
    return isinstance(value, str | list | tuple | dict | range)


def _allow(size: int) -> None:
    if size > MAX_ROW_SIZE:
        raise Runaway(f"makes over {MAX_ROW_SIZE >> 20} MiB of text")
