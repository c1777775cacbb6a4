"""Finding a model's price: in the config, or else in the data that genai-prices bundles."""

import ipaddress
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from batchrunner.config import Config
from batchrunner.core.call import Reply
from batchrunner.core.dialects import Habits
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.money import Price, dearest

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")
# A built-in endpoint is still that provider when its variable points at a gateway.
_BUILT_IN = {
    "OPENAI_BASE_URL": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "google",
}
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Charges on every call that a Price cannot hold. No figure is better than one too low.
_OTHER_CHARGES = ("requests_kcount", "output_reasoning_mtok")
_LONGEST_CALL = 3600
# A service tier's price over the standard one, by the first pattern that the model's name holds.
_PRIORITY = {
    r"gpt-5\.5": 2.5,
    r"gemini|gpt-5-mini|o4-mini": 1.8,
    r"gpt-4\.1(?!-nano)|\bo3\b": 1.75,
    r"gpt-4o": 1.7,
    r"": 2.0,
}
_SERVICE_TIERS = {
    "flex": {r"": 0.5},
    "priority": _PRIORITY,
    "fast": _PRIORITY,
    "ultrafast": {r"gpt-6\.2": 3.0, r"": 6.0},
}

# Each price applies to calls with more input tokens than its number. The highest comes first.
_Tiers = list[tuple[int, Price]]


class Prices:
    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._configured = config.prices
        self._clock = clock
        self._tiers: dict[tuple[object, ...], _Tiers] = {}
        self._stale_at = 0.0

    def find(
        self, endpoint: Endpoint, traits: Traits, model: str, input_tokens: int, later: float = 0
    ) -> Price | None:
        """The price of a call with this much input, or None if it is unknown."""
        if price := self._configured.get(model):
            return price
        if (now := self._clock()) >= self._stale_at:  # some prices change with the hour or date
            self._tiers.clear()
            self._stale_at = now - now % 60 + 60
        key = (endpoint.base_url, endpoint.base_url_env, traits.dialect, model, later)
        if (tiers := self._tiers.get(key)) is None:
            listed = _listed(endpoint, traits.habits, model)
            tiers = self._tiers[key] = _tiers_of(listed, now + later) if listed else []
        for above, price in tiers:
            if input_tokens > above:
                return price
        return None

    def charged(self, endpoint: Endpoint, traits: Traits, model: str, reply: Reply) -> Price | None:
        """The price of this reply, at the service tier that it names."""
        if reply.input_tokens is None:
            return None
        price = self.find(endpoint, traits, model, reply.input_tokens)
        tier = reply.extra and reply.extra.get("service_tier")
        return _times(price, _premium(tier, traits, model)) if price and tier else price

    def highest(
        self,
        endpoint: Endpoint,
        traits: Traits,
        model: str,
        input_tokens: int,
        body: Mapping[str, Any] = {},
    ) -> Price | None:
        """The most that a call sent now may be charged: an off-peak rate can end before it does."""
        now = self.find(endpoint, traits, model, input_tokens)
        then = self.find(endpoint, traits, model, input_tokens, _LONGEST_CALL)
        price = dearest(now, then) if now and then and now != then else now
        # A cheaper tier that was asked for may not be the one that serves.
        premium = _premium(body.get("service_tier") or body.get("serviceTier"), traits, model)
        return _times(price, premium) if price and premium > 1 else price


def _premium(tier: object, traits: Traits, model: str) -> float:
    by_model = _SERVICE_TIERS.get(str(tier), {}) if traits.habits.prices_tiers else {}
    return next((times for names, times in by_model.items() if re.search(names, model)), 1.0)


def _times(price: Price, factor: float) -> Price:
    return Price(*(rate and rate * factor for rate in msgspec.structs.astuple(price)))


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


def _tiers_of(model: "ModelInfo", when: float) -> _Tiers:
    sheet = vars(model.get_prices(datetime.fromtimestamp(when, UTC)))
    rates = [sheet.get(name) for name in _RATES]
    if None in rates[:2] or any(sheet.get(name) for name in _OTHER_CHARGES):
        return []
    steps = {-1, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    return [
        (above, Price(*(_rate_above(rate, above) for rate in rates)))
        for above in sorted(steps, reverse=True)
    ]


def _rate_above(rate: Any, tokens: int) -> Any:
    if rate is None:
        return None
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
