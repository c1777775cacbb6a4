"""A JSON schema, as far as a provider takes it. The answer is always checked against the whole."""

import json
from typing import Any

from batchrunner.core.endpoint import Endpoint, Listing, traits_of
from batchrunner.core.job import Request
from batchrunner.core.parameters import Object

_FORMATS = "date-time time date duration email hostname uri ipv4 ipv6 uuid".split()
_MAPS = ("properties", "$defs", "definitions")
_CHOICES = ("anyOf", "oneOf", "allOf")
_SHAPES = ("type", "$ref", "enum", "const", *_CHOICES)
_KEPT = ("type", "$ref", "required", "title", "description")
_UNSAID = ("$schema", "$id", "$comment", "additionalProperties")


class _InexpressibleError(Exception):
    """Any schema that Anthropic takes would rule out answers that this one asks for."""


def schema_of(request: Request) -> Object | None:
    match request.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    return None


def in_words(schema: Object) -> str:
    """The instruction for a model whose server cannot hold it to the schema."""
    text = json.dumps(schema, ensure_ascii=False)
    return f"Reply with JSON alone, with no code fence, that fits this JSON Schema:\n{text}"


def for_anthropic(schema: Object) -> Object | None:
    """With objects closed, and the keywords that it rejects moved into descriptions."""
    try:
        return _narrowed(schema)
    except _InexpressibleError:
        return None


def unenforced(request: Request, endpoint: Endpoint) -> str | None:
    """A note for `submit`, if the server will not hold the model to the request's schema."""
    if "native" in request or (schema := schema_of(request)) is None:
        return None
    takes = traits_of(endpoint, Listing(), None).habits.schemas
    if endpoint.protocol == "anthropic":
        why = None if for_anthropic(schema) else "it has a part whose shape is left open"
    elif endpoint.protocol == "gemini":
        why = None
    elif takes == "rejected":
        why = "it takes none"
    elif takes == "if_strict" or endpoint.base_url_env == "OPENAI_BASE_URL":
        strict = request["response_format"]["json_schema"].get("strict")
        fix = 'every object lists all its fields as required, with "additionalProperties": false'
        why = None if strict else f"it does so only in strict mode, where {fix}"
    else:
        why = None
    return why and (
        f"The provider will not enforce this schema: {why}. The model is shown the schema, and an "
        "answer that misses it is paid for and fails its check."
    )


def _narrowed(schema: Any) -> Object:
    if not isinstance(schema, dict) or _left_open(schema):
        raise _InexpressibleError
    narrow: Object = {}
    moved = []
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            narrow[key] = {name: _narrowed(part) for name, part in value.items()}
        elif key in _CHOICES and isinstance(value, list):
            narrow["anyOf" if key == "oneOf" else key] = [_narrowed(part) for part in value]
        elif key == "items":
            narrow[key] = _narrowed(value)
        elif _is_taken(key, value):
            narrow[key] = value
        elif key not in _UNSAID:
            moved.append(f"{key}: {value}")
    if "properties" in narrow:
        narrow |= {"type": schema.get("type", "object"), "additionalProperties": False}
    if moved:
        hint = f"{{{', '.join(moved)}}}"
        narrow["description"] = "\n\n".join(filter(None, [schema.get("description"), hint]))
    return narrow


def _is_taken(key: str, value: Any) -> bool:
    if key in ("enum", "const"):
        values = value if key == "enum" and isinstance(value, list) else [value]
        return not any(isinstance(one, dict | list) for one in values)
    if key == "format":
        return value in _FORMATS
    return value in (0, 1) if key == "minItems" else key in _KEPT


def _left_open(schema: Object) -> bool:
    """Whether it is of no type, or an object with fields that it does not name in one place."""
    if "properties" not in schema:
        return "object" in str(schema.get("type")) or (
            schema.keys().isdisjoint(_SHAPES) or len(schema.get("allOf", ())) > 1
        )
    return (
        isinstance(schema.get("additionalProperties"), dict)
        or not schema.keys().isdisjoint(("patternProperties", "$ref", *_CHOICES))
        or any(name not in schema["properties"] for name in schema.get("required", ()))
    )
