"""A request's messages as a person would read them, whichever protocol they are written in."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from batchrunner.core.job import Request
from batchrunner.core.media import Attachment, attachment_in

_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_TURNS = ("messages", "input", "contents")
_HOLDERS = ("text", "content", "parts", "tool_calls", "function", "name", "arguments", "output")

Part = str | Attachment


class Message(NamedTuple):
    role: str
    parts: list[Part]


class Utterance(NamedTuple):
    role: str
    text: str


def messages_of(request: Request) -> list[Message]:
    """What the first call sends. The later turns of a scripted conversation are not among them."""
    body = request.get("native", request)
    said = [("system", body[key]) for key in _INSTRUCTIONS if body.get(key)]
    turns: Any = next((body[key] for key in _TURNS if key in body), [])
    for turn in turns if isinstance(turns, list) else [turns]:
        role = turn.get("role", turn.get("type", "user")) if isinstance(turn, dict) else "user"
        said.append((str(role), turn))
    return [Message(role, list(_parts(content))) for role, content in said]


def conversation(request: Request) -> list[Utterance]:
    """The messages as plain text, in which an attachment is only named."""
    return [Utterance(role, "\n".join(map(str, parts))) for role, parts in messages_of(request)]


def attachments_of(request: Request) -> list[Attachment]:
    parts = (part for message in messages_of(request) for part in message.parts)
    return [part for part in parts if isinstance(part, Attachment)]


def prompts_of(request: Request) -> list[str]:
    """What the user says at each turn. A plain job has one."""
    body = request.get("native", request)
    turns = body.get("messages") or body.get("contents") or body.get("input")
    if isinstance(turns, list):
        said = (t for t in turns[::-1] if isinstance(t, dict) and t.get("role", "user") == "user")
        first = next(filter(None, map(_words_in, said)), "")
    else:
        first = _words_in(turns)
    return [first, *map(str, request.get("turns", ()))]


def prompt_of(request: Request) -> str:
    """The text of the last thing that the user says."""
    return prompts_of(request)[-1]


def turn_of(result: Mapping[str, Any]) -> int:
    """The turn, from 1, that a row of `results` stands at: the one that its text answers."""
    return min(len(result.get("answers", ())), len(result["request"].get("turns", ()))) + 1


def prompt_at(result: Mapping[str, Any]) -> str:
    return prompts_of(result["request"])[turn_of(result) - 1]


def _words_in(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(filter(None, map(_words_in, part)))
    if isinstance(part, dict) and part.get("type") != "tool_result":
        return _words_in(part.get("content") or part.get("parts") or part.get("text"))
    return part if isinstance(part, str) else ""


def _parts(value: Any) -> Iterator[Part]:
    if isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif not isinstance(value, dict):
        yield value if isinstance(value, str) else json.dumps(value)
    elif (inner := [value[key] for key in _HOLDERS if value.get(key)]) or "role" in value:
        yield from _parts(inner)
    else:
        yield attachment_in(value) or f"[{value.get('type') or next(iter(value), 'empty')}]"
