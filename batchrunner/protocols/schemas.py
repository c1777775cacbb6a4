"""What each provider is sent of a JSON schema: the most that it takes, and nothing that rules out
an answer which the schema asks for. The answer is always checked against the whole.
"""

import json
from functools import lru_cache
from typing import Any

import msgspec

from batchrunner.core.endpoint import Endpoint, Listing, Traits, traits_of
from batchrunner.core.job import Request
from batchrunner.core.parameters import Object
from batchrunner.protocols.narrowing import Rules, Unfit, narrowed

_FORMATS = tuple("date-time time date duration email hostname ipv4 ipv6 uuid".split())
_RANGES = dict.fromkeys("pattern minLength maxLength minimum maximum minItems maxItems".split())
_STRICT_MODE = Rules(
    bounds=_RANGES
    | dict.fromkeys(["exclusiveMinimum", "exclusiveMaximum", "multipleOf"])
    | {"format": _FORMATS},
    most={
        "fields": 5000,
        "levels of nesting": 10,
        "enum values": 1000,
        "characters in names and values": 120_000,
        "characters in one long enum": 15_000,
    },
    recursion=True,
    optional_fields=False,
    any_root=False,
)
TAKEN = {
    "openai": _STRICT_MODE,
    "fine-tuned": msgspec.structs.replace(_STRICT_MODE, bounds={}),
    "anthropic": Rules(
        # It takes some patterns too, but which ones is not stated, and its SDK sends none.
        bounds={"format": (*_FORMATS, "uri"), "minItems": (0, 1)},
        most={"optional fields": 24, "fields with a choice of types": 16},
        described_references=True,
        typed_literals=False,
    ),
    "gemini-batch": Rules(
        bounds=_RANGES | {"format": ("date-time",)},
        references=False,
        type_lists=False,
        literals=(str,),
    ),
}
_NAME = "answer"
_NOT_STRICT = frozenset({"oneOf", "allOf", "not", "if", "patternProperties"})


def response_format(schema: Object) -> Object:
    """How `--schema` stands in a stored request. Fingerprints are taken of it, so it is fixed."""
    strict = schema.get("type") == "object" and _closed(schema)
    wrapped = {"name": _NAME, "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": wrapped}


def schema_of(request: Request) -> Object | None:
    match request.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    return None


def in_words(schema: Object) -> str:
    """The instruction for a model whose server cannot hold it to the schema."""
    text = json.dumps(schema, ensure_ascii=False)
    return f"Reply with JSON alone, with no code fence, that fits this JSON Schema:\n{text}"


def taken_by(provider: str, schema: Object) -> Object | None:
    """None if no form of it can be enforced. Callers share the result, so none may change it."""
    taken = _fitted(provider, msgspec.json.encode(schema))
    return None if isinstance(taken, str) else taken


def for_strict_mode(request: Request, traits: Traits) -> Request:
    """Strict wherever it can be. Outside that mode any schema is taken, and none enforced."""
    if traits.schemas != "if_strict" or not (schema := schema_of(request)):
        return request
    form = request["response_format"]
    if not _wants_strict(form["json_schema"]):
        return request
    taken = taken_by(_strict_rules(request), schema)
    sent = {"schema": taken or schema, "strict": bool(taken)}
    return request | {"response_format": form | {"json_schema": form["json_schema"] | sent}}


def goes_in_words(request: Request, traits: Traits) -> bool:
    return traits.schemas == "rejected" or (traits.habits.schema_alone and "tools" in request)


def unenforced(request: Request, endpoint: Endpoint, via: str = "live") -> str | None:
    """A note for `submit`, if the server will not hold the model to the request's schema."""
    if "native" in request or (schema := schema_of(request)) is None:
        return None
    traits, text = (
        traits_of(endpoint, Listing(), None, request["model"]),
        msgspec.json.encode(schema),
    )
    why: object = None
    if endpoint.protocol == "anthropic":
        why = _fitted("anthropic", text)
    elif endpoint.protocol == "gemini":
        why = via == "batch" and _fitted("gemini-batch", text)
    elif goes_in_words(request, traits):
        why = "it takes none" + " beside tools" * traits.habits.schema_alone
    elif traits.schemas == "if_strict":
        wanted = _wants_strict(request["response_format"]["json_schema"])
        why = _fitted(_strict_rules(request), text) if wanted else '"strict" is not set'
        why = isinstance(why, str) and f"it does so only in strict mode, and {why}"
    if not isinstance(why, str):
        return None
    return (
        f"The provider will not enforce this schema: {why}. The model is shown the schema, and an "
        "answer that misses it is paid for and fails its check."
    )


@lru_cache(maxsize=256)
def _fitted(provider: str, schema: bytes) -> Object | str:
    """The schema to send, or why there is none."""
    try:
        return narrowed(msgspec.json.decode(schema), TAKEN[provider])
    except Unfit as why:
        return str(why)


def _wants_strict(wrapped: Object) -> bool:
    """A `response_format` of the user's own is strict only if it says so."""
    return bool(wrapped.get("strict") or (wrapped.get("name") == _NAME and "strict" in wrapped))


def _strict_rules(request: Request) -> str:
    return "fine-tuned" if request["model"].startswith("ft:") else "openai"


def _closed(schema: Any) -> bool:
    if isinstance(schema, list):
        return all(map(_closed, schema))
    if not isinstance(schema, dict):
        return True
    if not _NOT_STRICT.isdisjoint(schema):
        return False
    kind = schema.get("type")
    if "properties" in schema or "object" in (kind if isinstance(kind, list) else [kind]):
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not isinstance(properties, dict) or not isinstance(required, list):
            return False
        if schema.get("additionalProperties") is not False or any(
            name not in required for name in properties
        ):
            return False
    return all(map(_closed, schema.values()))
