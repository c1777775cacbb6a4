"""What a server says of its limits: its rates in headers, and its context in `GET /models`."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import msgspec

from batchrunner.core.endpoint import Count, Listing
from batchrunner.pacing.allowances import Quota, Remaining

_LONGEST = 7 * 86400.0
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)(ms|s|m|h|d)")


class _Form(NamedTuple):
    """The names of the headers that tell of one limit."""

    remaining: str
    reset: str
    window: float | None = None  # seconds, for when there is no reset


def _x(limit: str, window: float) -> _Form:
    return _Form(f"x-ratelimit-remaining-{limit}", f"x-ratelimit-reset-{limit}", window)


def _anthropic(limit: str) -> _Form:
    return _Form(f"anthropic-ratelimit-{limit}-remaining", f"anthropic-ratelimit-{limit}-reset")


# xAI and Azure name neither a reset nor a window. A guess that is short costs only a 429.
_UNNAMED = 10.0
_REQUESTS = (_x("requests", _UNNAMED), _x("req-minute", 60), _anthropic("requests"))
_TOKENS = (
    _x("tokens", _UNNAMED),
    _x("tokens-minute", 60),  # Mistral, Cerebras
    _Form("x-ratelimitbysize-remaining-minute", "ratelimitbysize-reset", 60),  # Mistral
    _anthropic("tokens"),
)
_PARTS = (_anthropic("input-tokens"), _anthropic("output-tokens"))


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds to wait, if the server names them. `now` is the time since the epoch."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (seconds := _seconds(headers.get(name, ""), unit, now)) is not None:
            return min(seconds, _LONGEST) if seconds > 0 else 0.0
    return None


def quota_in(headers: Mapping[str, str], now: float) -> Quota | None:
    """What is left of the limits, if the headers say."""
    requests, tokens = _left(headers, _REQUESTS, now), _left(headers, _TOKENS, now)
    if not requests and not tokens:
        return None
    # A call's size is known only as input plus output, so a part matters once it is used up.
    parts = (_left(headers, [form], now) for form in _PARTS)
    return Quota(requests, next((part for part in parts if part and not part.amount), tokens))


def _left(headers: Mapping[str, str], forms: Iterable[_Form], now: float) -> Remaining | None:
    for form in forms:
        if (amount := headers.get(form.remaining, "")).isdecimal() and len(amount) < 19:
            named = headers.get(form.reset)
            reset = form.window if named is None else _reset(named[:64], now)
            return Remaining(int(amount), reset) if reset and reset > 0 else None
    return None


def _reset(value: str, now: float) -> float | None:
    """Seconds from a duration such as `6m0s`, an RFC 3339 time or a plain number."""
    if parts := _DURATION.findall(value):
        return sum(float(number) * _UNITS[unit] for number, unit in parts)
    try:
        return datetime.fromisoformat(value).timestamp() - now
    except (ValueError, OverflowError):
        return _seconds(value, 1.0, now)


def _seconds(value: str, unit: float, now: float) -> float | None:
    try:
        return float(value) * unit
    except ValueError:
        try:
            return parsedate_to_datetime(value).timestamp() - now
        except (ValueError, OverflowError):
            return None


class _Meta(msgspec.Struct):
    n_ctx: Count | None = None


class _Model(msgspec.Struct):
    id: str = ""
    owned_by: str | None = None
    max_model_len: Count | None = None
    meta: _Meta | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


def read_listings(body: bytes) -> dict[str, Listing]:
    """Each model's listing by its name; none, if the server answers in another form."""
    try:
        models = msgspec.json.decode(body, type=_Models).data
    except (ValueError, RecursionError):
        return {}
    return {
        model.id: Listing(
            model.owned_by or "", model.max_model_len or (model.meta or _Meta()).n_ctx
        )
        for model in models
    }


def listing_for(model: str, listings: dict[str, Listing]) -> Listing:
    # A server with one model, such as llama.cpp, answers to any name.
    if len(listings) == 1:
        return next(iter(listings.values()))
    return listings.get(model, Listing())
