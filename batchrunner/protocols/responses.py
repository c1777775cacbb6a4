"""OpenAI's Responses: requests."""

import re

from batchrunner.core.endpoint import Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send
from batchrunner.protocols import chat, schemas, translation
from batchrunner.protocols.conversation import Message, Part, Text, later_messages, messages_in
from batchrunner.protocols.responses_reader import ResponsesReader
from batchrunner.protocols.translation import Function, Uncarried, looked_up, present

DEFAULT_LIMIT: int | None = None

_NAMES = {
    name: name
    for name in "temperature top_p top_logprobs parallel_tool_calls service_tier store user "
    "safety_identifier prompt_cache_key prompt_cache_retention".split()
}
_CHOICES = {word: word for word in ("auto", "none", "required")}
_NOT_ON_CHAT = re.compile(r"(gpt-\d|o\d|codex).*-(pro|codex|deep-research)\b|codex-")
_GENERATION = re.compile(r"gpt-(\d{1,3})(?:\.(\d{1,3}))?(?!.*-(?:chat|turbo))")

headers = chat.headers
reader = ResponsesReader


def adopt(body: Object) -> Request:
    form = translation.section(body, "text").get("format")
    return translation.adopted(
        "responses",
        body,
        model=body.get("model"),
        max_tokens=body.get("max_output_tokens"),
        response_format=translation.response_format(form),
    )


def is_needed(model: str, effort: object, *, has_tools: bool) -> bool:
    """Whether OpenAI rejects the request on Chat Completions: newer models cannot both reason and
    call tools there. From GPT-5.6 they reason unasked."""
    if _NOT_ON_CHAT.match(model):
        return True
    if not has_tools or effort == "none" or not (named := _GENERATION.match(model)):
        return False
    return (int(named[1]), int(named[2] or 0)) >= ((5, 4) if effort else (5, 6))


def check(request: Request) -> None:
    _, body = encode(request, Send(), Traits())
    if body.get("background"):
        raise UsageError("background responses are not polled: remove background")
    if not body.get("prompt"):  # a stored prompt needs no input
        translation.listed({"input": _input(body)}, "input")


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, Object]:
    request = request if "native" in request else schemas.for_strict_mode(request, traits)
    body = translation.own_body(request, "responses", _translate, _tools)
    if later := later_messages(send, "responses"):
        body["input"] = [*_input(body), *_items(later)]
    body |= present(model=request["model"], max_output_tokens=send.max_tokens)
    if translation.streams(send, traits):
        body["stream"] = True
    return "/responses", chat.unforced(body) if translation.has_used_tools(send) else body


def _input(body: Object) -> list[Object]:
    given = body.get("input") or []
    if isinstance(given, str):
        return _items([Message("user", [Text(given)])])
    return given and translation.listed(body, "input")


def _translate(request: Request) -> Object:
    if "max_output_tokens" in request.get("body", ()):
        raise Uncarried('max_output_tokens under "body"', "set max_tokens")
    body = translation.renamed(request, _NAMES, "logprobs", "reasoning_effort", "verbosity")
    form = translation.json_format(request)
    if form and "schema" in form:
        form = {"name": "answer"} | form
    name, effort = translation.forced_function(request), request.get("reasoning_effort")
    forced = name and {"type": "function", "name": name}
    return body | present(
        input=_items(messages_in(request["messages"])),
        tool_choice=forced or looked_up(request, "tool_choice", _CHOICES),
        text=present(format=form, verbosity=request.get("verbosity")) or None,
        reasoning={"effort": effort} if effort else None,
        include=["message.output_text.logprobs"] if request.get("logprobs") else None,
    )


def _tools(functions: list[Function]) -> list[Object]:
    # `strict` is always sent: it is on by default here, and off in Chat.
    return [
        present(
            type="function",
            name=function.name,
            description=function.description,
            parameters=function.parameters,
            strict=function.strict,
        )
        for function in functions
    ]


def _items(messages: list[Message]) -> list[Object]:
    return [item for message in messages for item in _items_of(message)]


def _items_of(message: Message) -> list[Object]:
    parts = [_part(part) for part in message.parts]
    plain = message.role == "assistant" or len(parts) < 2
    content = message.text if plain and all("text" in part for part in parts) else parts
    if message.answers:
        return [{"type": "function_call_output", "call_id": message.answers.id, "output": content}]
    said: list[Object] = [{"type": "message", "role": message.role, "content": content}]
    if not content and message.tool_calls:
        said = []
    if message.native:
        # A reasoning item must be followed by the item that it led to: nothing goes between them.
        own = next(filter(_is_message, message.native), None)
        if own is None:
            return said + message.native
        joined = {"type": "output_text", "text": message.text, "annotations": []}
        return message.replayed([own | {"content": [joined]}], _is_message)
    return said + [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.tool_calls
    ]


def _is_message(item: Object) -> bool:
    return bool(item["type"] == "message")


def _part(part: Part) -> Object:
    if part.cache_control:
        raise Uncarried("cache_control")
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.as_url, "detail": part.detail or "auto"}
    if part.data:
        return present(type="input_file", filename=part.filename, file_data=part.as_url)
    return present(type="input_file", file_url=part.url, file_id=part.file_id)
