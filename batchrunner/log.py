"""Events go through the standard `batchrunner` logger, so a program decides where they land."""

import logging
from typing import Any


def event(level: int, name: str, **fields: Any) -> None:
    logger = logging.getLogger("batchrunner")
    if logger.isEnabledFor(level):
        import structlog

        renderer = structlog.stdlib.ProcessorFormatter.wrap_for_formatter
        structlog.wrap_logger(logger, [renderer], structlog.stdlib.BoundLogger).log(
            level, name, **fields
        )
