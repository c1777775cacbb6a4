"""A job's messages and the turns that followed, taken apart so that any protocol can write them."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from batchrunner.answer.seams import shown
from batchrunner.core.call import ToolCall, ToolResult
from batchrunner.core.endpoint import ProtocolName
from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols.translation import Uncarried, only

Role = Literal["system", "developer", "user", "assistant", "tool"]


class Text(Struct):
    text: str
    cache_control: Any = None


class Media(Struct):
    """An image or a file: inline as base64 `data`, at a `url`, or uploaded as `file_id`."""

    kind: Literal["image", "file"]
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: str | None = None
    cache_control: Any = None

    @property
    def as_url(self) -> str | None:
        return f"data:{self.media_type};base64,{self.data}" if self.data else self.url


Part = Text | Media


class Message(Struct):
    role: Role
    parts: list[Part]
    tool_calls: tuple[ToolCall, ...] = ()
    native: list[Object] | None = None  # the model's own turn, as this protocol gave it
    native_is_whole: bool = True  # false if `parts` has text joined from earlier pieces too
    answers: ToolCall | None = None  # for a tool's message
    is_error: bool = False

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    def replayed(self, text: list[Object], is_text: Callable[[Object], bool]) -> list[Object]:
        """The native turn. If it is only the last piece, the joined `text` replaces its own."""
        native = self.native or []
        if self.native_is_whole:
            return native
        last_call = len(native) - len(self.tool_calls)
        at = next((at for at, item in enumerate(native) if is_text(item)), last_call)
        return [*native[:at], *text, *(item for item in native[at:] if not is_text(item))]


def messages_in(chat: list[Object]) -> list[Message]:
    """Read messages in the Chat form, or raise UsageError."""
    messages = []
    asked: dict[str, ToolCall] = {}
    for given in chat:
        role = given["role"]
        message = Message(role, _parts(given.get("content")))
        if role == "function":
            raise Uncarried("a message with the role function", "use the role tool")
        if role == "tool":
            message.answers = asked.get(str(given.get("tool_call_id")))
            if message.answers is None:
                raise UsageError("a tool message's tool_call_id matches no earlier tool call")
        elif role == "assistant":
            only(given, "a message's", "role", "content", "tool_calls")
            message.tool_calls = _tool_calls(given.get("tool_calls") or [])
            asked |= {call.id: call for call in message.tool_calls}
        else:
            only(given, "a message's", "role", "content")
        if role not in ("user", "tool") and any(isinstance(p, Media) for p in message.parts):
            raise Uncarried(f"an image or file in the {role}'s message", "move it to the user's")
        messages.append(message)
    return messages


def later_messages(send: Send, protocol: ProtocolName) -> list[Message]:
    """What follows the job's own messages: its later turns, then the answer to carry on."""
    messages = [
        message
        for number, turn in enumerate(send.turns)
        for message in _turn_messages(number, turn, protocol)
    ]
    if send.partial and not send.token:
        # Providers demand reasoning back only beside tool calls, so the text goes alone.
        messages.append(Message("assistant", [Text(shown(send.partial.text, send.anchor))]))
        if send.method == "prompt":
            messages.append(Message("user", [Text(send.instruction)]))
    return messages


def alternating(turns: Iterable[Object], key: str) -> list[Object]:
    """Join neighbours of one role, whose content is a list under `key`."""
    joined: list[Object] = []
    for turn in turns:
        last = joined[-1] if joined else {}
        lists = isinstance(last.get(key), list) and isinstance(turn.get(key), list)
        if lists and last.get("role") == turn.get("role"):
            joined[-1] = last | {key: last[key] + turn[key]}
        else:
            joined.append(turn)
    return joined


def arguments_of(call: ToolCall) -> Object:
    """Arguments that the model wrote badly go back as none, beside the error that they caused."""
    try:
        return msgspec.json.decode(call.arguments, type=Object)
    except (ValueError, RecursionError):
        return {}


def _turn_messages(number: int, turn: Turn, protocol: ProtocolName) -> list[Message]:
    reply = turn.reply
    native, calls = (reply.native or {}).get(protocol), reply.tool_calls
    if native is None:
        # The turn is from an attempt on another protocol, whose ids this one may reject.
        calls = tuple(
            ToolCall(f"call_{number}_{at}", call.name, call.arguments)
            for at, call in enumerate(calls)
        )
    parts: list[Part] = [Text(turn.text)] if turn.text.strip() else []
    assistant = Message("assistant", parts, calls, native, turn.text == reply.text)
    said = [Message("user", [Text(turn.said)])] if turn.said else []
    return [assistant, *map(_result, calls, turn.results), *said]


def _result(call: ToolCall, result: ToolResult) -> Message:
    return Message("tool", [Text(result.content)], answers=call, is_error=result.is_error)


def _tool_calls(given: Any) -> tuple[ToolCall, ...]:
    calls = []
    for call in given if isinstance(given, list) else [None]:
        match call:
            case {"id": str(call_id), "function": {"name": str(name), "arguments": str(arguments)}}:
                calls.append(ToolCall(call_id, name, arguments or "{}"))
            case _:
                raise UsageError("bad tool_calls: each needs an id, a function name and arguments")
        try:
            msgspec.json.decode(calls[-1].arguments, type=Object)
        except (ValueError, RecursionError):
            raise UsageError("bad tool_calls: write the arguments as a JSON object") from None
    return tuple(calls)


def _parts(content: str | list[Object] | None) -> list[Part]:
    if isinstance(content, list):
        return [_part(part) for part in content]
    return [Text(content)] if content else []


def _part(given: Object) -> Part:
    part: Part
    match given:
        case {"type": "text", "text": str(text)}:
            part = Text(text)
        case {"type": "image_url", "image_url": str(url)}:
            part = _located(Media("image"), url)
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            detail = image.get("detail")
            part = _located(Media("image", detail=None if detail == "auto" else detail), url)
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            part = _located(Media("file", filename=file.get("filename")), url)
        case {"type": "file", "file": {"file_id": str(file_id)}}:
            part = Media("file", file_id=file_id)
        case {"type": "text" | "image_url" | "file" as kind}:
            raise UsageError(f"a {kind} part is incomplete: docs/providers.md shows its form")
        case _:
            raise Uncarried(f"a content part of type {given.get('type')!r:.60}")
    only(given, "a content part's", "type", given["type"], "cache_control")
    part.cache_control = given.get("cache_control")
    return part


def _located(media: Media, url: str) -> Media:
    head, _, data = url.partition(",")
    if head.startswith("data:") and head.endswith(";base64") and data:
        media.media_type, media.data = head[5:].partition(";")[0], data
    elif url.startswith(("https://", "http://", "gs://")):
        media.url = url
    else:
        raise UsageError(f"bad {media.kind}: give a web address, or data:TYPE;base64,DATA")
    return media
