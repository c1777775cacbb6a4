"""An error in any provider's shape, and what it means."""

import re
from typing import Any

from msgspec import Struct

from batchrunner.core.call import Cause, Outcome
from batchrunner.core.text import one_line, own_words
from batchrunner.protocols.words import AT_ANY_TIME, BEFORE_OUTPUT, BUSY, CUT, NO_CREDIT

# A 404 for something that one job names, not for the path or the model.
_NO_OBJECT = re.compile(r"with id .* not found|file not found: |no such file|endpoints found that")
_SIZES = re.compile(r"limit:? ([\d,]{1,15})[,.] (?:used:? ~?[\d,]+, )?requested:? ~?([\d,]{1,15})")
_DELAY = re.compile(r"[0-9]{1,5}(?:\.[0-9]+)?s")


class Fault(Struct):
    """An error object, in whichever shape it came."""

    message: str = ""
    codes: tuple[str, ...] = ()  # the most specific first
    status: int | None = None  # the HTTP status that the body itself names
    retry_after: float | None = None


def fault_in(error: Any) -> Fault:
    if not isinstance(error, dict):
        return Fault(one_line(str(error), 2000))
    nested = [
        inner
        for key in ("innererror", "inner_error", "details", "metadata")
        for inner in (error[key] if isinstance(error.get(key), list) else [error.get(key)])
        if isinstance(inner, dict)
    ]
    codes = [
        code[:200]
        for part in (error, *nested)
        for key in ("code", "error_code", "error_type", "reason", "status", "type")
        if isinstance(code := part.get(key), str) and code != "error"
    ]
    number = str(error.get("code"))
    message = str(error.get("message") or error.get("detail") or error)
    retry_after = None
    for part in (error, *nested):
        match part:
            # Groq puts either the model's text here, or why there is none.
            case {"failed_generation": str(why)} if CUT.shown_by(set(), why[:80]):
                message += f": {why}"
            case {"raw": str(upstream)}:  # OpenRouter
                message += f": {upstream}"
            case {"retryDelay": str(delay)} if _DELAY.fullmatch(delay):  # Gemini
                retry_after = float(delay[:-1])
            case {"violations": quotas} if "PerDay" in str(quotas):  # Gemini
                codes.insert(0, "daily_quota")
    status = int(number) if re.fullmatch(r"[45][0-9][0-9]", number) else None
    return Fault(one_line(message, 2000), tuple(codes), status, retry_after)


def meaning(fault: Fault, status: int, *, began: bool) -> tuple[Outcome, Cause | None]:
    """The outcome of an error that came with this HTTP status, before or after output `began`."""
    codes = {code.lower() for code in fault.codes}
    message = own_words(fault.message.lower())
    in_body = status < 300
    if in_body:
        status = fault.status or 500

    if status == 402 or NO_CREDIT.shown_by(codes, message):
        return "blocked", "credit"
    if status in (401, 407):
        return "blocked", "key"
    # A rate limit's advice speaks of tokens, lengths and models too.
    words = "" if status == 429 else message
    for sign in AT_ANY_TIME if began else AT_ANY_TIME + BEFORE_OUTPUT:
        if sign.shown_by(codes, words):
            return _turned_away(status, message) if sign is BUSY else sign.meaning
    if began:
        return "server_error", None
    if status in (429, 498, 503, 529):  # Groq's 498 is a full tier
        return _turned_away(status, message)
    if in_body and status not in range(400, 500):
        return "server_error", None
    return _by_status(status, message)


def _turned_away(status: int, message: str) -> tuple[Outcome, Cause | None]:
    """Waiting is no use to a request that is larger than the whole limit."""
    if not (sizes := _SIZES.search(message)):
        return ("rejected" if status == 413 else "busy"), None
    limit, requested = (int("0" + size.replace(",", "")) for size in sizes.groups())
    if limit == 0:
        return "blocked", "credit"
    return ("rejected" if requested > limit else "busy"), None


def _by_status(status: int, message: str) -> tuple[Outcome, Cause | None]:
    if status == 403:
        return "blocked", "forbidden"
    if status in (404, 405) and not _NO_OBJECT.search(message):
        return "blocked", "model" if "model" in message else "path"
    if status in (408, 502, 504) or 520 <= status < 529:
        return "dropped", None
    return ("rejected" if status < 500 else "server_error"), None
