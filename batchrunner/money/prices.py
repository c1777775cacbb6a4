"""Finding a model's price: in the config, or else in the data that genai-prices bundles."""

import ipaddress
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from batchrunner.config import Config
from batchrunner.core.call import CallVia, Reply
from batchrunner.core.dialects import Habits
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.money import Price
from batchrunner.money.costs import cost_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")
# A built-in endpoint is still that provider when its variable points at a gateway.
_BUILT_IN = {
    "OPENAI_BASE_URL": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "google",
}
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
}
# Charges on every call that a Price cannot hold. No figure is better than one too low.
_OTHER_CHARGES = ("requests_kcount", "output_reasoning_mtok")
_LONGEST_CALL = 3600

# How a call is served, where that changes its price: a key and a value of genai-prices' context.
_Variant = tuple[str, str]
_BATCH = ("processing", "batch")
# Times the standard price, for a model of which the list has no such variant.
_USUALLY = {"batch": 0.5, "flex": 0.5, "priority": 2.0, "fast": 2.0, "ultrafast": 6.0}

# Each price applies to calls with more input tokens than its number. The highest comes first.
_Tiers = list[tuple[int, Price]]


class Prices:
    """genai-prices picks the rates, once a minute. Its `calc_price` would take 0.1 ms a call."""

    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._configured = config.prices
        self._clock = clock
        self._tiers: dict[tuple[object, ...], _Tiers] = {}
        self._stale_at = 0.0

    def find(
        self,
        endpoint: Endpoint,
        traits: Traits,
        model: str,
        input_tokens: int = 0,
        via: CallVia = "live",
    ) -> Price | None:
        """The usual price of a call with this much input, or None if it is unknown."""
        return self._price(endpoint, traits, model, input_tokens, _variant({}, traits, via))

    def cost(
        self, endpoint: Endpoint, traits: Traits, model: str, reply: Reply, via: CallVia = "live"
    ) -> float | None:
        """The provider's own figure, or else the usage at the tier and speed that served it."""
        if reply.cost_usd is not None or reply.input_tokens is None:
            return reply.cost_usd
        variant = _variant(reply.extra or {}, traits, via)
        price = self._price(endpoint, traits, model, reply.input_tokens, variant)
        return cost_of(reply, price) if price else None

    def highest(
        self,
        endpoint: Endpoint,
        traits: Traits,
        model: str,
        input_tokens: int,
        body: Mapping[str, Any] = {},
        via: CallVia = "live",
    ) -> Price | None:
        """The most that a call sent now may be charged. An off-peak rate can end before the call
        does, and a cheaper tier that it asks for may not be the one that serves."""
        prices = {
            self._price(endpoint, traits, model, input_tokens, variant, later)
            for variant in {_variant(body, traits, via), _variant({}, traits, via)}
            for later in (0, _LONGEST_CALL)
        }
        return _dearest([price for price in prices if price]) if len(prices) > 1 else prices.pop()

    def _price(
        self,
        endpoint: Endpoint,
        traits: Traits,
        model: str,
        input_tokens: int,
        variant: _Variant | None,
        later: float = 0,
    ) -> Price | None:
        if variant == _BATCH and endpoint.batch_discount is not None:
            usual = self._price(endpoint, traits, model, input_tokens, None, later)
            return usual and usual.times(1 - endpoint.batch_discount)
        if (own := self._configured.get(model)) and not variant:
            return own
        if (now := self._clock()) >= self._stale_at:  # some prices change with the hour or date
            self._tiers.clear()
            self._stale_at = now - now % 60 + 60
        key = (endpoint.base_url, endpoint.base_url_env, traits.dialect, model, variant, later)
        if (tiers := self._tiers.get(key)) is None:
            listed = _listed(endpoint, traits.habits, model)
            when = datetime.fromtimestamp(now + later, UTC)
            tiers = self._tiers[key] = _tiers(own, listed, variant, when)
        for above, price in tiers:
            if input_tokens > above:
                return price
        return None


def listed_window(endpoint: Endpoint, traits: Traits, model: str) -> int | None:
    """A hosted model's context window, by the price list."""
    listed = _listed(endpoint, traits.habits, model)
    return listed.context_window if listed else None


def _variant(said: Mapping[str, Any], traits: Traits, via: CallVia) -> _Variant | None:
    """From a request's body, or from what a reply says beside its text."""
    if via == "batch":
        return _BATCH
    if said.get("speed") == "fast":
        return "speed", "fast"
    tier = said.get("service_tier") or said.get("serviceTier")
    if tier and traits.habits.prices_tiers and str(tier) in _USUALLY:
        return "service_tier", tier
    return None


def _dearest(prices: list[Price]) -> Price:
    rates = (
        (p.input, p.output, p.read, p.write, p.long_write, p.web_searches, p.file_searches)
        for p in prices
    )
    return Price(*map(max, zip(*rates, strict=True)))


def _tiers(
    own: Price | None, listed: "ModelInfo | None", variant: _Variant | None, when: datetime
) -> _Tiers:
    usual = _tiers_in(vars(listed.get_prices(when))) if listed else []
    factor = _USUALLY[variant[1]] if variant else 1.0
    context = dict([variant] if variant else [])
    if listed and usual and any(one.when == context for one in listed.price_variants or ()):
        varied = _tiers_in(vars(listed.get_prices(when, context)))
        if not own:
            return varied
        factor = varied[-1][1].output / (usual[-1][1].output or 1)
    return [(above, price.times(factor)) for above, price in ([(-1, own)] if own else usual)]


def _tiers_in(sheet: Mapping[str, Any]) -> _Tiers:
    rates = {
        ours: sheet[theirs] for ours, theirs in _RATES.items() if sheet.get(theirs) is not None
    }
    if not rates.keys() >= {"input", "output"} or any(map(sheet.get, _OTHER_CHARGES)):
        return []
    steps = {-1, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))}
    return [
        (above, Price(**{name: _rate_above(rate, above) for name, rate in rates.items()}))
        for above in sorted(steps, reverse=True)
    ]


def _rate_above(rate: Any, tokens: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


def _listed(endpoint: Endpoint, habits: Habits, model: str) -> "ModelInfo | None":
    for provider, url in _sellers(endpoint, habits):
        from genai_prices.data_snapshot import get_snapshot  # a quarter of a second

        with suppress(LookupError):
            found = get_snapshot().find_provider(model.lower(), provider, url)
            return found.find_model(model.lower(), all_providers=get_snapshot().providers)
    return None


def _sellers(endpoint: Endpoint, habits: Habits) -> Iterator[tuple[str | None, str | None]]:
    """Ways to tell whose prices apply, by name or by URL. With neither, the model's maker's do."""
    if habits.self_hosted:
        return
    named = habits.seller or _BUILT_IN.get(endpoint.base_url_env or "")
    public = not _is_private(urlsplit(endpoint.base_url or "").hostname or "")
    if public:
        yield None, endpoint.base_url
    if public or named:
        yield named, None


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_SUFFIXES)
