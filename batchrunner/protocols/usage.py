"""Reading `usage` in OpenAI's two protocols, with what other providers have added to it."""

from typing import Any, NamedTuple

from batchrunner.core.parameters import Object

_TICKS_PER_USD = 10**10


class Tokens(NamedTuple):
    """As the server gave them, so not yet known to be numbers."""

    input: Any  # includes `cached` and `written`
    output: Any  # includes `reasoning`
    cached: Any = None
    reasoning: Any = None
    written: Any = None


def tokens_in(usage: Object, input_name: str, output_name: str) -> Tokens:
    used, made = usage.get(input_name), usage.get(output_name)
    details = usage.get(f"{input_name}_details") or {}
    cached = details.get("cached_tokens")
    for name in ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"):
        cached = usage.get(name) if cached is None else cached
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    reasoning = (usage.get(f"{output_name}_details") or {}).get("reasoning_tokens")
    # Some count the cache, the audio or the reasoning only in the total.
    total = usage.get("total_tokens")
    if used and total and (surplus := total - used - (made or 0)) > 0:
        of_input = (cached or 0) + (written or 0), details.get("audio_tokens")
        if surplus in of_input and surplus != reasoning:
            used += surplus
        else:
            made, reasoning = total - used, reasoning or surplus
    return Tokens(used, made, cached, reasoning, written)


def searches_in(usage: Object) -> Any:
    """In Anthropic's form, which gateways pass on."""
    match usage:
        case {"server_tool_use": {"web_search_requests": searches}}:
            return searches
    return None


def cost_in(usage: Object) -> float | None:
    """The provider's own figure, in USD."""
    match usage:
        case {  # OpenRouter, with the user's own key: `cost` is only its fee
            "is_byok": True,
            "cost_details": {"upstream_inference_cost": int(upstream) | float(upstream)},
        }:
            return float(upstream + (usage.get("cost") or 0))
        case {"is_byok": True}:
            return None
        case (
            {"cost": int(cost) | float(cost)}  # OpenRouter, LiteLLM
            | {"cost": {"total_cost": int(cost) | float(cost)}}  # Perplexity
            | {"estimated_cost": int(cost) | float(cost)}  # DeepInfra
        ):
            return cost
        case {"cost_in_usd_ticks": int(ticks)}:  # xAI
            return ticks / _TICKS_PER_USD
    return None
