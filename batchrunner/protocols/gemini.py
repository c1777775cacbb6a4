"""Gemini's generateContent: requests."""

import mimetypes
import re
from typing import Any
from urllib.parse import quote

from batchrunner.core.endpoint import Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request, stop_sequences
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send
from batchrunner.protocols import schemas, translation
from batchrunner.protocols.conversation import (
    Media,
    Message,
    Part,
    Text,
    alternating,
    arguments_of,
    later_messages,
    messages_in,
)
from batchrunner.protocols.gemini_reader import GeminiReader
from batchrunner.protocols.translation import Function, Uncarried, looked_up, present, section

DEFAULT_LIMIT: int | None = None

_NAMES = {
    "temperature": "temperature",
    "top_p": "topP",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "seed": "seed",
    "logprobs": "responseLogprobs",
    "top_logprobs": "logprobs",
}
_THINKING: dict[str, Object] = {"none": {"thinkingBudget": 0}} | {
    word: {"thinkingLevel": word.upper()} for word in ("minimal", "low", "medium", "high", "xhigh")
}
# Pro models cannot stop thinking.
_LEAST_THINKING = {
    r"gemini-2\.5-pro": {"thinkingBudget": 128},
    r"gemini-.*\bpro\b": _THINKING["low"],
    r"": _THINKING["none"],
}
_TIERS = {"auto": None, "default": "standard", "flex": "flex", "priority": "priority"}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# Google's stand-in for the signature of a tool call that no Gemini model wrote.
_UNSIGNED = "skip_thought_signature_validator"
_SECTIONS = ("generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig")

reader = GeminiReader


def adopt(body: Object) -> Request:
    config = section(_camel_case(body), "generationConfig")
    form = None
    if config.get("responseMimeType") == "application/json":
        # `responseSchema` is not JSON Schema, so an answer to it is only checked to be JSON.
        schema = config.get("responseJsonSchema")
        form = {"type": "json_schema" if schema else "json_object", "schema": schema}
    model = body.get("model")
    return translation.adopted(
        "gemini",
        body,
        model=model.removeprefix("models/") if isinstance(model, str) else model,
        max_tokens=config.get("maxOutputTokens"),
        stop=config.get("stopSequences"),
        response_format=translation.response_format(form),
    )


def check(request: Request) -> None:
    _, body = encode(request, Send(), Traits())
    if section(body, "generationConfig").get("candidateCount") not in (None, 1):
        raise UsageError("candidateCount must be 1: for several samples, use --repeat")


def headers(key: str | None, traits: Traits) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, Object]:
    given = {key: _camel_case(request[key]) for key in ("native", "body") if key in request}
    body = translation.own_body(request | given, "gemini", _translate, _tools)
    body.pop("model", None)
    if body.get("contents") and isinstance(body["contents"], dict):
        body["contents"] = [body["contents"]]
    body["contents"] = translation.listed(body, "contents") + _contents(
        later_messages(send, "gemini")
    )
    if send.max_tokens:
        limit = {"maxOutputTokens": send.max_tokens + send.written}  # over all of a token's calls
        body["generationConfig"] = section(body, "generationConfig") | limit
    if translation.has_used_tools(send):
        body |= _unforced(section(body, "toolConfig"))
    if send.token:
        body["continuationToken"] = send.token
    streamed = translation.streams(send, traits)
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    return f"/{_resource(request['model'])}:{method}", body


def for_batch(body: Object) -> Object:
    """The Batch API takes `responseJsonSchema` but garbles the answer. Its older form works."""
    config = dict(section(body, "generationConfig"))
    if not isinstance(schema := config.pop("responseJsonSchema", None), dict):
        return body
    if taken := schemas.taken_by("gemini-batch", schema):
        return body | {"generationConfig": config | {"responseSchema": _in_openapi_form(taken)}}
    system = section(body, "systemInstruction")
    parts = system.get("parts") or []
    parts = [*(parts if isinstance(parts, list) else [parts]), {"text": schemas.in_words(schema)}]
    return body | {"generationConfig": config, "systemInstruction": system | {"parts": parts}}


def _in_openapi_form(schema: Object) -> Object:
    form = {key: schema[key] for key in schema if key not in ("additionalProperties", "const")}
    if branches := form.pop("anyOf", None):
        others = [_in_openapi_form(one) for one in branches if one.get("type") != "null"]
        nullable = present(nullable=len(others) < len(branches) or None)
        one = others[0] if others else {"type": "NULL"}
        return ({"anyOf": others} if len(others) > 1 else one) | form | nullable
    fields = schema.get("properties", {})
    return form | present(
        type=schema["type"].upper(),
        enum=[schema["const"]] if "const" in schema else None,
        items=schema.get("items") and _in_openapi_form(schema["items"]),
        properties={name: _in_openapi_form(field) for name, field in fields.items()} or None,
        propertyOrdering=list(fields) if len(fields) > 1 else None,
    )


