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


def prompt_of(request: Request) -> str:
    """The text of the last thing that the user said, in any protocol's form."""
    if later := request.get("turns"):
        return str(later[-1])
    body = request.get("native", request)
    turns = body.get("messages") or body.get("contents") or body.get("input")
    if not isinstance(turns, list):
        return _words_in(turns)
    said = (t for t in reversed(turns) if isinstance(t, dict) and t.get("role", "user") == "user")
    return next(filter(None, map(_words_in, said)), "")


def _words_in(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(filter(None, map(_words_in, part)))
    if isinstance(part, dict) and part.get("type") != "tool_result":
        return _words_in(part.get("content") or part.get("parts") or part.get("text"))
    return part if isinstance(part, str) else ""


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
