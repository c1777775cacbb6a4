"""What providers' words mean: finish reasons, and an error in any provider's shape."""

import re
from typing import Any

from msgspec import Struct

from batchrunner.core.call import Cause, Outcome
from batchrunner.core.text import one_line, own_words

_WORDS: dict[Outcome, str] = {
    "finished": "stop completed complete end_turn eos eos_token",
    "stop_sequence": "stop_sequence",
    "tool_use": "tool_calls tool_call function_call tool_use",
    "output_limit": "length max_tokens max_output_tokens token_limit continuation",
    "context_full": "model_length model_context_window_exceeded",
    "refused": """
        content_filter content_filtered refusal guardrail_intervened sensitive error_toxic
        safety recitation language blocklist prohibited_content spii escalation model_armor
        image_safety image_prohibited_content image_recitation""",
    "server_error": """
        error abort aborted failed cancelled network_error insufficient_system_resource
        server_timeout reasoning_deadline_exceeded schema_enforcement_failed
        malformed_function_call malformed_tool_use malformed_model_output malformed_response
        unexpected_tool_call too_many_tool_calls missing_thought_signature no_image image_other""",
    "blocked": "pup_limited_disabled",
    # Only Anthropic's own protocol can resume a paused turn.
    "unknown_finish": "pause_turn",
}

FINISH_WORDS = {word: outcome for outcome, words in _WORDS.items() for word in words.split()}
# The provider's cap on one request, which is not the job's limit.
REQUEST_CAPS = frozenset({"continuation", "server_timeout"})
# What some servers write while the answer goes on.
NO_FINISH = frozenset({None, "", "null", "FINISH_REASON_UNSPECIFIED"})


class Sign:
    """Any of the `codes` gives this meaning, and so does any of the `phrases`, in lower case."""

    def __init__(self, outcome: Outcome, cause: Cause | None, codes: str, *phrases: str) -> None:
        self.meaning = outcome, cause
        self._codes = frozenset(codes.split())
        self._phrases = re.compile("|".join(phrases))

    def shown_by(self, codes: set[str], message: str) -> bool:
        return bool(codes & self._codes or self._phrases.search(message))


