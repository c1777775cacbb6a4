"""Answers as instances of the Pydantic models that asked for them. Pydantic is never imported."""

from typing import Any, cast

import msgspec

from batchrunner.answer import checks
from batchrunner.api.reports import Result
from batchrunner.core.errors import UsageError


class Models:
    """The database holds a model's JSON Schema and not its class, so a `Queue` remembers these."""

    def __init__(self) -> None:
        self._formats: dict[Any, dict[str, Any]] = {}

    def remember(self, schema: Any) -> None:
        if _is_model(schema):
            # The newest first, as a notebook defines a class again. A run may be reading the old.
            format = checks.response_format(schema.model_json_schema())
            self._formats = {schema: format} | self._formats

    def result(self, row: dict[str, Any], model: Any = None) -> Result:
        """With `parsed`, if `model` is given or the job was submitted with one."""
        asked = row["request"].get("response_format")
        model = model or next((m for m, format in self._formats.items() if format == asked), None)
        return cast(Result, row | _parsed(row["output"], model) if model else row)


def check_model(schema: Any) -> None:
    if schema is not None and not _is_model(schema):
        raise UsageError("To parse answers, the schema must be a Pydantic model's class.")


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and hasattr(schema, "model_validate_json")


def _parsed(output: str | None, model: Any) -> dict[str, Any]:
    parsed = error = None
    if output is not None:
        try:
            # As JSON, where even a strict model takes a string for a date.
            parsed = model.model_validate_json(msgspec.json.encode(checks.json_in(output)))
        except ValueError as miss:  # a validator asks for more than the schema could
            error = str(miss)
    return {"parsed": parsed, "parse_error": error}
