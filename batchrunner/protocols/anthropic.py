"""Anthropic's Messages: requests."""

from urllib.parse import quote

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Request, stop_sequences
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send
from batchrunner.protocols import schemas, translation
from batchrunner.protocols.anthropic_reader import AnthropicReader
from batchrunner.protocols.conversation import (
    Message,
    Part,
    Text,
    alternating,
    arguments_of,
    later_messages,
    messages_in,
)
from batchrunner.protocols.translation import Function, Uncarried, looked_up, present

DEFAULT_LIMIT: int | None = 8192
RESUMPTION_BETA = "resumption-2026-10-08"

_VERSION = "2023-06-01"  # under the newer one, any `temperature` is rejected
_VERTEX_VERSION = "vertex-2023-10-16"
_NAMES = {"temperature": "temperature", "top_p": "top_p"}
_HANDLED = "stop parallel_tool_calls reasoning_effort service_tier user safety_identifier".split()
_EFFORTS = {word: word for word in ("none", "low", "medium", "high", "xhigh", "max")}
# The least thinking that a model takes, and its effort, by the first pattern that its name holds.
_LEAST_THINKING = {
    r"sonnet-5[-.]5\b": ("between_tools", None),
    r"claude-[23]|-4\b|(opus|sonnet)-5(?![-.]\d\b)|haiku-5[-.]5\b": ("disabled", None),
    r"claude": ("adaptive", "low"),
    r"": ("disabled", None),
}
_TIERS = {"auto": "auto", "default": "standard_only"}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}

reader = AnthropicReader


def adopt(body: Object) -> Request:
    form = translation.section(body, "output_config").get("format") or body.get("output_format")
    return translation.adopted(
        "anthropic",
        body,
        model=body.get("model"),
        max_tokens=body.get("max_tokens"),
        stop=body.get("stop_sequences"),
        response_format=translation.response_format(form),
    )


def check(request: Request) -> None:
    encode(request, Send(), Traits())


def headers(key: str | None, traits: Traits) -> dict[str, str]:
    return {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, Object]:
    body = translation.own_body(request, "anthropic", _translate, _tools)
    messages = translation.listed(body, "messages")
    later = alternating(map(_message, later_messages(send, "anthropic")), "content")
    if send.partial and send.token:
        body["messages"] = _with_blocks(messages + later, send.partial.reply)
    elif later:
        body["messages"] = messages + (_without_open_calls(later) if send.partial else later)
    if translation.has_used_tools(send):
        body |= _unforced(translation.section(body, "tool_choice"))
    if send.resumable:
        body["resumption"] = present(type="enabled", token=send.token)
    body |= {"model": request["model"], "max_tokens": send.max_tokens or DEFAULT_LIMIT}
    if translation.streams(send, traits):
        body["stream"] = True
    if traits.habits.model_in_path:
        method = "streamRawPredict" if "stream" in body else "rawPredict"
        path = f"/models/{quote(body.pop('model'), safe='@')}:{method}"
        return path, {"anthropic_version": _VERTEX_VERSION} | body
    return "/messages", body


def _translate(request: Request) -> Object:
    if "stop_sequences" in request.get("body", ()):
        raise Uncarried('stop_sequences under "body"', "set stop, which continuations obey too")
    body = translation.renamed(request, _NAMES, *_HANDLED)
    system: list[Object] = []
    turns = []
    for message in messages_in(request["messages"]):
        if message.role in ("system", "developer"):
            system += map(_block, message.parts)
        else:
            turns.append(_message(message))
    schema = _schema(request)
    taken = schema and schemas.taken_by("anthropic", schema)
    if schema and not taken:
        system.append(_block(Text(schemas.in_words(schema))))
    form = {"type": "json_schema", "schema": taken} if taken else None
    effort = looked_up(request, "reasoning_effort", _EFFORTS)
    if effort == "none":
        kind, effort = translation.for_model(request, _LEAST_THINKING)
        body["thinking"] = {"type": kind}
    elif effort:
        body["thinking"] = {"type": "adaptive"}
    user = request.get("safety_identifier") or request.get("user")
    return body | present(
        system=system or None,
        messages=alternating(turns, "content"),
        stop_sequences=stop_sequences(request) or None,
        tool_choice=_tool_choice(request),
        output_config=present(effort=effort, format=form) or None,
        service_tier=looked_up(request, "service_tier", _TIERS),
        metadata={"user_id": user} if user else None,
    )


def _schema(request: Request) -> Object | None:
    form = translation.json_format(request)
    if form and "schema" not in form:
        raise Uncarried("response_format json_object", "give a schema, as with --schema")
    return form and form["schema"]


def _tools(functions: list[Function]) -> list[Object]:
    return [
        present(
            name=function.name,
            description=function.description,
            input_schema=function.parameters,
            strict=function.strict or None,
        )
        for function in functions
    ]


def _tool_choice(request: Request) -> Object | None:
    name = translation.forced_function(request)
    kind = "tool" if name else looked_up(request, "tool_choice", _CHOICES)
    if request.get("parallel_tool_calls") is False and kind != "none":
        return present(type=kind or "auto", name=name, disable_parallel_tool_use=True)
    return present(type=kind, name=name) or None


def _unforced(choice: Object) -> Object:
    if choice.get("type") not in ("any", "tool"):
        return {}
    kept = choice.get("disable_parallel_tool_use")
    return {"tool_choice": present(type="auto", disable_parallel_tool_use=kept)}


def _message(message: Message) -> Object:
    # The API rejects an empty text block.
    blocks = [block for block in map(_block, message.parts) if block.get("text") != ""]
    if message.answers:
        result = {"type": "tool_result", "tool_use_id": message.answers.id}
        details = present(content=blocks or None, is_error=message.is_error or None)
        return {"role": "user", "content": [result | details]}
    if message.native:
        blocks = message.replayed(blocks, lambda block: block["type"] == "text")
    else:
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}
            for call in message.tool_calls
        ]
    return {"role": message.role, "content": blocks}


def _block(part: Part) -> Object:
    if isinstance(part, Text):
        return present(type="text", text=part.text, cache_control=part.cache_control)
    if part.detail:
        raise Uncarried("an image's detail")
    if part.data and part.kind == "file" and part.media_type != "application/pdf":
        raise Uncarried(f"a file of type {part.media_type!r:.60}", "send a PDF, or its text")
    if part.data:
        source = present(type="base64", media_type=part.media_type, data=part.data)
    else:
        source = present(type="url" if part.url else "file", url=part.url, file_id=part.file_id)
    return present(
        type="image" if part.kind == "image" else "document",
        source=source,
        title=part.filename,
        cache_control=part.cache_control,
    )


def _with_blocks(messages: list[Object], cut: Reply) -> list[Object]:
    """A resumed turn's complete blocks end the last assistant message. The token holds the rest."""
    if not (blocks := (cut.native or {}).get("anthropic")):
        return messages
    if messages[-1].get("role") == "assistant":
        *messages, last = messages
        begun = last["content"]
        blocks = [*([_block(Text(begun))] if isinstance(begun, str) else begun), *blocks]
    return [*messages, {"role": "assistant", "content": blocks}]


def _without_open_calls(messages: list[Object]) -> list[Object]:
    """A paused turn ends on a server tool's call. If the reply with its result was cut, only that
    reply's text goes back, and the API rejects a call left with no result."""
    answered = {block.get("tool_use_id") for message in messages for block in message["content"]}

    def is_open(block: Object) -> bool:
        return block["type"].endswith("_tool_use") and block.get("id") not in answered

    return [
        message | {"content": [block for block in message["content"] if not is_open(block)]}
        for message in messages
    ]
