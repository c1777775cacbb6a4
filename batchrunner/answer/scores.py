"""How sure a model was of its answer: by its own word in a field, or by its log-probabilities."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from numbers import Real
from typing import Any

from batchrunner.answer.checks import json_in
from batchrunner.core.call import BROKEN_OFF, Call
from batchrunner.core.text import lenient_json, split_thinking

Token = dict[str, Any]

_LEXEME = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*:)?|\[\s*\]|\{\s*\}|[\[\]{},]|[^\s\[\]{},"]+')
_CONTAINER = re.compile(r"[\[{]")


def stated(field: str, text: str) -> float | None:
    """The number that a JSON answer has at `field`."""
    try:
        value = json_in(text)
        for key in [field] if field in value else field.split("."):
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


def tokens_of(calls: Sequence[Call]) -> list[Token]:
    """The scored tokens of the last answer's pieces; none, unless every piece has them."""
    pieces: list[list[Token]] = []
    for call in reversed(calls):
        discarded = call.method in ("prompt", "token") and call.reply.outcome in BROKEN_OFF
        if not call.reply.text or discarded or call.reply.cause in ("missed", "token"):
            continue  # nothing of it is in the answer
        if not (tokens := [one for one in call.reply.logprobs if isinstance(one, dict)]):
            return []
        spelt, ends = _spelt(tokens)
        before, anchor, _ = spelt.partition(call.anchor) if call.anchor else ("", "", "")
        pieces.append(tokens[bisect_right(ends, len(before + anchor)) :] if anchor else tokens)
        if call.method is None:
            break
    return [token for piece in reversed(pieces) for token in piece]


def likelihood(field: str | None, text: str, tokens: Sequence[Token]) -> float | None:
    """The geometric mean of the tokens' probabilities.

    JSON's keys and punctuation are all but certain, so there only values count: those at `field`.
    """
    spelt, ends = _spelt(tokens)
    opens_with_the_answer = spelt.lstrip().startswith(text.lstrip()[:32])
    start = 0 if opens_with_the_answer else len(spelt) - len(split_thinking(spelt)[1])
    chosen: set[int] = set()
    if _is_structured(text):
        for path, first, last in _values(spelt, start):
            if field is None or f"{path}.".startswith(f"{field}."):
                chosen.update(range(bisect_right(ends, first), bisect_left(ends, last) + 1))
    elif field is None:
        chosen.update(range(start and bisect_right(ends, start), len(tokens)))
    scores = (as_score(tokens[at].get("logprob")) for at in chosen)
    logprobs = [min(value, 0.0) for value in scores if value is not None]
    return math.exp(sum(logprobs) / len(logprobs)) if logprobs else None


def _spelt(tokens: Sequence[Token]) -> tuple[str, list[int]]:
    """Their text, and where each ends. It differs from the answer where they split a character."""
    texts = [str(token.get("token") or "") for token in tokens]
    return "".join(texts), list(accumulate(map(len, texts)))


def _is_structured(text: str) -> bool:
    try:
        return isinstance(json_in(text), dict | list)
    except ValueError:
        return False


def _values(text: str, start: int) -> Iterator[tuple[str, int, int]]:
    """Each innermost value of the first JSON document: its dotted path, and its place."""
    opening = _CONTAINER.search(text, start)
    path: list[str | int] = []
    for found in _LEXEME.finditer(text, opening.start()) if opening else ():
        lexeme = found[0]
        if lexeme in ("{", "["):
            path.append(0 if lexeme == "[" else "")
        elif lexeme in ("}", "]"):
            path.pop()
        elif found[1]:
            path[-1] = _key(text[found.start() : found.start(1)])
        elif lexeme != ",":
            quoted = lexeme[0] == '"' and len(lexeme) > 2
            yield ".".join(map(str, path)), found.start() + quoted, found.end() - quoted
        elif isinstance(path[-1], int):
            path[-1] += 1
        if not path:
            return


def _key(quoted: str) -> str:
    try:
        return str(lenient_json(quoted.encode()))
    except ValueError:  # some servers spell half a character as \xe2
        return quoted
