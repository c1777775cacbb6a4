"""A request's messages as a person would read them, whichever protocol they are written in."""

import json
from typing import Any, NamedTuple

from batchrunner.core.job import Request

_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_TURNS = ("messages", "input", "contents")


class Utterance(NamedTuple):
    role: str
    text: str


def conversation(request: Request) -> list[Utterance]:
    body = request.get("native", request)
    messages = [Utterance("system", _text(body[key])) for key in _INSTRUCTIONS if body.get(key)]
    turns: Any = next((body[key] for key in _TURNS if key in body), [])
    for turn in turns if isinstance(turns, list) else [turns]:
        role = turn.get("role", turn.get("type", "user")) if isinstance(turn, dict) else "user"
        messages.append(Utterance(str(role), _text(turn)))
    return messages


def _text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, list):
        return "\n".join(map(_text, part))
    if not isinstance(part, dict):
        return json.dumps(part)
    keys = ("text", "content", "parts", "tool_calls", "function", "name", "arguments", "output")
    inner = [part[key] for key in keys if part.get(key)]
    if inner or "role" in part:
        return _text(inner)
    return f"[{part.get('type') or next(iter(part), 'empty')}]"  # an image, a sound or a file
