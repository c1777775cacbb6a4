import itertools
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from batchrunner.config import Config
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint, Listing, traits_of
from batchrunner.core.money import Price
from batchrunner.money.costs import uses_hosted_tools, worst_case
from batchrunner.money.prices import Prices
from tests.support.provider import Raw, Say, error

URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "deepseek": "https://api.deepseek.com/v1",
}
LOCAL = "http://127.0.0.1:4000/v1"
# Some are on either side of a tier.
USAGES = [
    {"input_tokens": 10, "output_tokens": 5},
    {"input_tokens": 9000, "output_tokens": 700, "cache_read_tokens": 4000},
    {"input_tokens": 200_000, "output_tokens": 9, "cache_write_tokens": 1000},
    {"input_tokens": 200_001, "output_tokens": 9, "cache_read_tokens": 5, "cache_write_tokens": 7},
]
HOUR_LONG = {"cache_write_tokens": 800, "cache_write_1h_tokens": 500, "web_searches": 3}
USAGES.append({"input_tokens": 900, "output_tokens": 1} | HOUR_LONG)


def at(hour):
    return datetime(2027, 1, 15, hour, 30, tzinfo=UTC)


def described(owner="", **settings):
    endpoint = Endpoint(**settings)
    return endpoint, traits_of(endpoint, Listing(owner), None)


def used(input_tokens=0, output_tokens=0, cache_read_tokens=None, **extra):
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return Reply("finished", **counts, cached_tokens=cache_read_tokens, extra=extra)


@pytest.mark.parametrize(
    ("seller", "model", "context"),
    [
        ("anthropic", "claude-sonnet-4-5", {}),
        ("anthropic", "claude-sonnet-4-5", {"processing": "batch"}),
        ("anthropic", "claude-opus-4-5", {"speed": "fast"}),
        ("openai", "gpt-4o", {"service_tier": "priority"}),
        ("openai", "gpt-4o", {"processing": "batch"}),
        ("deepseek", "deepseek-chat", {}),
    ],
)
def test_costs_equal_those_of_genai_prices(seller, model, context):
    where = (*described(base_url=URLS[seller]), model)
    via = context.get("processing", "live")
    for hour, usage in itertools.product((2, 20), USAGES if seller == "anthropic" else USAGES[:4]):
        prices = Prices(Config(), at(hour).timestamp)
        asked = {"genai_request_timestamp": at(hour), "price_context": context}
        theirs = calc_price(Usage(**usage), model, provider_id=seller, **asked)
        cost = prices.cost(*where, used(**usage, **context), via)
        assert cost == pytest.approx(float(theirs.total_price))

        body = context | {"tools": [{"type": "web_search_20250305", "max_uses": 3}]}
        body["system"] = [{"text": "", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
        price = prices.highest(*where, usage["input_tokens"], body, via)
        assert cost <= worst_case(usage["input_tokens"], usage["output_tokens"], price, body).usd


@pytest.mark.parametrize(
    ("own", "endpoint", "served", "via", "cost"),
    [
        (None, {}, {"service_tier": "flex"}, "live", 5),  # which the list lacks
        (None, {}, {"service_tier": "scale"}, "live", 10),
        (None, {}, {"service_tier": "priority"}, "batch", 5),
        (None, {}, {"web_searches": 100, "file_searches": 400}, "batch", 5 + 1 + 1),
        (None, {"batch_discount": 0.2}, {}, "batch", 8),
        (Price(0, 100), {}, {"service_tier": "priority"}, "live", 170),
        (Price(0, 100), {"dialect": "groq"}, {"service_tier": "flex"}, "live", 100),
        (Price(0, 100), {}, {"web_searches": 100}, "batch", 51),
        (Price(0, 100, web_searches=0), {}, {"web_searches": 100}, "live", 100),
    ],
)
def test_what_the_list_and_the_config_leave_unsaid(own, endpoint, served, via, cost):
    prices = Prices(Config(prices={"gpt-4o": own} if own else {}))
    where = described(base_url=URLS["openai"], **endpoint)
    reply = used(output_tokens=10**6, **served)
    assert prices.cost(*where, "gpt-4o", reply, via) == pytest.approx(cost)


@pytest.mark.parametrize(
    ("body", "searches"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 5}]}, 5),
        ({"tools": [{"type": "web_search"}], "max_tool_calls": 2}, 2),
        ({"tools": [{"googleSearch": {}}]}, 1),
        ({"web_search_options": {}}, 1),
        ({"tools": [{"type": "code_interpreter"}]}, 0),
        ({"tools": [{"type": "function", "function": {"name": "search"}}]}, None),
        ({"tools": [{"name": "search", "input_schema": {}}]}, None),
        ({"tools": [{"functionDeclarations": [{"name": "search"}]}]}, None),
    ],
)
def test_a_providers_tool_is_reserved_by_its_stated_bound(body, searches):
    assert worst_case(0, 0, Price(1, 1, web_searches=1000), body).usd == (searches or 0)
    assert uses_hosted_tools(body) == (searches is not None)


