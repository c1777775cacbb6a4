"""What the protocols share in turning a request in the Chat form into their own."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec import Struct

from batchrunner.core.endpoint import ProtocolName, Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.parameters import Object, checked
from batchrunner.core.steps import Send

T = TypeVar("T")

# Values that ask for what a server does anyway, so leaving them out loses nothing.
_IDLE: Object = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "stop": [],
    "parallel_tool_calls": True,
    "store": False,
    "modalities": ["text"],
}
_EVERYWHERE = ("model", "messages", "max_tokens", "body", "tools", "tool_choice", "response_format")
_ADDITIVE = ("tools", "include")


class Uncarried(UsageError):
    def __init__(self, what: str, fix: str = "remove it, or use another endpoint") -> None:
        super().__init__(f"this endpoint's protocol cannot carry {what}: {fix}")


class Function(Struct):
    name: str
    description: str | None
    parameters: Object
    strict: bool


def own_body(
    request: Request,
    protocol: ProtocolName,
    translate: Callable[[Request], Object],
    tools: Callable[[list[Function]], list[Object]],
) -> Object:
    """The job's own part of a call's body, as a new dict. Raises UsageError."""
    check_protocol(request, protocol)
    body = request["native"] if "native" in request else translate(request)
    if offered := request.get("tools"):
        body = merged(body, {"tools": tools([_function(tool) for tool in offered])})
    body = merged(body, request.get("body", {}))
    body.pop("stream", None)  # the endpoint decides
    return body


def check_protocol(request: Request, protocol: ProtocolName) -> None:
    if request.get("protocol", protocol) != protocol:
        raise UsageError(
            f"this is a request in the {request['protocol']} protocol: "
            "send it to an endpoint of that protocol with --endpoint"
        )


def adopted(protocol: ProtocolName, body: Object, **in_chat_form: Any) -> Request:
    """A native line, beside the Chat keys that decisions read."""
    read = {key: checked(key, value) for key, value in present(**in_chat_form).items()}
    return {"protocol": protocol, "native": body, **read}


def streams(send: Send, traits: Traits) -> bool:
    avoids_echo = send.method == "prefill" and traits.habits.echoes_prefill == "unless_streamed"
    return traits.stream or avoids_echo


def has_used_tools(send: Send) -> bool:
    """From then on no tool is forced, or the model could never give its answer."""
    return any(turn.results for turn in send.turns)


def renamed(request: Request, names: Mapping[str, str], *handled: str) -> Object:
    """The parameters in `names`, under their new names. Any other must be among the `handled`."""
    for key, value in request.items():
        known = key in names or key in handled or key in _EVERYWHERE
        if not known and value != _IDLE.get(key):
            raise Uncarried(key)
    return {names[key]: value for key, value in request.items() if key in names}


def looked_up(request: Request, key: str, table: Mapping[str, T]) -> T | None:
    if key not in request:
        return None
    if not isinstance(request[key], str) or request[key] not in table:
        raise Uncarried(f"{key} {request[key]!r:.100}", f"use {', '.join(table)}")
    return table[request[key]]


def for_model(request: Request, table: Mapping[str, T]) -> T:
    """By the first pattern that the model's name holds."""
    return next(value for names, value in table.items() if re.search(names, request["model"]))


def only(given: Object, whose: str, *keys: str) -> None:
    for key, value in given.items():
        if value and key not in keys:
            raise Uncarried(f"{whose} {key!r:.60}")


def forced_function(request: Request) -> str | None:
    match request.get("tool_choice"):
        case {"type": "function", "function": {"name": str(name)}}:
            return name
    return None


def json_format(request: Request) -> Object | None:
    """What `response_format` asks for, flat: its `type`, and its `schema` and so on if any."""
    match request.get("response_format"):
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "json_object"}
        case {"type": "json_schema", "json_schema": {"schema": dict()} as wrapped}:
            return {"type": "json_schema", **wrapped}
    raise Uncarried("this response_format", "use text, json_object, or json_schema with a schema")


def response_format(flat: Any) -> Object | None:
    """The reverse of `json_format`."""
    match flat:
        case {"type": "json_schema", "schema": dict(schema)}:
            return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        case {"type": "json_object"}:
            return {"type": "json_object"}
    return None


def merged(ours: Object, theirs: Object) -> Object:
    """`theirs` wins, key by key at any depth. Lists of tools add up."""
    result = ours | theirs
    for key in ours.keys() & theirs.keys():
        under, over = ours[key], theirs[key]
        if isinstance(under, dict) and isinstance(over, dict):
            same_kind = over.get("type", under.get("type")) == under.get("type")
            result[key] = merged(under, over) if same_kind else over
        elif key in _ADDITIVE and isinstance(under, list) and isinstance(over, list):
            result[key] = under + [item for item in over if item not in under]
    return result


def present(**fields: Any) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def section(body: Object, key: str) -> Object:
    value = body.get(key) or {}
    if not isinstance(value, dict):
        raise UsageError(f"bad {key}: write it as a JSON object")
    return value


def listed(body: Object, key: str) -> list[Object]:
    value = body.get(key)
    if not value or not isinstance(value, list) or not all(isinstance(v, dict) for v in value):
        raise UsageError(f"bad {key}: write a list of one or more JSON objects, with the prompt")
    return value


def _function(tool: Object) -> Function:
    match tool:
        case {"type": "function", "function": {"name": str(name)} as function}:
            parameters = function.get("parameters") or {"type": "object", "properties": {}}
            strict = bool(function.get("strict"))
            return Function(name, function.get("description"), parameters, strict)
        case {"type": "function"}:
            raise UsageError('bad tools: write each as {"type": "function", "function": {"name"...')
    raise Uncarried(
        f"tools of type {tool['type']!r:.60}", 'put the provider\'s own tools under "body"'
    )
