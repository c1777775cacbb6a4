"""What a result holds beyond its own columns, the names of those parts, and their text."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from batchrunner.answer.checks import json_in

Row = Mapping[str, Any]  # of `results`

DOUBTED = "partial_output."  # before the name of a field of that text
EXTRA_PREFIX = "our_"  # on a column that a feature adds, if the input has one of its name
WHERE_USED = ("reused_from", "confidence")  # of `results`, and left out of rows that have none
EXCEL_CELL = 32_767  # UTF-16 units


def free_names(wanted: Iterable[str], taken: Iterable[str], prefix: str) -> list[str]:
    """`wanted`, with `prefix` on those that clash. Case is ignored, as SQL engines ignore it."""
    wanted = list(wanted)
    own = {name.casefold() for name in wanted}
    used = {name.casefold() for name in taken}
    names = []
    for name in wanted:
        free = name
        while free.casefold() in used or (free != name and free.casefold() in own):
            free = prefix + free
        used.add(free.casefold())
        names.append(free)
    return names


def as_text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def excel_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def fields_of(answer: str | None) -> dict[str, Any] | None:
    """None unless the answer is a JSON object."""
    try:
        value = json_in(answer or "")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


class Expander:
    """Reads the fields of answers, and counts the whole answers that have none."""

    def __init__(self, *, doubted: bool) -> None:
        self._doubted = doubted
        self._others = 0

    def fields(self, result: Row) -> dict[str, Any]:
        if result["output"] is None:
            return {}
        fields = fields_of(result["output"])
        self._others += fields is None
        return fields or {}

    def doubted_fields(self, result: Row) -> dict[str, Any]:
        """Those of `partial_output`, under names that say so."""
        fields = fields_of(result["partial_output"]) if self._doubted else None
        return {DOUBTED + name: value for name, value in (fields or {}).items()}

    def warnings(self) -> list[str]:
        warning = f"Answers that are not JSON objects are only in `output`: {self._others:,}."
        return [warning] if self._others else []
