"""A tool's signature: a JSON Schema for the model, and a reader of the arguments that it sends."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, cast, get_args

import msgspec


class Signature(NamedTuple):
    schema: dict[str, Any]
    read: Callable[[str], dict[str, Any]]  # JSON to keyword arguments; raises if they do not fit


def signature_of(function: Callable[..., Any]) -> Signature:
    """Annotations are the user's code, so this may raise anything."""
    parameters = []
    for one in inspect.signature(function, eval_str=True).parameters.values():
        if one.kind is one.POSITIONAL_ONLY:
            raise TypeError(f"{one.name} must be a parameter that can be named")
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            annotation = Any if one.annotation is one.empty else one.annotation
            parameters.append(one.replace(kind=one.KEYWORD_ONLY, annotation=annotation))
    if any(_is_pydantic(one.annotation) or _is_pydantic(one.default) for one in parameters):
        return _by_pydantic(parameters)
    return _by_msgspec(parameters)


def _is_pydantic(thing: Any) -> bool:
    """A model or a `Field`, anywhere inside an annotation. Told without importing Pydantic."""
    bases = (thing if isinstance(thing, type) else type(thing)).__mro__
    return any(base.__module__.partition(".")[0] == "pydantic" for base in bases) or any(
        map(_is_pydantic, get_args(thing))
    )


def _by_pydantic(parameters: Sequence[Parameter]) -> Signature:
    from pydantic import TypeAdapter

    def arguments(**given: Any) -> dict[str, Any]:
        return given

    # Pydantic validates a function's arguments by calling it, so it gets one that returns them.
    vars(arguments)["__signature__"] = inspect.Signature(parameters)
    arguments.__annotations__ = {one.name: one.annotation for one in parameters}
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(cast(Any, arguments))
    return Signature(adapter.json_schema(), adapter.validate_json)


def _by_msgspec(parameters: Sequence[Parameter]) -> Signature:
    fields: list[Any] = [
        (one.name, one.annotation, *([] if one.default is one.empty else [_default(one.default)]))
        for one in parameters
    ]
    struct = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    _, types = msgspec.json.schema_components([struct], ref_template="#/$defs/{name}")
    schema = types.pop(struct.__name__)
    del schema["title"]
    return Signature(
        schema | ({"$defs": types} if types else {}),
        lambda text: msgspec.structs.asdict(msgspec.json.decode(text, type=struct)),
    )


def _default(value: Any) -> Any:
    """Only a plain value is shown to the model; any other may be mutable, or not JSON at all."""
    plain = isinstance(value, str | int | float | None)
    return value if plain else msgspec.field(default_factory=lambda: value)
