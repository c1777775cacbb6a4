"""Text and JSON from outside, made safe to store, and rough measures of it."""

import json
import re
from typing import Any

import msgspec

REPLACEMENT = "\ufffd"

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\s{2,16}|[^ ]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_THINK = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)


def storable(text: str) -> str:
    """Replace what a database refuses, NUL and lone surrogates, with U+FFFD."""
    if not text.isascii():
        # The round trip also rejoins a pair that was split between two events of a stream.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", REPLACEMENT)


def storable_json(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {storable_json(key): storable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable_json(item) for item in value]
    return value


def printable(text: str) -> str:
    """Spell out the control characters that could drive a terminal; keep tabs and newlines."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int = 300) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def lenient_json(data: bytes) -> Any:
    """Decode what strict parsers refuse but servers send: lone surrogates, NaN, bad UTF-8."""
    return json.loads(data.decode("utf-8", "replace"))


def estimate_tokens(text: str) -> int:
    """Count words, digits and symbols: close to what tokenizers make of prose, code and CJK."""
    return sum(1 for _ in _TOKEN.finditer(text))


def split_thinking(text: str) -> tuple[str, str]:
    """Part an opening `<think>` block from the answer. One never closed leaves no answer."""
    match = _THINK.match(text)
    return (match[1].strip(), text[match.end() :]) if match else ("", text)