def test_a_price_follows_the_clock_and_a_worst_case_looks_ahead():
    now = 0
    prices, where = Prices(Config(), lambda: now), described(base_url=URLS["deepseek"])
    found, highest = [], []
    for hour in range(24):
        now = at(hour).timestamp()
        found.append(prices.find(*where, "deepseek-chat", 10).output)
        highest.append(prices.highest(*where, "deepseek-chat", 10).output)
    assert found == [1] + [2] * 15 + [1] * 8
    assert highest[:-1] == [max(pair) for pair in itertools.pairwise(found)]


@pytest.mark.parametrize(
    ("settings", "priced"),
    [
        ({"base_url": URLS["openai"]}, True),
        ({"base_url": "https://gateway.example.com/v1"}, True),
        ({"base_url": LOCAL, "dialect": "openai"}, True),
        ({"base_url": LOCAL, "base_url_env": "OPENAI_BASE_URL"}, True),
        ({"base_url": LOCAL, "base_url_env": "OPENAI_BASE_URL", "owner": "vllm"}, False),
        ({"base_url": "https://gpu.example.com/v1", "owner": "llamacpp"}, False),
        ({"base_url": URLS["anthropic"]}, False),
        ({"base_url": LOCAL}, False),
        ({"base_url": "http://[::1]:8000/v1"}, False),
        ({"base_url": "http://192.168.1.5/v1"}, False),
        ({"base_url": "http://gpu-box:8000/v1"}, False),
        ({"base_url": "http://llm.default.svc.cluster.local/v1"}, False),
    ],
)
def test_a_self_hosted_server_has_no_list_price(settings, priced):
    assert bool(Prices(Config()).find(*described(**settings), "gpt-4o", 10)) == priced


def test_the_config_beats_the_list_and_an_unknown_model_has_no_price():
    prices = Prices(Config(prices={"gpt-4o": Price(1, 2)}))
    where = described(base_url=URLS["openai"])
    assert prices.find(*where, "gpt-4o", 10) == Price(1, 2)
    assert prices.find(*where, "no-such-model", 10) is None


def test_a_local_run_does_not_import_the_price_list(provider, db):
    script = (
        "import sys, batchrunner; queue = batchrunner.Queue(); queue.submit([{'prompt': 'a'}]);"
        "print(queue.run().usage.calls, 'genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"False"]


@pytest.mark.both_databases
def test_cost_on_calls_results_and_status(project, provider, queue):
    project.write("batchrunner.toml", "[prices.m]\ninput = 1e6\noutput = 2e6\ncached_input = 1e5")

    def billed(**usage):
        choice = {"message": {"content": "OK"}, "finish_reason": "stop"}
        counts = {"prompt_tokens": 10, "completion_tokens": 1}
        return Raw(200, {"choices": [choice], "usage": counts | usage})

    provider.script("plain", error(429), Say(output_tokens=3))
    provider.script("cut", Say("So", "output_limit", output_tokens=5))
    provider.script("cached", billed(prompt_tokens_details={"cached_tokens": 10}))
    provider.script("own figure", billed(cost=0.5))
    provider.script("silent", Say(usage=False))
    costs = {"plain": 16, "cut": 20, "cached": 3, "own figure": 0.5, "silent": None}
    queue.submit([{"id": name, "prompt": name} for name in costs], batch="b")
    queue.submit([{"id": "unlisted", "prompt": "a"}], batch="other", model="unlisted")

    assert queue.run().usage.cost_usd == 39.5

    found = dict(project.sql("select custom_id, cost_usd from results"))
    assert found == costs | {"unlisted": None}
    assert project.sql("select sum(cost_usd), count(cost_usd) from calls") == [(39.5, 4)]
    assert queue.status("other").batches[0].usage.cost_usd is None
    queue.submit([{"prompt": str(n)} for n in range(5)], batch="b")
    (batch,) = queue.status("b").batches
    assert (batch.usage.cost_usd, batch.forecast_usd) == (39.5, 79)
    assert batch.usage_by_outcome["output_limit"].cost_usd == 20


@pytest.mark.parametrize(("served", "cost"), [("flex", 5), ("priority", 20), ("default", 10)])
def test_a_call_is_priced_at_the_tier_that_served_it(project, provider, queue, served, cost):
    project.write("batchrunner.toml", "[prices.m]\ninput = 1e6\noutput = 0")
    choice = {"message": {"content": "OK"}, "finish_reason": "stop"}
    counts = {"prompt_tokens": 10, "completion_tokens": 1}
    provider.default = Raw(200, {"choices": [choice], "usage": counts, "service_tier": served})
    queue.submit([{"prompt": "p"}], service_tier="flex")
    assert queue.run().usage.cost_usd == cost


@pytest.mark.parametrize(("tier", "calls"), [("flex", 1), ("priority", 0)])
def test_a_budget_reserves_for_a_dearer_tier(project, provider, queue, tier, calls):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 1e6")
    queue.submit([{"prompt": "p"}], service_tier=tier, max_tokens=10)
    queue.run(max_cost=15)
    assert len(provider.seen) == calls
