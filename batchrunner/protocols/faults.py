"""What an error means. Gateways pass one provider's errors through another's protocol, so all
protocols share these tables.
"""

import re
from typing import Any

from msgspec import Struct

from batchrunner.core.call import Cause, Outcome
from batchrunner.core.text import one_line

_CREDIT_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "billing_error",
    "daily_quota",
    "billing_hard_limit_reached",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
}
_KEY_CODES = {"invalid_api_key", "authentication_error", "api_key_invalid", "unauthenticated"}
_MODEL_CODES = {"model_not_found", "deploymentnotfound", "invalid_model", "model_decommissioned"}
_REFUSAL_CODES = {
    "content_filter",
    "content_policy_violation",
    "responsibleaipolicyviolation",
    "refusal",
    "invalid_prompt",
    "bio_policy",
    "cyber_policy",
    "misalignment_policy_violation",
    "image_content_policy_violation",
}
_CONTEXT_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_BUSY_CODES = {
    "rate_limit_exceeded",
    "rate_limit_error",
    "ramp_limit_exceeded",
    "slow_down",
    "server_is_overloaded",
    "overloaded_error",
    "resource_exhausted",
    "unavailable",
    "unavailable_error",
}

_NO_CREDIT = re.compile(
    r"your credit balance is too low|^insufficient (?:balance|credits)"
    r"|specified (?:\w+ )?api usage limits"
)
_NO_MODEL = re.compile(
    r"\bmodel:? (?:\S+ )?(?:is |was )?(?:does not exist|not found|not exist)|invalid model\b"
    r"|unknown model|not a valid model|no endpoints found for"
)
# A 404 for something that one job names, not for the path or the model.
_NO_OBJECT = re.compile(r"with id .* not found|file not found: |no such file|endpoints found that")
# Validation errors quote the request, and a prompt's words must not be taken for the server's.
_QUOTED_INPUT = re.compile(r"""["']input["']:|input_value=""")
_MODERATED = re.compile(
    r"(?:prompt|input|content|message|request)s? (?:was|were|is|has been) flagged"
    r"|requires moderation|content management policy"
)
_TOO_LONG = re.compile(
    r"maximum context length|prompt is too long|exceed context limit"
    r"|exceeds the available context size|exceeds the maximum number of tokens allowed"
    r"|longer than the model's context length"
)
_ALL_REASONING = "max_tokens or model output limit was reached"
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
    for part in nested:
        match part:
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
    message = _QUOTED_INPUT.split(fault.message.lower(), 1)[0]
    in_body = status < 300
    if in_body:
        status = fault.status or 500

    if status == 402 or codes & _CREDIT_CODES or _NO_CREDIT.search(message):
        return "blocked", "credit"
    if status in (401, 407) or codes & _KEY_CODES:
        return "blocked", "key"
    if codes & _REFUSAL_CODES or (status in (400, 403) and _MODERATED.search(message)):
        return "refused", None
    if codes & _CONTEXT_CODES or _TOO_LONG.search(message):
        return "context_full", None
    if began:
        return "server_error", None
    if _ALL_REASONING in message:
        return "output_limit", None
    if codes & _MODEL_CODES or (status in (400, 404) and _NO_MODEL.search(message)):
        return "blocked", "model"
    # Groq calls a request that can never fit a rate limit too, with 413; its 498 is a full tier.
    if status in (429, 498, 503, 529) or (codes & _BUSY_CODES and status != 413):
        return "busy", None
    if in_body and status not in range(400, 500):
        return "server_error", None
    return _by_status(status, message)


def _by_status(status: int, message: str) -> tuple[Outcome, Cause | None]:
    if status == 403:
        return "blocked", "forbidden"
    if status in (404, 405) and not _NO_OBJECT.search(message):
        return "blocked", "model" if "model" in message else "path"
    if status in (408, 502, 504) or 520 <= status < 529:
        return "dropped", None
    return ("rejected" if status < 500 else "server_error"), None