def _resource(model: str) -> str:
    """A job names the model, so it is quoted: it must not steer the key to another path."""
    kind = "tunedModels" if model.startswith("tunedModels/") else "models"
    return f"{kind}/{quote(model.removeprefix(f'{kind}/'), safe='')}"


def _camel_case(fields: Object) -> Object:
    """The API takes both spellings of a field, but not both at once."""
    result: Object = {}
    for key, value in fields.items():
        name = re.sub(r"_([a-z])", lambda match: match[1].upper(), key)
        result[name] = _camel_case(value) if name in _SECTIONS and type(value) is dict else value
    return result


def _translate(request: Request) -> Object:
    vendor = section(request.get("body", {}), "generationConfig")
    for theirs, ours in (("maxOutputTokens", "max_tokens"), ("stopSequences", "stop")):
        if theirs in vendor:
            raise Uncarried(f'{theirs} under "body"', f"set {ours}")
    form = translation.json_format(request)
    config = translation.renamed(request, _NAMES, "stop", "reasoning_effort", "service_tier")
    config |= present(
        stopSequences=stop_sequences(request) or None,
        responseMimeType=form and "application/json",
        responseJsonSchema=form and form.get("schema"),
        thinkingConfig=looked_up(request, "reasoning_effort", _THINKING),
    )
    if request.get("reasoning_effort") == "none":
        config["thinkingConfig"] = translation.for_model(request, _LEAST_THINKING)
    system: list[Object] = []
    turns = []
    for message in messages_in(request["messages"]):
        if message.role in ("system", "developer"):
            system += map(_part, message.parts)
        else:
            turns.append(message)
    return present(
        contents=_contents(turns),
        systemInstruction={"parts": system} if system else None,
        generationConfig=config or None,
        toolConfig=_tool_config(request),
        serviceTier=looked_up(request, "service_tier", _TIERS),
    )


def _tools(functions: list[Function]) -> list[Object]:
    declarations = [
        present(name=one.name, description=one.description, parametersJsonSchema=one.parameters)
        for one in functions
    ]
    return [{"functionDeclarations": declarations}]


def _tool_config(request: Request) -> Object | None:
    name = translation.forced_function(request)
    mode = "ANY" if name else looked_up(request, "tool_choice", _MODES)
    strict = any(section(tool, "function").get("strict") for tool in request.get("tools", ()))
    if strict and mode in (None, "AUTO"):
        mode = "VALIDATED"
    config = present(mode=mode, allowedFunctionNames=[name] if name else None)
    return {"functionCallingConfig": config} if config else None


def _unforced(config: Object) -> Object:
    if str(section(config, "functionCallingConfig").get("mode")).upper() != "ANY":
        return {}
    return {"toolConfig": config | {"functionCallingConfig": {"mode": "AUTO"}}}


def _contents(messages: list[Message]) -> list[Object]:
    contents = []
    own_ids: list[Any] = []  # a result quotes its call's id only if Gemini gave it one
    for message in messages:
        parts = [_part(part) for part in message.parts]
        if message.answers:
            parts = [_result(message, own_ids)]
        elif message.native:
            parts = message.replayed(parts, lambda part: "text" in part and not part.get("thought"))
            own_ids = [(part.get("functionCall") or {}).get("id") for part in parts]
        else:
            for at, call in enumerate(message.tool_calls):
                asked = {"name": call.name, "args": arguments_of(call)}
                parts.append(
                    present(functionCall=asked, thoughtSignature=None if at else _UNSIGNED)
                )
        role = "model" if message.role == "assistant" else "user"
        contents.append({"role": role, "parts": parts})
    return alternating(contents, "parts")


def _result(message: Message, own_ids: list[Any]) -> Object:
    assert message.answers
    if any(isinstance(part, Media) for part in message.parts):
        raise Uncarried("an image or file in a tool's message", "move it to the user's")
    result = present(
        id=message.answers.id if message.answers.id in own_ids else None,
        name=message.answers.name,
        response={"error" if message.is_error else "output": message.text},
    )
    return {"functionResponse": result}


def _part(part: Part) -> Object:
    if part.cache_control:
        raise Uncarried("cache_control")
    if isinstance(part, Text):
        return {"text": part.text}
    if part.detail:
        raise Uncarried("an image's detail", 'set mediaResolution under "body"')
    if part.data:
        return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
    uri = part.url or part.file_id or ""
    media_type, _ = mimetypes.guess_type(uri.rpartition("/")[2].partition("?")[0])
    return {"fileData": present(mimeType=media_type, fileUri=uri)}
