"""What a call cost at a given price, and the most that it could."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchrunner.core.call import BROKEN_OFF, Reply
from batchrunner.core.media import Medium, media_in
from batchrunner.core.money import Price, Spend

# No tokenizer makes more tokens than bytes, so bytes bound text. These bound the rest.
_TEMPLATE_TOKENS = 64
_TOOL_PROMPT_TOKENS = 1_000  # what a provider adds to explain tools to its model
_IMAGE_TOKENS = 50_000  # what gpt-4o-mini may count; other models count a tenth of that at most
_PAGE_TOKENS = 10_000  # a dense page's text, and its picture
_GATEWAY_TIMEOUTS = (504, 524)  # the model behind may have run on
# Words in the names of the tools that a provider runs itself, on any protocol.
_HOSTED = ("search", "fetch", "code", "url", "maps", "mcp", "advisor", "image", "retrieval")


def cost_of(reply: Reply, price: Price) -> float | None:
    if reply.input_tokens is None or reply.output_tokens is None:
        return None
    cached = reply.cached_tokens or 0
    fresh, usd = reply.input_tokens - cached, 0.0
    if extra := reply.extra:
        written = extra.get("cache_write_tokens", 0)
        for_an_hour = min(written, extra.get("cache_write_1h_tokens", 0))
        fresh -= written
        usd += (written - for_an_hour) * price.write / 1e6 + for_an_hour * price.long_write / 1e6
        usd += extra.get("web_searches", 0) * price.web_searches / 1e3
        usd += extra.get("file_searches", 0) * price.file_searches / 1e3
    tokens = max(0, fresh) * price.input + cached * price.read + reply.output_tokens * price.output
    return usd + tokens / 1e6


def most_input_tokens(body: Any) -> int:
    """An upper bound on the input tokens of a request, in any protocol's form."""
    media = sum(_most_for(medium, body.get("model")) - medium.length for medium in media_in(body))
    return _TEMPLATE_TOKENS + _TOOL_PROMPT_TOKENS * ("tools" in body) + _bytes_in(body) + media


def worst_case(
    input_tokens: int, limit: int, price: Price | None, body: Mapping[str, Any] = {}
) -> Spend:
    """A hosted tool counts as often as the request allows, or once. What it reads has no bound."""
    usd = 0.0
    if price:
        rate = max(price.input, price.write, price.long_write * _caches_for_an_hour(body))
        usd = (input_tokens * rate + limit * price.output) / 1e6
        for name, uses in _hosted_tools(body):
            fee = price.file_searches if "file" in name else price.web_searches
            usd += uses * fee / 1e3 if "search" in name and "tool_search" not in name else 0
    return Spend(usd, input_tokens + limit)


def uses_hosted_tools(body: Mapping[str, Any]) -> bool:
    """Whether the provider runs tools of its own, so that a call may cost more than foreseen."""
    return any(_hosted_tools(body))


def unaccounted(reply: Reply, reserved: Spend) -> Spend:
    """What a call may have been billed beyond what it reported. A budget must go on counting it."""
    # The usage in a stream that broke off is a running total, not the bill.
    broke_off = reply.outcome in BROKEN_OFF or reply.outcome == "server_error"
    tokens = (reply.input_tokens or 0) + (reply.output_tokens or 0)
    status = reply.http_status or 0
    failed_at_once = status >= 500 and status not in _GATEWAY_TIMEOUTS and not reply.has_output
    if reply.unbilled or failed_at_once or not (reply.usage_missing or broke_off):
        return Spend()
    return Spend(max(0.0, reserved.usd - (reply.cost_usd or 0)), max(0, reserved.tokens - tokens))


def _hosted_tools(body: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Each one's name, and how often it may be used."""
    if "web_search_options" in body or "-search-" in str(body.get("model")):
        yield "web_search", 1
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            uses = tool.get("max_uses") or body.get("max_tool_calls")
            # Gemini names a tool by its key, and Anthropic gives the user's own no type.
            for name in (str(key).lower() for key in ([tool["type"]] if "type" in tool else tool)):
                if any(word in name for word in _HOSTED):
                    yield name, uses if isinstance(uses, int) and 0 < uses < 2**31 else 1


def _caches_for_an_hour(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("ttl") == "1h" or any(map(_caches_for_an_hour, value.values()))
    return isinstance(value, list) and any(map(_caches_for_an_hour, value))


def _most_for(medium: Medium, model: Any) -> int:
    if medium.pages is None:
        return _IMAGE_TOKENS
    return medium.pages * (_PAGE_TOKENS + _IMAGE_TOKENS * ("4o-mini" in str(model)))


def _bytes_in(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode())
    if isinstance(value, list):
        return sum(_bytes_in(item) + 1 for item in value)
    if isinstance(value, dict):
        return sum(len(key) + _bytes_in(item) + 1 for key, item in value.items())
    return len(str(value))
