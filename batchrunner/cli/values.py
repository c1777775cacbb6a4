"""The kinds of value that flags take."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = rf"{_NUMBER} ?([smhd]) ?"


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value made by a function, which raises ValueError to say what it wanted."""

    def __init__(self, name: str, parse: Callable[[str], Any], *, is_file: bool = False) -> None:
        self.name = name
        self._parse = parse
        self._is_file = is_file

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        return click.Path().shell_complete(ctx, param, incomplete) if self._is_file else []


def choice(words: str) -> "click.Choice[str]":
    return click.Choice(words.split(), case_sensitive=False)


def _text(value: str) -> str:
    if re.search(r"[\ud800-\udfff]", value):
        raise ValueError("it is not UTF-8 text.")
    return value


def _name(value: str) -> str:
    # An unset shell variable must not fall back to the default database, or to every job.
    if not value:
        raise ValueError("it is empty.")
    return value


def _number(value: str) -> float:
    if not re.fullmatch(rf"-?{_NUMBER}(e-?\d+)?", value.lower()) or math.isinf(float(value)):
        raise ValueError(f"{value!r} is not a number, such as 0.5.")
    return float(value)


def _seconds(value: str) -> float:
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{value!r} is not a duration, such as 90s, 10m, 2h or 7d.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def _ago(value: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=_seconds(value))
    except OverflowError:
        raise ValueError(f"{value!r} is too long ago.") from None


def _age(value: str) -> datetime:
    # Someone who means 30 days must not lose all that is older than 30 seconds.
    if re.fullmatch(_NUMBER, bare := value.strip()) and float(bare):
        raise ValueError(f"give the unit: {bare}d for days, or {bare}s for seconds.")
    return _ago(value)


def _moment(value: str) -> datetime:
    try:
        return datetime.fromisoformat(value.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    try:
        return _ago(value)
    except ValueError:
        wanted = "a time, such as 2030-01-31T09:00, nor a duration, such as 2h"
        raise ValueError(f"{value!r} is neither {wanted}.") from None


def _file_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read().removesuffix("\n")  # the editor's, not the writer's
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8: save it as UTF-8.") from None


def _json(text: str, where: str) -> Any:
    import json

    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not JSON: {error}.") from None
    return value


def _json_object_file(path: str) -> dict[str, Any]:
    if not isinstance(value := _json(_file_text(path), path), dict):
        raise ValueError(f"{path} must hold a JSON object.")
    return value


def _setting(pair: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in _text(pair).partition("="))
    if not (key and equals and text):
        raise ValueError(f"write {pair!r} as KEY=JSON, such as top_p=0.9.")
    # The shell eats the quotes of effort="low", so a bare word is taken as a string.
    if re.fullmatch(r"[^\W\d][\w./:-]*", text) and text not in ("true", "false", "null"):
        return key, text
    return key, _json(text, f"the value of {key}")


TEXT = _Parsed("text", _text)
NAME = _Parsed("name", lambda value: _name(_text(value)))
PATH = _Parsed("file", _name, is_file=True)
NUMBER = _Parsed("number", _number)
DOLLARS = _Parsed("usd", lambda value: _number(value.removeprefix("$")))
DURATION = _Parsed("duration", _seconds)
AGE = _Parsed("age", _age)
MOMENT = _Parsed("time", _moment)
TEXT_FILE = _Parsed("file", _file_text, is_file=True)
JSON_FILE = _Parsed("file", _json_object_file, is_file=True)
SETTING = _Parsed("key=json", _setting)
