"""What a response's headers say about rate limits."""

import re
from collections.abc import Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime

from batchrunner.pacing.allowances import Quota, Remaining

_LONGEST = 7 * 86400.0
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)(ms|s|m|h|d)")
_OPENAI = "x-ratelimit-{field}-{limit}"
_ANTHROPIC = "anthropic-ratelimit-{limit}-{field}"


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds to wait, if the server names them. `now` is the time since the epoch."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (seconds := _seconds(headers.get(name, ""), unit, now)) is not None:
            return min(seconds, _LONGEST) if seconds > 0 else 0.0
    return None


def quota_in(headers: Mapping[str, str], now: float) -> Quota | None:
    """What is left of the limits, in OpenAI's headers or Anthropic's."""
    if "x-ratelimit-reset-requests" in headers or "x-ratelimit-reset-tokens" in headers:
        return Quota(*(_left(headers, _OPENAI, limit, now) for limit in ("requests", "tokens")))
    if "anthropic-ratelimit-requests-reset" not in headers:
        return None
    requests, both, *parts = (
        _left(headers, _ANTHROPIC, limit, now)
        for limit in ("requests", "tokens", "input-tokens", "output-tokens")
    )
    # A call's size is known only as input plus output, so a part matters once it is used up.
    return Quota(requests, next((part for part in parts if part and not part.amount), both))


def _left(headers: Mapping[str, str], form: str, limit: str, now: float) -> Remaining | None:
    amount = headers.get(form.format(limit=limit, field="remaining"), "")
    reset = _reset(headers.get(form.format(limit=limit, field="reset"), "")[:64], now)
    if amount.isdecimal() and len(amount) < 19 and reset is not None and reset > 0:
        return Remaining(int(amount), reset)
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
