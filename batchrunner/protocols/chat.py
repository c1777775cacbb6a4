"""Chat Completions: requests, in the dialects of OpenAI and of the servers that follow it."""

from typing import Any

from batchrunner.answer.seams import stem
from batchrunner.core.endpoint import Dialect, Traits
from batchrunner.core.job import Request
from batchrunner.core.parameters import PARAMETERS
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols.chat_reader import ChatReader
from batchrunner.protocols.translation import check_protocol, merged, streams

DEFAULT_LIMIT: int | None = None

_OPEN_TURN = {"continue_final_message": True, "add_generation_prompt": False}
_PREFILL_FLAGS: dict[Dialect, dict[str, bool]] = {
    "llamacpp": _OPEN_TURN,
    "vllm": _OPEN_TURN,
    "sglang": {"continue_final_message": True},
}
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
    return {"api-key": key} if traits.dialect == "azure" else {"Authorization": f"Bearer {key}"}


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, dict[str, Any]]:
    check(request)
    dialect = traits.dialect
    body = request.copy()
    vendor = body.pop("body", None)
    body.pop("max_tokens", None)
    if send.max_tokens:
        # OpenAI's newer models reject the old name; Ollama silently ignores the new one.
        renamed = dialect in ("openai", "azure")
        body["max_completion_tokens" if renamed else "max_tokens"] = send.max_tokens
    if send.turns or send.partial:
        body["messages"] = [*request["messages"], *_later_messages(send, dialect)]
    if send.method == "prefill":
        body |= _PREFILL_FLAGS.get(dialect, {})
    if streams(send, traits):
        body["stream"] = True
        if dialect != "mistral":
            body["stream_options"] = _WITH_USAGE
    return "/chat/completions", merged(body, vendor) if vendor else body


def _later_messages(send: Send, dialect: Dialect) -> list[dict[str, Any]]:
    messages = [message for turn in send.turns for message in _tool_messages(turn)]
    if send.partial:
        messages.append({"role": "assistant", "content": stem(send.partial.text)})
        if send.method == "prompt":
            messages.append({"role": "user", "content": send.instruction})
        elif dialect in ("deepseek", "mistral"):
            messages[-1]["prefix"] = True
    return messages


def _tool_messages(turn: Turn) -> list[dict[str, Any]]:
    calls = turn.reply.tool_calls
    assistant: dict[str, Any] = {"role": "assistant", "content": turn.text or None}
    if calls:  # a turn that was paused on another protocol has none
        assistant["tool_calls"] = [call.in_chat_form() for call in calls]
    assistant |= (turn.reply.native or {}).get("chat", {})
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": result.content}
        for call, result in zip(calls, turn.results, strict=True)
    ]
    return [assistant, *results]
