"""When two answers, or an answer and the truth, say the same, and how sure a score is."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal
from statistics import NormalDist
from typing import Any, Literal

import msgspec

from batchrunner.answer.checks import bare

Mark = Literal["right", "wrong", "ambiguous"]

LEVEL = 0.05  # the chance that an interval misses, or that luck passes for a difference

_FULL_STOPS = tuple(".\u3002\uff0e\uff61\u0964\u06d4")  # Latin, CJK, Devanagari and Urdu
_NUMBER = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,4})?")
_VERSION = re.compile(r"\d+\.(\d+)")
_UNROUNDED = Context(prec=MAX_PREC)
# Decimals, since a float forgets that it was written 3.10.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def value_in(text: str) -> Any:
    """The JSON that a text spells, or else the text."""
    try:
        return _decode(bare(text))
    except (ValueError, ArithmeticError, RecursionError):
        return text


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value).decode()


def gist(text: str, *, exact: bool = False) -> str:
    """What is left without case, spacing, a last full stop, and the ways of writing JSON.

    Numbers are equal by their value, unless they must be `exact`ly as written.
    """
    try:
        return _gist_of(_said(text), exact)
    except RecursionError:
        return _plain(text)


def mark(answer: str, truth: Any, accepted: Sequence[Any], exact: bool | None) -> Mark:
    """Whether `answer` is the truth, or one of the `accepted` answers if the truth lists some.

    With no word on `exact`, equal numbers that would be different versions are ambiguous.
    """
    said = gist(answer, exact=bool(exact))
    same = [one for one in (truth, *accepted) if gist(spelled(one), exact=bool(exact)) == said]
    if not same:
        return "wrong"
    unsure = exact is None and all(_is_another_version(answer, one) for one in same)
    return "ambiguous" if unsure else "right"


def interval(hits: int, trials: int) -> tuple[float, float] | None:
    """Wilson's, which unlike the usual one holds for few rows and for scores near 100%."""
    if not trials:
        return None
    z = NormalDist().inv_cdf(1 - LEVEL / 2)
    centre, whole = hits + z * z / 2, trials + z * z
    reach = z * math.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return max(0.0, (centre - reach) / whole), min(1.0, (centre + reach) / whole)


def chance_of_a_lead(wins: int, losses: int) -> float:
    """That equal sides would split their disputed rows so unevenly: McNemar's exact test."""
    rows = wins + losses
    ways = (log_choose(rows, fewer) for fewer in range(min(wins, losses) + 1))
    return min(1.0, 2 * sum(math.exp(way - rows * math.log(2)) for way in ways))


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _said(text: str) -> Any:
    return value_in(_plain(text))


def _gist_of(value: Any, exact: bool) -> str:
    if isinstance(value, dict):
        pairs = (f"{_plain(key)!r}:{_gist_of(item, exact)}" for key, item in value.items())
        return "{" + ",".join(sorted(pairs)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_gist_of(item, exact) for item in value) + "]"
    text = _plain(spelled(value))
    if not exact and _NUMBER.fullmatch(number := text.replace("\u2212", "-")):
        return str(_UNROUNDED.normalize(Decimal(number.replace(",", ""))) or 0)
    return repr(text)


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())
    text = " ".join(folded.split())
    return text[:-1].rstrip() if text.endswith(_FULL_STOPS) else text


def _is_another_version(answer: str, truth: Any) -> bool:
    """As 3.1 is to 3.10. A truth that came as a number is no version."""
    if not isinstance(truth, str):
        return False
    one, other = (_VERSION.fullmatch(spelled(_said(text))) for text in (answer, truth))
    return bool(one and other and one[1].lstrip("0") != other[1].lstrip("0"))
