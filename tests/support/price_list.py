"""A price list of the tests' own, since the one in genai-prices changes with each release."""

from datetime import UTC, time
from decimal import Decimal

import pytest
from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot, set_custom_snapshot

UNITS = "input_mtok output_mtok cache_read_mtok cache_write_mtok cache_write_1h_mtok".split()


def sheet(*rates, doubled_above=None, **fees):
    def rate(usd):
        usd = Decimal(str(usd))
        return (
            types.TieredPrices(usd, [types.Tier(doubled_above, 2 * usd)]) if doubled_above else usd
        )

    fees = {name: Decimal(usd) for name, usd in fees.items()}
    return types.ModelPrice(**dict(zip(UNITS, map(rate, rates), strict=False)), **fees)


def model(name, prices, **variants):
    keys = {"batch": "processing", "fast": "speed", "priority": "service_tier"}
    varied = [types.PriceVariant({keys[word]: word}, its) for word, its in variants.items()]
    more = {"context_window": 1_000_000, "price_variants": varied}
    return types.ModelInfo(name, types.ClauseEquals(name), prices=prices, **more)


def seller(name, prefix, *models):
    makes = types.ClauseStartsWith(prefix)
    url = rf"https://api\.{name}\.com"
    return types.Provider(name, name, url, model_match=makes, models=list(models))


DAYTIME = types.TimeOfDateConstraint(time(1, tzinfo=UTC), time(16, tzinfo=UTC))
SELLERS = [
    seller(
        "anthropic",
        "claude",
        model(
            "claude-sonnet-4-5",
            sheet(3, 15, 0.3, 3.75, 6, doubled_above=200_000, web_searches_kcount=12),
            batch=sheet(1.5, 7.5, 0.15, 1.875, 3, doubled_above=200_000),
        ),
        model(
            "claude-opus-4-5",
            sheet(5, 25, 0.5, 6.25, 10, web_searches_kcount=12),
            fast=sheet(15, 75, 1.5, 18.75, 30),
        ),
    ),
    seller(
        "openai",
        "gpt",
        model("gpt-4o", sheet(2, 10, 1), priority=sheet(3.4, 17, 1.7), batch=sheet(1, 5)),
    ),
    seller(
        "deepseek",
        "deepseek",
        model(
            "deepseek-chat",
            [
                types.ConditionalPrice(prices=sheet(0.5, 1, 0.1)),
                types.ConditionalPrice(DAYTIME, prices=sheet(1, 2, 0.2)),
            ],
        ),
    ),
]


@pytest.fixture(autouse=True, scope="session")
def price_list():
    """For this process only: a test that runs the command gives its prices in the config."""
    set_custom_snapshot(DataSnapshot(SELLERS, from_auto_update=False))
