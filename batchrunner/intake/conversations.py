"""Conversations that a field holds: messages as data sets write them, and a user's turns."""

from typing import Any

from batchrunner.core.errors import UsageError
from batchrunner.core.settings import without
from batchrunner.intake.columns import is_blank, structure_in

Message = dict[str, Any]

_ROLES = {"human": "user"} | dict.fromkeys(
    ("gpt", "chatgpt", "bard", "bing", "bot", "model", "ai"), "assistant"
)


def messages_in(value: Any, field: str) -> list[Message]:
    messages = structure_in(value) if isinstance(value, str) else value
    if not (messages and isinstance(messages, list) and all(type(m) is dict for m in messages)):
        raise UsageError(
            f'{field!r} is not a conversation: write it like [{{"role": "user", "content": "Hi"}}]'
            ", or for a list of questions use --turns-field"
        )
    return list(map(_as_chat, messages))


def turns_in(value: Any, field: str) -> list[str]:
    turns = value
    if isinstance(value, str):
        turns = listed if isinstance(listed := structure_in(value), list) else [value]
    if not (turns and isinstance(turns, list) and all(type(turn) is str for turn in turns)):
        raise UsageError(
            f'{field!r} is not a list of texts: write it like ["First?", "Second?"], '
            "or for a whole conversation use --messages-field"
        )
    if any(map(is_blank, turns)):
        raise UsageError(f"a turn in {field!r} is empty: write it, or remove it")
    return turns


def answer_in(message: Message) -> Any:
    """Its text, or if it calls tools, all that it holds."""
    calls = message.get("tool_calls") or message.get("function_call")
    return without(message, "role") if calls else message.get("content")


def _as_chat(message: Message) -> Message:
    if "from" in message and "role" not in message:  # ShareGPT, whose other keys are its own
        message = {"role": message["from"], "content": message.get("value")}
    role = str(message.get("role")).strip().lower()
    # A fine-tuning file's `weight` is no part of a request, nor the nulls that Parquet pads with.
    rest = without(message, "role", "weight")
    kept = {key: value for key, value in rest.items() if value is not None or key == "content"}
    return {"role": _ROLES.get(role, role)} | kept
