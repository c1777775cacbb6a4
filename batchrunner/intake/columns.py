"""A row's fields as people name and type them: cells, lists and conversations."""

import ast
import difflib
import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

import msgspec

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import checked, key_for, plain_name
from batchrunner.core.settings import without
from batchrunner.core.text import one_line
from batchrunner.intake.report import FatalFault
from batchrunner.intake.rows import Sides

Message = dict[str, Any]

_ROLES = {"human": "user"} | dict.fromkeys(
    ("gpt", "chatgpt", "bard", "bing", "bot", "model", "ai"), "assistant"
)
_TEXT_KEYS = ("id", "prompt", "system", "user")
_WHOLE_NUMBERS = ("max_tokens", "seed", "priority")
_LONGEST_LITERAL = 2**20  # Python's parser takes a hundred times the text in memory
_NO_NUMBER = ("NaN", "nan", "NA", "inf", "Inf", "Infinity")
THOUSANDS = re.compile(r"-?\d{1,3}([., ]\d{3})+")
_DECIMAL_COMMA = re.compile(r"-?\d,\d\d?")
# A name in braces, as Python's `format` takes it, unless they are those of a LaTeX command.
_IN_BRACES = re.compile(
    r"(\\[a-z]{2,20})?(\{\{? *(\w[\w -]{0,100}?)(?:\.\w+|\[\w+]|![rs]|:[<>^.,\d]+[dfs%]?)? *}}?)"
)


class _Nothing(str):
    """Empty text that is no gap: a picture has none, and lacks nothing."""


NOTHING = _Nothing()


def is_blank(value: Any) -> bool:
    return value is None or (type(value) is str and not value.strip())


def is_no_number(cell: Any) -> bool:
    """Whether it is what Python or R writes in a column of numbers that has a gap."""
    return type(cell) is str and cell.strip().lstrip("-") in _NO_NUMBER


def column_named(row: Mapping[str, Any], name: str) -> str | None:
    """The row's own spelling of `name`."""
    if name in row:
        return name
    found = [column for column in row if plain_name(column) == plain_name(name)]
    if len(found) > 1:
        raise UsageError(f"{name!r} could be {' or '.join(map(repr, found))}: rename one")
    return found[0] if found else None


def field_of(row: Mapping[str, Any], name: str, sides: Sides | None = None) -> Any:
    """The value that a flag names, as `NAME` or, after an earlier step, `answer.NAME`."""
    side, _, own = name.partition(".")
    if sides and own and side in sides:
        row, name = sides[side], own
    elif sides:
        refuse_clash(name, sides, "{}")
    column = column_named(row, name)
    if column is None or is_blank(row[column]):
        raise UsageError(no_field(row, name))
    return row[column]


def refuse_clash(name: str, sides: Sides, spelling: str) -> None:
    name = plain_name(name)
    if all(name in map(plain_name, side) for side in sides.values()):
        ways = (spelling.replace("{}", f"{side}.{name}") for side in ("input", "answer"))
        raise FatalFault(
            f"{name!r} is a field of the answer, and its job had one too: write {' or '.join(ways)}"
        )


def no_field(row: Mapping[str, Any], name: str) -> str:
    if column_named(row, name) is not None:
        return f"the field {name!r} is empty"
    near = difflib.get_close_matches(name, row, n=1)
    others = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(map(repr, row))}"
    return f"the row has no field {name!r} ({one_line(others)})"


def in_braces(text: str) -> dict[str, str]:
    """The names that look as if they were to be filled in, each as it is written."""
    found = _IN_BRACES.findall(text)
    return {plain_name(name): written for latex, written, name in found if not latex}


def from_cells(row: Mapping[str, Any]) -> dict[str, Any]:
    """Read the text under our keys as the numbers and lists that it spells. The rest stays."""
    return {name: _from_cell(key_for(name), value) for name, value in row.items()}


def respelled(row: Mapping[str, Any]) -> dict[str, Any]:
    """Read as a table would each value that its key cannot take as it is."""
    return {name: _respelled(key_for(name), value) for name, value in row.items()}


def structure_in(text: str) -> list[Any] | dict[str, Any] | None:
    """The list or object that a cell spells, in JSON or as pandas writes one."""
    if (text := text.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        return msgspec.json.decode(text)  # type: ignore[no-any-return]
    except (ValueError, RecursionError):
        return _literal(text) if len(text) <= _LONGEST_LITERAL else None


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


def _literal(text: str) -> list[Any] | dict[str, Any] | None:
    if "' '" in text or "'\n '" in text:  # numpy writes no commas, and Python would join the items
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        spelled = msgspec.json.decode(msgspec.json.encode(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return spelled if isinstance(value, list | dict) else None


def _respelled(key: str | None, value: Any) -> Any:
    if key in (None, "id", "metadata") or value is None:
        return value
    try:
        return checked(str(key), value)
    except UsageError:
        return _from_cell(key, value)


def _from_cell(key: str | None, value: Any) -> Any:
    if key in _TEXT_KEYS and key != "id" and type(value) in (int, float):
        return str(value)  # a spreadsheet makes a number of whatever looks like one
    if type(value) is not str or key is None:
        return value
    if key == "stop" and not value.startswith('["'):
        return value or None  # a space, a bracket or a quote is a stop sequence like any other
    if not value.strip():
        return value if key == "prompt" else None
    if key in _TEXT_KEYS:
        return value
    if (spelled := value.strip()).isdecimal():
        spelled = unicodedata.normalize("NFKC", spelled)  # as a CJK keyboard types digits
    if is_no_number(spelled):
        return None
    if key in _WHOLE_NUMBERS and THOUSANDS.fullmatch(spelled):
        raise UsageError(f"bad {key}: {spelled!r} could be thousands: write it with digits alone")
    if _DECIMAL_COMMA.fullmatch(spelled):
        spelled = spelled.replace(",", ".")
    try:
        parsed = msgspec.json.decode(spelled.lower() if spelled.isalpha() else spelled)
        # A list or an object was meant as one, so let its own fault be named.
        return parsed if isinstance(parsed, list | dict) else checked(key, parsed)
    except (ValueError, RecursionError, UsageError):
        return value if key == "stop" else spelled
