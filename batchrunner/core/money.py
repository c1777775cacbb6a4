"""What a call cost, and the most that it could."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from batchrunner.core.call import BROKEN_OFF, Reply
from batchrunner.core.media import Medium, media_in

Rate = Annotated[float, Meta(ge=0, le=1e9)]
_TOKEN_RATES = ("input", "output", "cached_input", "cache_write", "cache_write_1h")

# No tokenizer makes more tokens than bytes, so bytes bound text. These bound the rest.
_TEMPLATE_TOKENS = 64
_TOOL_PROMPT_TOKENS = 1_000  # what a provider adds to explain tools to its model
_IMAGE_TOKENS = 50_000  # what gpt-4o-mini may count; other models count a tenth of that at most
_PAGE_TOKENS = 10_000  # a dense page's text, and its picture
_GATEWAY_TIMEOUTS = (504, 524)  # the model behind may have run on


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """USD for a million tokens, and for a thousand searches."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    web_searches: Rate = 10.0  # at OpenAI and Anthropic
    file_searches: Rate = 2.5  # at OpenAI

    @property
    def read(self) -> float:
        return self.input if self.cached_input is None else self.cached_input

    @property
    def write(self) -> float:
        return self.input if self.cache_write is None else self.cache_write

    @property
    def long_write(self) -> float:
        return 2 * self.input if self.cache_write_1h is None else self.cache_write_1h

    def times(self, factor: float) -> "Price":
        """A tier or a discount changes the price of tokens, and no fee."""
        rates = ((name, getattr(self, name)) for name in _TOKEN_RATES)
        return replace(self, **{name: rate * factor for name, rate in rates if rate})


class Spend(Struct, frozen=True, gc=False):
    usd: float = 0.0
    tokens: int = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.usd + other.usd, self.tokens + other.tokens)


def cost_of(reply: Reply, price: Price) -> float | None:
    if reply.input_tokens is None or reply.output_tokens is None:
        return None
    cached = reply.cached_tokens or 0
    written = (reply.extra or {}).get("cache_write_tokens") or 0
    return (
        max(0, reply.input_tokens - cached - written) * price.input
        + cached * (price.input if price.cached_input is None else price.cached_input)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + reply.output_tokens * price.output
    ) / 1e6


def discounted(price: Price, share_off: float) -> Price:
    return price.times(1 - share_off)


def most_input_tokens(body: Any) -> int:
    """An upper bound on the input tokens of a request, in any protocol's form."""
    media = sum(_most_for(medium, body.get("model")) - medium.length for medium in media_in(body))
    return _TEMPLATE_TOKENS + _TOOL_PROMPT_TOKENS * ("tools" in body) + _bytes_in(body) + media


def worst_case(input_tokens: int, limit: int, price: Price | None) -> Spend:
    usd = 0.0
    if price:
        usd = (input_tokens * max(price.input, price.cache_write or 0) + limit * price.output) / 1e6
    return Spend(usd, input_tokens + limit)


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
