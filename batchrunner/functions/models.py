"""Pydantic classes as checks: they ask for more than their JSON Schema says.

The database holds only a class's schema and name, so this process remembers those that it is
given. Pydantic is never imported.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from batchrunner.core.text import one_line

_schemas: dict[Any, dict[str, Any]] = {}  # by class, the newest first


def is_model(thing: Any) -> bool:
    return isinstance(thing, type) and hasattr(thing, "model_validate_json")


def remember(model: Any) -> dict[str, Any]:
    """Return its schema. A notebook defines a class again while a run may be reading the old."""
    global _schemas
    schema: dict[str, Any] = model.model_json_schema()
    _schemas = {model: schema} | _schemas
    return schema


@cache
def validator_of(model: Any) -> str | None:
    """The name under which a worker must have the class, if it runs code of the user's."""
    homes = map(_home, _functions(model.__pydantic_core_schema__))
    is_the_users = any(not home.startswith("pydantic") for home in homes)
    return _name(model) if is_the_users else None


def named(name: str, schema: dict[str, Any] | None = None) -> Any:
    """The class of that name, if this process has one; of several, that with the `schema`."""
    known = [model for model in _schemas if _name(model) == name]
    module, _, attribute = name.partition(":")
    # Nothing is imported on a database's word.
    if is_model(defined := getattr(sys.modules.get(module), attribute, None)):
        known.append(defined)
    return max(known, key=lambda model: _schemas.get(model) == schema, default=None)


def described_by(schema: dict[str, Any] | None, *, plain: bool = False) -> Any:
    """The newest class with that schema. A `plain` one runs no code of the user's."""
    fitting = (model for model, its in _schemas.items() if its == schema)
    return next((model for model in fitting if not (plain and validator_of(model))), None)


def objection(model: Any, text: str) -> str | None:
    """What the class has against a JSON answer, in words from which a model could mend it."""
    try:
        model.model_validate_json(text)
    except ValueError as error:
        if not (errors := getattr(error, "errors", None)):
            raise
        return "; ".join(
            f"{one_line(one['msg'])} at {''.join(f'/{at}' for at in one['loc']) or 'the top level'}"
            for one in errors()[:10]
        )
    return None


def _name(model: Any) -> str:
    return re.sub(r"[^\w.:]+", "_", f"{model.__module__}:{model.__name__}")  # Page[A, B]


def _functions(part: Any) -> Iterator[Any]:
    """Those that validation calls, anywhere in a core schema."""
    if isinstance(part, list | tuple):
        for item in part:
            yield from _functions(item)
    elif isinstance(part, dict):
        if callable(function := part.get("function")):
            yield function
        if isinstance(model := part.get("cls"), type):
            hook = "__post_init__" if part["type"] == "dataclass" else "model_post_init"
            yield from [getattr(model, hook)] if part.get("post_init") else []
            yield from [vars(model).get("__init__", model)] if part.get("custom_init") else []
        is_schema = isinstance(part.get("type"), str)  # or else its keys are a model's fields
        unused = ("serialization", "metadata", "default") if is_schema else ()
        yield from _functions([value for key, value in part.items() if key not in unused])


def _home(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__module__", None) or ""