NO_CREDIT = Sign(
    "blocked",
    "credit",
    """insufficient_quota credit_balance_exhausted billing_not_active billing_error daily_quota
    billing_hard_limit_reached organization_spend_limit_exceeded project_spend_limit_exceeded
    organization_usage_limit_exceeded api_key_spend_limit_exceeded enforced_spend_limit_reached
    contract_spend_limit_reached exceeded_current_quota_error token_quota_reached arrearage
    budget_exceeded insufficient_user_quota payment_required 1113""",
    r"your credit balance is too low|specified (\w+ )?api usage limits",  # Anthropic
    r"(^|due to )insufficient (balance|credits)",  # DeepSeek, OpenRouter, Moonshot
    r"used all available credits|doesn't have any credits",  # xAI
    r"budget has been exceeded",  # LiteLLM
    r"^key limit exceeded",  # OpenRouter
)
BAD_KEY = Sign(
    "blocked",
    "key",
    """invalid_api_key authentication_error api_key_invalid unauthenticated invalidapikey
    wrong_api_key account_deactivated expired_key""",
    r"(incorrect|invalid) api[ _-]?(key|token)",  # xAI, Cohere
    r"api key (is )?(not valid|invalid|expired)",  # Gemini
    r"security token included in the request is (invalid|expired)",  # Bedrock
    r"organization has been disabled",  # Anthropic
)
REFUSAL = Sign(
    "refused",
    None,
    """content_filter content_policy_violation responsibleaipolicyviolation refusal invalid_prompt
    bio_policy cyber_policy misalignment_policy_violation image_content_policy_violation
    moderation_blocked content_filter_policy data_inspection_failed datainspectionfailed
    sensitivecontentdetected 1301""",
    r"(prompt|input|content|message|request)s? (was|were|is|has been) flagged",
    r"requires moderation",  # OpenRouter
    r"content management policy",  # Azure
    r"as a result of (our|the) safety system",  # OpenAI
    r"blocked by content filtering policy",  # Anthropic
    r"data may contain inappropriate content",  # DashScope
    r"content exists risk",  # DeepSeek
    r"rejected because it was considered high risk",  # Moonshot
    r"content violates usage guidelines",  # xAI
    r"violated guardrail policy",  # LiteLLM
)
# Not llama.cpp's "Context size has been exceeded.": that is too many calls at once, and the same
# prompt passes alone.
TOO_LONG = Sign(
    "context_full",
    None,
    """context_length_exceeded exceed_context_size_error context_window_exceeded
    model_context_window_exceeded too_many_prompt_tokens 1261""",
    r"maximum (context|prompt|(allowed )?input) (length|limit)",  # OpenAI, vLLM, xAI, OpenRouter
    r"context[ _](length|window)[ _]exceeded",  # gateways, quoting a code
    r"prompt token count of \d+ exceeds the limit",  # GitHub Copilot
    r"(prompt|input) (is )?too long",  # Anthropic, Ollama, Bedrock
    r"exceeds? (the )?(model'?s? )?context (limit|window|length)",
    r"exceeds the available context size",  # llama.cpp
    r"exceeds the maximum number of tokens allowed",  # Gemini
    r"(longer|greater) than the (model's context|context|maximum model) length",  # SGLang, vLLM
    r"loaded with (a )?context length of only",  # LM Studio
    r"reduce the length of the messages",  # Groq, Cerebras
    r"`inputs` tokens \+ `max_new_tokens` must be",  # Together, TGI
    r"input tokens exceed the configured limit",  # OpenAI
    r"too many (input tokens|tokens:)",  # Bedrock, Cohere
    r"exceeded model token limit",  # Moonshot
    r"context window exceeds limit",  # MiniMax
    r"range of input length should be",  # DashScope
    r"contextwindowexceedederror",  # LiteLLM
)
CUT = Sign(
    "output_limit",
    None,
    "",
    r"max_tokens or model output limit was reached",  # OpenAI
    r"max completion tokens reached|truncated to fit max_completion_tokens",  # Groq
    r"^token limit reached",  # OpenRouter
)
NO_MODEL = Sign(
    "blocked",
    "model",
    """model_not_found deploymentnotfound invalid_model model_decommissioned unknown_model
    model_not_supported model_not_available model_terms_required 1211""",
    r"\bmodel:? (\S+ )?(is |was )?(does not exist|not found|not exist)",
    r"invalid model\b|unknown model|not a valid model|no endpoints found for",
    r"supported api model names are",  # DeepSeek
    r"provided model identifier is invalid",  # Bedrock
    r"unable to access non-serverless model",  # Together
    r"model \S+ has been (decommissioned|deprecated)",  # Groq, OpenAI
    r"^no models loaded",  # LM Studio
)
NOT_ALLOWED = Sign(
    "blocked",
    "forbidden",
    "unsupported_country_region_territory",
    r"user location is not supported",  # Gemini
    r"organization must be verified",  # OpenAI
)
BUSY = Sign(
    "busy",
    None,
    """rate_limit_exceeded rate_limit_error rate_limited ramp_limit_exceeded slow_down
    server_is_overloaded overloaded_error engine_overloaded_error resource_exhausted unavailable
    unavailable_error too_many_requests throttling throttlingexception""",
    r"service tier capacity exceeded",  # Mistral
    r"^request was throttled",  # Replicate
)

# The first that shows counts.
AT_ANY_TIME = (NO_CREDIT, BAD_KEY, REFUSAL, TOO_LONG, CUT)
BEFORE_OUTPUT = (NO_MODEL, NOT_ALLOWED, BUSY)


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
