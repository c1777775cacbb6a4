"""What every input format yields, and the limits that all rows share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from batchrunner.core.errors import UsageError

MAX_ROW_BYTES = 64 * 2**20
MAX_NESTING = 100

# A row's line number, with its fields or what is wrong with it.
Row = tuple[int, dict[str, Any] | UsageError]

_TOO_DEEP = f"the row is nested more than {MAX_NESTING} deep: flatten it"


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    batch: str  # when none is named
    rows: Iterator[Row]


def row_from_json(data: bytes) -> dict[str, Any] | UsageError:
    if len(data) > MAX_ROW_BYTES:
        return UsageError(f"the row is over the limit of {MAX_ROW_BYTES >> 20} MiB: shorten it")
    try:
        row = msgspec.json.decode(data)
    except RecursionError:
        return UsageError(_TOO_DEEP)
    except UnicodeDecodeError:
        return UsageError("the text is not UTF-8: save it as UTF-8, or name its --encoding")
    except ValueError as error:
        return UsageError(f"{error}: write one whole JSON object on each line")
    if not isinstance(row, dict):
        return UsageError('not a JSON object: write each job as {"prompt": "..."}')
    if data.count(b"{") + data.count(b"[") > MAX_NESTING and _deeper(row, MAX_NESTING):
        return UsageError(_TOO_DEEP)
    return row


def rows_from_objects(objects: Iterable[Any]) -> Iterator[Row]:
    for number, value in enumerate(objects, 1):
        try:
            yield number, row_from_json(msgspec.json.encode(value))
        except (TypeError, ValueError, RecursionError) as error:
            yield number, UsageError(f"the row cannot be written as JSON: {error}")


def _deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(item, depth - 1) for item in items)
