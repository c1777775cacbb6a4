"""Prices, and amounts spent."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

Rate = Annotated[float, Meta(ge=0, le=1e9)]
_TOKEN_RATES = ("input", "output", "cached_input", "cache_write", "cache_write_1h")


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
