import itertools
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from batchrunner.config import Config
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint, Listing, traits_of
from batchrunner.core.money import Price, cost_of, worst_case
from batchrunner.money.prices import Prices
from tests.support.provider import Raw, Say, error

URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta",
    "deepseek": "https://api.deepseek.com/v1",
    "x-ai": "https://api.x.ai/v1",
    "groq": "https://api.groq.com/openai/v1",
}
LOCAL = "http://127.0.0.1:4000/v1"
# Input, of which cached and written to the cache, and output; some on either side of a tier.
USAGES = [(10, 0, 0, 5), (9000, 4000, 1000, 700), (200_000, 0, 0, 9), (200_001, 5, 7, 9)]
USAGES += [(500_000, 300_000, 0, 8000)]


def at(hour):
    return datetime(2027, 1, 15, hour, 30, tzinfo=UTC)


def described(owner="", **settings):
    endpoint = Endpoint(**settings)
    return endpoint, traits_of(endpoint, Listing(owner), None)


@pytest.mark.parametrize("seller", URLS)
def test_costs_equal_those_of_genai_prices(seller):
    where = described(base_url=URLS[seller])
    models = next(provider.models for provider in providers if provider.id == seller)
    compared = 0
    for hour in (2, 12, 20):
        prices = Prices(Config(), at(hour).timestamp)
        for model, (read, cached, written, output) in itertools.product(models, USAGES):
            if price := prices.find(*where, model.id, read):
                reply = Reply("finished", input_tokens=read, output_tokens=output)
                reply.cached_tokens, reply.extra = cached, {"cache_write_tokens": written}
                usage = Usage(
                    input_tokens=read,
                    output_tokens=output,
                    cache_read_tokens=cached,
                    cache_write_tokens=written,
                )
                theirs = calc_price(
                    usage, model.id, provider_id=seller, genai_request_timestamp=at(hour)
                )
                assert cost_of(reply, price) == pytest.approx(float(theirs.total_price)), model.id
                assert cost_of(reply, price) <= worst_case(read, output, price).usd + 1e-12
                compared += 1
    assert compared > len(models) * len(USAGES)


def test_a_price_follows_the_clock_and_a_worst_case_looks_ahead():
    now = 0
    prices, where = Prices(Config(), lambda: now), described(base_url=URLS["deepseek"])
    found, highest = [], []
    for hour in range(24):
        now = at(hour).timestamp()
        found.append(prices.find(*where, "deepseek-chat", 10).output)
        highest.append(prices.highest(*where, "deepseek-chat", 10).output)
    assert len(set(found)) == 2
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
