"""The arguments that several of `Queue`'s methods take, and results as a `schema` makes them."""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, cast

from batchrunner.answer import checks
from batchrunner.api.reports import Result
from batchrunner.core.errors import UsageError
from batchrunner.core.settings import Settings, settings_from
from batchrunner.functions import models
from batchrunner.intake.rows import row_from_object
from batchrunner.protocols.schemas import response_format

MAX_BATCH_NAME = 200

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None


def settings_in(settings: dict[str, Any]) -> Settings:
    validator = None
    if models.is_model(model := settings.get("schema")):
        settings = settings | {"schema": models.remember(model)}
        validator = models.validator_of(model)
    given = row_from_object(settings)
    if isinstance(given, UsageError):
        raise UsageError(f"Bad settings: {given}")
    if (schema := given.pop("schema", None)) is not None:
        if not isinstance(schema, dict):
            raise UsageError(
                "The schema must be a JSON object; in Python, a dict or a Pydantic model."
            )
        given["response_format"] = response_format(schema)
    # A new format takes away the class that came with the old one.
    return settings_from(given) | ({"validator": validator} if "response_format" in given else {})


def check_model(schema: Any) -> None:
    if schema is not None and not models.is_model(schema):
        raise UsageError("To parse answers, the schema must be a Pydantic model's class.")


def as_result(row: dict[str, Any], model: Any = None) -> Result:
    """With `parsed`, if a Pydantic `model` is given or this process submitted the job with one."""
    if model := model or models.described_by(checks.schema_in(row["request"])):
        row = row | {"parsed": None, "parse_error": None}
        try:
            if row["output"] is not None:
                # As JSON, where even a strict model takes a string for a date.
                row["parsed"] = model.model_validate_json(checks.bare(row["output"]))
        except ValueError as miss:  # another class checked it, or a person overruled this one
            row["parse_error"] = str(miss)
    return cast(Result, row)


def listed(names: Names) -> list[str]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [str(names)]


def dated(pattern: str) -> str:
    now = datetime.now()
    return pattern.replace("{date}", f"{now:%Y-%m-%d}").replace("{time}", f"{now:%H%M%S}")


def refuse_unfilled(name: str) -> None:
    """A word in braces was surely meant to be filled in."""
    if unfilled := re.search(r"\{\s*[A-Za-z_%][\w%:-]*\s*\}", name):
        raise UsageError(
            f"{name}: only {{date}} and {{time}} are filled in, not {unfilled[0]}. "
            "The shell can write others, such as $(date +%Y-%m)."
        )


def batch_name(pattern: str) -> str:
    name = dated(pattern)
    if not name.strip() or len(name) > MAX_BATCH_NAME or not name.isprintable():
        raise UsageError(f"Name the batch with 1 to {MAX_BATCH_NAME} printable characters.")
    return name


def batch_names(names: Names) -> tuple[str, ...]:
    if names is not None and not listed(names):  # a filter that found none must not mean all
        raise UsageError("The list of batches is empty: name one, or pass None for all.")
    return tuple(batch_name(name) for name in listed(names))


def one_of(what: str, values: Iterable[str], allowed: Sequence[str]) -> None:
    for value in values:
        if value not in allowed:
            raise UsageError(f"There is no {what} {value!r}: use one of {', '.join(allowed)}.")
