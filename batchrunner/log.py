"""Events go through the standard `batchrunner` logger, so a program decides where they land.

Each record's message reads well as it is, and its `event` attribute holds the same as a dict.
"""

import logging
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from batchrunner.core.text import printable

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger

_LOGGER = logging.getLogger("batchrunner")


def event(level: int, name: str, **fields: Any) -> None:
    if _LOGGER.isEnabledFor(level):
        _structured().log(level, name, **fields)


@cache
def _structured() -> "BoundLogger":
    import structlog  # slow to import, and most runs have nothing to say

    return structlog.stdlib.BoundLogger(_LOGGER, [_as_record], {})


def _as_record(_logger: object, _level: str, fields: Mapping[str, Any]) -> Mapping[str, Any]:
    pairs = [f"{key}={value}" for key, value in fields.items() if key != "event"]
    message = f"{fields['event']} ({', '.join(pairs)})" if pairs else fields["event"]
    return {"msg": printable(message), "extra": {"event": dict(fields)}}
