"""Chat Completions: requests, in the dialects of OpenAI and of the servers that follow it."""

from typing import Any

from batchrunner.answer.seams import shown
from batchrunner.core.dialects import NEW_LIMIT_NAME, Habits
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Request
from batchrunner.core.parameters import PARAMETERS
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols.chat_reader import ChatReader
from batchrunner.protocols.schemas import in_words, schema_of
from batchrunner.protocols.translation import check_protocol, merged, streams

DEFAULT_LIMIT: int | None = None

_WITH_USAGE = {"include_usage": True}

reader = ChatReader


def adopt(body: dict[str, Any]) -> Request:
    request = {key: value for key, value in body.items() if key in PARAMETERS}
    if vendor := {key: value for key, value in body.items() if key not in PARAMETERS}:
        request["body"] = vendor
    return request


def check(request: Request) -> None:
    check_protocol(request, "chat")


def headers(key: str | None, traits: Traits) -> dict[str, str]:
    if key is None:
        return {}
    own = traits.habits.key_header
    return {own: key} if own else {"Authorization": f"Bearer {key}"}


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, dict[str, Any]]:
    check(request)
    habits = traits.habits
    body = request.copy()
    vendor = body.pop("body", None)
    body.pop("max_tokens", None)
    if send.max_tokens:
        body["max_tokens"] = send.max_tokens
    names = NEW_LIMIT_NAME if "max_tokens" in traits.unwanted else habits.names
    body |= {theirs: body.pop(ours) for ours, theirs in names.items() if ours in body}
    if habits.schemas == "rejected" and (schema := schema_of(request)):
        body["response_format"] = {"type": "json_object"}
        body["messages"] = [{"role": "system", "content": in_words(schema)}, *body["messages"]]
    if send.turns or send.partial:
        body["messages"] = [*body["messages"], *_later_messages(send, habits)]
    if send.method == "prefill":
        body |= habits.prefill_fields
    if streams(send, traits):
        body["stream"] = True
        if habits.stream_options and "stream_options" not in traits.unwanted:
            body["stream_options"] = _WITH_USAGE
    return "/chat/completions", merged(body, vendor) if vendor else body


def _later_messages(send: Send, habits: Habits) -> list[dict[str, Any]]:
    messages = [message for turn in send.turns for message in _turn_messages(turn)]
    if send.partial:
        messages.append({"role": "assistant", "content": shown(send.partial.text, send.anchor)})
        if send.method == "prompt":
            messages.append({"role": "user", "content": send.instruction})
        else:
            messages[-1] |= habits.prefill_marks
    return messages


def _turn_messages(turn: Turn) -> list[dict[str, Any]]:
    calls = turn.reply.tool_calls
    assistant: dict[str, Any] = {"role": "assistant", "content": turn.text or None}
    if calls:  # a turn that was paused on another protocol has none
        assistant["tool_calls"] = [call.in_chat_form() for call in calls]
    assistant |= (turn.reply.native or {}).get("chat", {})
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": result.content}
        for call, result in zip(calls, turn.results, strict=True)
    ]
    said = [{"role": "user", "content": turn.said}] if turn.said else []
    return [assistant, *results, *said]
