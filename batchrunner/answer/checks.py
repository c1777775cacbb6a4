"""Checks and confidence: tests of a whole answer, which need none of the user's code."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from batchrunner.core.errors import UsageError
from batchrunner.core.events import Judgement
from batchrunner.core.job import Check, Confidence, Policy, Request, wants_json
from batchrunner.core.text import is_json, one_line

MAX_MISS = 1000  # characters of a check's message that are kept

# What SQLite and Postgres can both read.
_MAX_DEPTH = 500
_MAX_DIGITS = 4000  # of a number, written out

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_NUL = re.compile(r"(\\\\)|\\u0000")
_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]+')


def schema_in(request: Request) -> dict[str, Any] | None:
    """The one that the request asks for. That of any JSON at all is empty."""
    if not wants_json(request):
        return None
    wrapped = request["response_format"].get("json_schema")
    schema = wrapped.get("schema") if isinstance(wrapped, dict) else None
    return schema if isinstance(schema, dict) else {}


def checks_of(request: Request, policy: Policy) -> tuple[Check, ...]:
    """The job's own checks, after those that a request for JSON implies."""
    schema = schema_in(request) if policy.schema is None else policy.schema
    if schema is None:
        return policy.checks
    validators = [Check(function=policy.validator)] if policy.validator else []
    return (Check(json_schema=schema), *validators, *policy.checks)


def vet(check: Check) -> None:
    """Raise UsageError if the check could never run."""
    if check.json_schema is not None:
        _validator(msgspec.json.encode(check.json_schema))
    elif check.pattern is not None:
        _search(check.pattern)


def vet_confidence(request: Request, policy: Policy) -> None:
    """Raise UsageError if a schema rules out the score's field: all would go to review."""
    if not (field := policy.confidence and policy.confidence.field):
        return
    for check in checks_of(request, policy):
        schema = check.json_schema or {}
        names = schema.get("properties")
        closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        if closed and names and field not in names and field.split(".")[0] not in names:
            raise UsageError(
                f"the schema has no field {field!r} for confidence: use one of "
                f"{one_line(', '.join(names))}"
            )


def bare(text: str) -> str:
    """An answer that should be JSON, without the code fence around it."""
    text = text.lstrip("\ufeff").strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    # As in any stored text, since Postgres has no way to hold a NUL.
    return _NUL.sub(lambda found: found[1] or r"\ufffd", text) if r"\u0000" in text else text


def json_in(text: str) -> Any:
    """The answer as JSON; a single code fence around it is allowed. Raises ValueError."""
    try:
        return msgspec.json.decode(bare(text))
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def as_output(request: Request, policy: Policy, text: str) -> str:
    """Where JSON was asked for and given, that JSON and nothing else, so that a query reads it."""
    schemas = (policy.schema, *(check.json_schema for check in policy.checks))
    if not wants_json(request) and all(schema is None for schema in schemas):
        return text
    return inside if (inside := bare(text)) == text or is_json(inside) else text


def pattern_miss(pattern: str, text: str, seconds: float) -> str | None:
    """How `text` fails a pattern, or None if it passes. Raises TimeoutError after `seconds`."""
    found = _search(pattern)(text, timeout=seconds)
    return None if found else f"it does not match {pattern}"


def schema_miss(schema: dict[str, Any], text: str) -> str | None:
    """How `text` fails a schema, or None if it passes."""
    try:
        value = json_in(text)
    except ValueError as error:
        return f"it is not JSON: {error}"
    try:
        _vet_for_readers(bare(text))
    except ValueError as error:
        return str(error)
    return _validator(msgspec.json.encode(schema))(value)


def shortfall(rule: Confidence, judgement: Judgement) -> str | None:
    """How the score falls short of the rule's minimum, if it does."""
    if rule.min is None:
        return None
    if judgement.score is None:
        return f"no score: {judgement.no_score}"
    return f"{judgement.score:.4g} against {rule.min:g}" if judgement.score < rule.min else None


def _vet_for_readers(text: str) -> None:
    """Raise ValueError for valid JSON that some readers refuse, or that they read differently."""
    if text.count("[") + text.count("{") > _MAX_DEPTH:
        steps = (1 if one in "[{" else -1 for one in _ALL_BUT_BRACKETS.sub("", text))
        if max(accumulate(steps), default=0) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    json.loads(text, object_pairs_hook=_vet_keys, parse_float=_vet_number, parse_int=_vet_number)


def _vet_keys(pairs: list[tuple[str, None]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:100]!r} is given more than once")


def _vet_number(number: str) -> None:
    digits, _, exponent = number.lower().partition("e")
    if len(digits) + abs(float(exponent or 0)) > _MAX_DIGITS:
        raise ValueError(f"the number {one_line(number, 40)} has too many digits")


@lru_cache(maxsize=256)
def _search(pattern: str) -> Callable[..., object]:
    import regex  # unlike `re` it takes a timeout, and lets other threads run meanwhile

    try:
        return regex.compile(pattern).search
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise UsageError(f"bad pattern {pattern[:100]!r}: {error}") from None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Callable[[Any], str | None]:
    import jsonschema_rs

    def no_remote(uri: str) -> Any:
        raise ValueError("a schema may refer only to its own parts")

    def or_local(format: str) -> Callable[[str], bool]:
        """Pydantic gives these formats to times with no offset too, and a source may give none."""
        strict = jsonschema_rs.validator_for({"format": format}, validate_formats=True)
        return lambda value: strict.is_valid(value) or strict.is_valid(f"{value}Z")

    try:
        validator = jsonschema_rs.validator_for(
            msgspec.json.decode(schema),
            retriever=no_remote,
            validate_formats=True,
            formats={name: or_local(name) for name in ("date-time", "time")},
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = one_line(str(error).partition("\n")[0])
        place = _pointer(getattr(error, "instance_path", ()))
        raise UsageError(f"bad JSON schema{place and f' at {place}'}: {cause}") from None

    def first_miss(value: Any) -> str | None:
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            # The message quotes the value first, and a long one would crowd out the cause.
            said = error.message
            said = said if len(said) <= 200 else f"{said[:60]} ... {said[-135:]}"
            return f"{said} at {_pointer(error.instance_path) or 'the top level'}"
        except ValueError as error:
            return str(error)
        return None

    return first_miss


def _pointer(path: Sequence[str | int]) -> str:
    return "".join(f"/{part}" for part in path)
