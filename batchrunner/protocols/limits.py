"""What a response's headers say about rate limits."""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from batchrunner.core.pacer import Quota

_LONGEST = 7 * 86400.0


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds to wait, if the server names them. `now` is the time since the epoch."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (seconds := _seconds(headers.get(name, ""), unit, now)) is not None:
            return min(seconds, _LONGEST) if seconds > 0 else 0.0
    return None


def quota_in(headers: Mapping[str, str], now: float) -> Quota | None:
    left = headers.get("x-ratelimit-remaining-requests", "")
    return Quota(int(left)) if left.isdecimal() else None


def _seconds(value: str, unit: float, now: float) -> float | None:
    try:
        return float(value) * unit
    except ValueError:
        try:
            return parsedate_to_datetime(value).timestamp() - now
        except (ValueError, OverflowError):
            return None
