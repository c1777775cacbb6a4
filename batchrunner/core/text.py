"""Text and JSON from outside, made safe to store, and rough measures of it."""

import json
import re
from typing import Any

import msgspec

REPLACEMENT = "\ufffd"

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\s{2,16}|[^ ]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_QUOTED_INPUT = re.compile(r"""["']input["']:|input_value=""")
_FORMULA = re.compile(
    r"'*+(?![\s]*[-+][\d.,]*(?:\d[eE][-+]?\d+)?%?\s*\Z)\s*[-+=@\uff0d\uff0b\uff1d\uff20]"
)
# What opens and closes each family's reasoning, where a server has no parser to take it out.
THINKING_MARKERS = {
    "<think>": "</think>",
    "<thought>": "</thought>",  # Gemini and Gemma, through Chat Completions
    "[THINK]": "[/THINK]",  # Magistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<seed:think>": "</seed:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, THINKING_MARKERS))})")
# A chat template may open the block itself. The closing marker then follows a line or a sentence
# directly, where one that is only spoken of stands among spaces or quotes.
_CLOSING = re.compile(
    "|".join(
        rf"{marker}(?<![^\n.!?\u3002]{marker})(?![ `'\",.;:)])"
        for marker in map(re.escape, THINKING_MARKERS.values())
        if marker != "</thought>"  # which no template opens
    )
)
_GOES_ON = re.compile(r"(?!```)[`'\",.;:)]| [a-z]")  # after a marker that is a word in a sentence
_WORD = re.compile(r"[\u3040-\u9fff]{1,3}|[^\W\u3040-\u9fff]+")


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


def guarded(text: str) -> str:
    """As a cell that no spreadsheet runs. Text that looks guarded is too, so it can be undone."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def one_line(text: str, width: int = 300) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def own_words(error: str) -> str:
    """Validation errors quote the request, whose words must not be taken for the server's."""
    return _QUOTED_INPUT.split(error, 1)[0]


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


def least_tokens(text: str) -> int:
    """Count words alone: tokenizers make more of any text."""
    return sum(1 for _ in _WORD.finditer(text))


def closes_thinking(text: str) -> bool:
    return _CLOSING.search(text) is not None


def split_thinking(text: str, *, mentioned: bool = False) -> tuple[str, str]:
    """Part an opening block of reasoning from the answer. One never closed leaves no answer.

    Where markers may be `mentioned`, one that closes nothing or stands in a sentence is text.
    """
    if opening := _OPENING.match(text):
        thinking, closing, answer = text[opening.end() :].partition(THINKING_MARKERS[opening[1]])
        if not (mentioned and _GOES_ON.match(answer if closing else thinking)):
            return thinking.strip(), answer.lstrip()
    elif not mentioned and (alone := _CLOSING.search(text)):
        thinking = text[: alone.start()]
        quoted = thinking.count("```") % 2 or any(one in thinking for one in THINKING_MARKERS)
        if not quoted and not is_json(text):
            return thinking.strip(), text[alone.end() :].lstrip()
    return "", text
