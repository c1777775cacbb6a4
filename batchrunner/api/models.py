"""Answers as instances of the Pydantic models that asked for them. Pydantic is never imported."""

from typing import Any, cast

from batchrunner.answer import checks
from batchrunner.api.reports import Result
from batchrunner.core.errors import UsageError
from batchrunner.functions.models import is_model


class Models:
    """The database holds a model's JSON Schema and not its class, so a `Queue` remembers these."""

    def __init__(self) -> None:
        self._schemas: dict[Any, dict[str, Any]] = {}

    def remember(self, schema: Any) -> None:
        if is_model(schema):
            # The newest first, as a notebook defines a class again. A run may be reading the old.
            self._schemas = {schema: schema.model_json_schema()} | self._schemas

    def result(self, row: dict[str, Any], model: Any = None) -> Result:
        """With `parsed`, if `model` is given or the job was submitted with one."""
        asked = checks.schema_in(row["request"])
        model = model or next((m for m, schema in self._schemas.items() if schema == asked), None)
        return cast(Result, row | _parsed(row["output"], model) if model else row)


def check_model(schema: Any) -> None:
    if schema is not None and not is_model(schema):
        raise UsageError("To parse answers, the schema must be a Pydantic model's class.")


def _parsed(output: str | None, model: Any) -> dict[str, Any]:
    parsed = error = None
    if output is not None:
        try:
            # As JSON, where even a strict model takes a string for a date.
            parsed = model.model_validate_json(checks.bare(output))
        except ValueError as miss:  # another class checked it, or a person overruled this one
            error = str(miss)
    return {"parsed": parsed, "parse_error": error}
