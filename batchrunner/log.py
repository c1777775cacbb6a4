"""Events go through the standard `batchrunner` logger, so a program decides where they land.

An event is a constant name with fields. A record's `event` attribute holds them as a dict, and its
message is made from them: from `cause` and `advice` where a person has something to read.
"""

import logging
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from batchrunner.core.hold import Hold, in_prose
from batchrunner.core.text import printable

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger

LOGGER = logging.getLogger("batchrunner")


def event(level: int, name: str, **fields: Any) -> None:
    if LOGGER.isEnabledFor(level):
        _structured().log(level, name, **fields)


def hold(held: Hold) -> None:
    scope = held.scope
    where = scope.lane or scope
    named = {"batch": scope.batch, "endpoint": where.endpoint, "model": where.model}
    bound = {key: value for key, value in (named | {"server": scope.server}).items() if value}
    event(logging.WARNING, "held", **bound, kind=held.kind, cause=held.cause, advice=held.advice)


@cache
def _structured() -> "BoundLogger":
    import structlog  # slow to import, and most runs have nothing to say

    return structlog.stdlib.BoundLogger(LOGGER, [_as_record], {})


def _as_record(_logger: object, _level: str, fields: Mapping[str, Any]) -> Mapping[str, Any]:
    if "cause" in fields:
        advice = in_prose(fields.get("advice", ()), fields.get("batch", ""))
        message = f"{fields['cause']} {advice}".strip()
    else:
        pairs = [f"{key}={value}" for key, value in fields.items() if key != "event"]
        message = f"{fields['event']} ({', '.join(pairs)})" if pairs else fields["event"]
    return {"msg": printable(message), "extra": {"event": dict(fields)}}
