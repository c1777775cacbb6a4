"""Chat Completions: requests, in the dialects of OpenAI and of the servers that follow it."""

from typing import Any

from batchrunner.answer.seams import shown
from batchrunner.core.dialects import NEW_LIMIT_NAME, Habits
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Request
from batchrunner.core.parameters import PARAMETERS
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import schemas
from batchrunner.protocols.chat_reader import ChatReader
from batchrunner.protocols.translation import check_protocol, has_used_tools, merged, streams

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
    body = schemas.for_strict_mode(request, traits).copy()
    vendor = body.pop("body", None)
    body.pop("max_tokens", None)
    if send.max_tokens:
        body["max_tokens"] = send.max_tokens
    names = NEW_LIMIT_NAME if "max_tokens" in traits.unwanted else habits.names
    body |= {theirs: body.pop(ours) for ours, theirs in names.items() if ours in body}
    if (schema := schemas.schema_of(request)) and schemas.goes_in_words(request, traits):
        told = {"role": "system", "content": schemas.in_words(schema)}
        body |= {"response_format": {"type": "json_object"}, "messages": [told, *body["messages"]]}
        if habits.schema_alone:
            del body["response_format"]
    if send.turns or send.partial:
        body["messages"] = [*body["messages"], *_later_messages(send, habits)]
    if "tools" in body:
        body["messages"] = _with_reasoning(body["messages"], send, habits)
    if send.method == "prefill":
        body |= habits.prefill_fields
    if streams(send, traits) and not (habits.schema_alone and schemas.schema_of(body)):
        body["stream"] = True
        if habits.stream_options and "stream_options" not in traits.unwanted:
            body["stream_options"] = _WITH_USAGE
    body = merged(body, vendor) if vendor else body
    return "/chat/completions", unforced(body) if has_used_tools(send) else body


def unforced(body: dict[str, Any]) -> dict[str, Any]:
    match body.get("tool_choice"):
        case None | "auto" | "none":
            return body
        case {"type": "allowed_tools", "allowed_tools": dict(allowed)} as choice:
            return body | {"tool_choice": choice | {"allowed_tools": allowed | {"mode": "auto"}}}
        case {"type": "allowed_tools"} as choice:  # as Responses writes it
            return body | {"tool_choice": choice | {"mode": "auto"}}
    return body | {"tool_choice": "auto"}


def _with_reasoning(messages: list[Any], send: Send, habits: Habits) -> list[Any]:
    """A server that wants its reasoning back rejects a turn without the field, even if empty."""
    if not habits.wants_reasoning and not any("reasoning_content" in one for one in messages):
        return messages
    thought = {turn.text: turn.reply.reasoning for turn in send.turns if not turn.results}
    return [
        {"reasoning_content": thought.get(str(one.get("content")), "")} | one
        if one["role"] == "assistant"
        else one
        for one in messages
    ]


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
