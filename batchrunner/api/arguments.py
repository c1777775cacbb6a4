"""The arguments that several of `Queue`'s methods take."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from batchrunner.answer import checks
from batchrunner.core.errors import UsageError
from batchrunner.core.settings import Settings, settings_from
from batchrunner.intake.rows import row_from_object
from batchrunner.intake.submission import batch_name

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None


def settings_in(settings: dict[str, Any]) -> Settings:
    given = row_from_object(settings)
    if isinstance(given, UsageError):
        raise UsageError(f"Bad settings: {given}")
    if (schema := given.pop("schema", None)) is not None:
        if not isinstance(schema, dict):
            raise UsageError("The schema must be a JSON object; in Python, a dict.")
        given["response_format"] = checks.response_format(schema)
    return settings_from(given)


def listed(names: Names) -> list[str]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [str(names)]


def batch_names(names: Names) -> tuple[str, ...]:
    if names is not None and not listed(names):  # a filter that found none must not mean all
        raise UsageError("The list of batches is empty: name one, or pass None for all.")
    return tuple(batch_name(name) for name in listed(names))


def one_of(what: str, values: Iterable[str], allowed: Sequence[str]) -> None:
    for value in values:
        if value not in allowed:
            raise UsageError(f"There is no {what} {value!r}: use one of {', '.join(allowed)}.")
