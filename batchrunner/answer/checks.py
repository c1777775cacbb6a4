"""Checks and confidence: tests of a whole answer, which need none of the user's code."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import msgspec

from batchrunner.core.call import BROKEN_OFF, Call, Judgement
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Check, Confidence, Policy, Request, wants_json
from batchrunner.core.text import one_line

MAX_MISS = 1000  # characters of a check's message that are kept

_FENCED = re.compile(r"\s*```(?:json)?[ \t]*\r?\n(.*)```\s*", re.DOTALL | re.IGNORECASE)
_NOT_STRICT = frozenset({"oneOf", "allOf", "not", "if", "patternProperties"})


def response_format(schema: dict[str, Any]) -> dict[str, Any]:
    """What `--schema` asks of the server. Strict mode rejects a schema that is not closed."""
    strict = schema.get("type") == "object" and _closed(schema)
    wrapped = {"name": "answer", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": wrapped}


def checks_of(request: Request, policy: Policy) -> tuple[Check, ...]:
    """The job's own checks, after the one that a request for JSON implies."""
    if policy.schema is not None:
        return (Check(json_schema=policy.schema), *policy.checks)
    if not wants_json(request):
        return policy.checks
    wrapped = request["response_format"].get("json_schema")
    schema = wrapped.get("schema") if isinstance(wrapped, dict) else None
    return (Check(json_schema=schema if isinstance(schema, dict) else {}), *policy.checks)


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


def json_in(text: str) -> Any:
    """The answer as JSON; a single code fence around it is allowed. Raises ValueError."""
    fenced = _FENCED.fullmatch(text)
    try:
        return msgspec.json.decode(fenced[1] if fenced else text)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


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
    return _validator(msgspec.json.encode(schema))(value)


def score(rule: Confidence, text: str, calls: Sequence[Call]) -> float | None:
    """The confidence that a field or the log-probabilities give, or None if there is none."""
    if rule.field is None:
        return _geometric_mean(calls)
    try:
        value = json_in(text)
        for key in [rule.field] if rule.field in value else rule.field.split("."):
            value = value[key]
    except (ValueError, LookupError, TypeError):
        return None
    return as_score(value)


def as_score(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, float | Real):  # Real: NumPy's too
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except OverflowError:
        return None


def shortfall(rule: Confidence, judgement: Judgement) -> str | None:
    """How the score falls short of the rule's minimum, if it does."""
    if judgement.score is None:
        return f"no score: {judgement.no_score}"
    return f"{judgement.score:.4g} against {rule.min:g}" if judgement.score < rule.min else None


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

    try:
        validator = jsonschema_rs.validator_for(msgspec.json.decode(schema), retriever=no_remote)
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


def _closed(schema: Any) -> bool:
    if isinstance(schema, list):
        return all(map(_closed, schema))
    if not isinstance(schema, dict):
        return True
    if not _NOT_STRICT.isdisjoint(schema):
        return False
    kind = schema.get("type")
    if "properties" in schema or "object" in (kind if isinstance(kind, list) else [kind]):
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not isinstance(properties, dict) or not isinstance(required, list):
            return False
        if schema.get("additionalProperties") is not False or any(
            name not in required for name in properties
        ):
            return False
    return all(map(_closed, schema.values()))


def _geometric_mean(calls: Sequence[Call]) -> float | None:
    """Over the pieces of the last answer, back to the call that began it."""
    logprobs: list[float] = []
    for call in reversed(calls):
        discarded = call.method in ("prompt", "token") and call.reply.outcome in BROKEN_OFF
        if not call.reply.text or discarded or call.reply.cause in ("missed", "token"):
            continue  # nothing of it is in the answer
        if not (tokens := call.reply.logprobs):
            return None  # the other pieces cannot speak for this one
        scores = (as_score(token.get("logprob")) for token in tokens if isinstance(token, dict))
        logprobs += [min(value, 0.0) for value in scores if value is not None]
        if call.method is None:
            break
    return math.exp(sum(logprobs) / len(logprobs)) if logprobs else None
