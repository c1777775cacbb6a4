"""When two answers, or an answer and the truth, say the same."""

from collections.abc import Hashable
from typing import Any

from batchrunner.answer.checks import json_in


def gist(text: str) -> Hashable:
    """What is left without case, spacing, a last full stop, and the ways of writing JSON.

    Text that spells JSON is taken as that, since a table's `4` and an answer's 4.0 are one value.
    """
    text = text.strip().casefold().removesuffix(".")
    try:
        return _of_json(json_in(text))
    except (ValueError, RecursionError):
        return _of_json(text)


def _of_json(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _of_json(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_of_json, value))
    if value is None or isinstance(value, bool):
        return repr(value), None  # or true would equal 1
    same: Hashable = " ".join(value.split()).removesuffix(".") if type(value) is str else value
    return same
