"""Limits from flags, the config and headers, in simulated time."""

import json
from bisect import bisect_left

import pytest

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.allowances import Quota, Remaining, Size, size_of
from batchrunner.pacing.pacer import Pacers
from batchrunner.protocols.limits import quota_in, retry_after
from tests.pacing.servers import Announcing, Bucket, Slots, Unlimited
from tests.pacing.simulation import Simulation

NOON = 1_800_014_400  # 2027-01-15T12:00:00Z


def busiest_minute(run):
    return max(bisect_left(run.admitted, at + 60) - n for n, at in enumerate(run.admitted))


def test_concurrency_is_the_start_and_the_ceiling_even_where_it_only_queues():
    run = Simulation(Slots(1, queues=True), 1000, concurrency=100)
    assert run.admitted[99] == run.admitted[0]
    assert run.most_in_flight == 100
    assert run.latencies[-1] == pytest.approx(100 * 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("server", "jobs", "settings", "reported"),
    [
        (Unlimited(), 200, {"concurrency": 8}, 8),
        (Unlimited(), 200, {"max_concurrency": 20}, 20),
        (Unlimited(), 20_000, {}, 1024),
        (Unlimited(), 8, {"concurrency": 8}, None),
        (Unlimited(), 200, {"concurrency": 8, "requests_per_minute": 300}, None),
        (Bucket(10, 10), 200, {"concurrency": 8}, None),
    ],
)
def test_the_ceiling_is_reported_only_if_it_was_the_bottleneck(server, jobs, settings, reported):
    assert Simulation(server, jobs, **settings).pacers.at_ceiling == reported


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("limit", [1.5, 30, 6000])
def test_requests_per_minute(limit, workers):
    share = limit / workers
    run = Simulation(Unlimited(), int(share) + 50, requests_per_minute=limit, workers=workers)
    assert busiest_minute(run) <= share + 1
    assert run.rate * 60 >= 0.95 * share
    assert run.longest_held < 1


@pytest.mark.parametrize(("workers", "share"), [(1, 12), (3, 4), (20, 1)])
def test_max_concurrency_is_shared_and_beats_the_flag(workers, share):
    run = Simulation(Unlimited(), 100, max_concurrency=12, concurrency=50, workers=workers)
    assert run.most_in_flight == share


@pytest.mark.parametrize("workers", [1, 2])
def test_tokens_reserved_but_not_used_are_given_back(workers):
    run = Simulation(
        Unlimited(), 3000, noise=0, size=Size(50, 1950), tokens_per_minute=60_000, workers=workers
    )
    calls_a_minute = 60_000 / workers / 100
    assert 0.9 * calls_a_minute <= busiest_minute(run) <= calls_a_minute
    assert run.rate * 60 >= 0.8 * calls_a_minute
    assert run.longest_held < 1


@pytest.mark.parametrize("real", [300, 1500, 8000])
def test_photos_fill_a_limit_in_tokens_whatever_the_model_counts_for_one(real):
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}
    fields = {"messages": [{"role": "user", "content": [photo]}]}
    size, limit = size_of(fields, len(json.dumps(fields)), real), 100 * real
    run = Simulation(
        Unlimited(), 300, 2, noise=0, size=size, used=2 * real, tokens_per_minute=limit
    )
    assert run.rate * 60 >= 0.85 * 50
    assert busiest_minute(run) <= 50


def test_a_configured_limit_binds_all_the_models_of_a_server():
    pacers = Pacers(Endpoint(requests_per_minute=6), None, 100)
    pacers.of("one").depart(0, Size(), 1)
    assert pacers.of("other").wait(1, Size()) == 9


def test_a_request_larger_than_the_token_limit_goes_alone():
    run = Simulation(Unlimited(), 3, size=Size(2500, 2500), used=5000, tokens_per_minute=1000)
    assert run.admitted == pytest.approx([0, 60, 120], abs=1)


@pytest.mark.parametrize(("outcome", "waits"), [("dropped", True), ("rejected", False)])
def test_a_call_with_no_usage_keeps_its_tokens_only_if_it_may_have_run(outcome, waits):
    pacer = Pacers(Endpoint(tokens_per_minute=1000), None, 100).of("m")
    reply = Reply(outcome, http_status=200 if waits else 400)
    pacer.settle(pacer.depart(0, Size(900), 1), reply, 1, None)
    assert (pacer.wait(1, Size(900)) > 0) == waits


def test_a_limit_in_the_headers_is_never_run_into():
    run = Simulation(Announcing(200, 20), 1000)
    assert run.turned_away == 0
    assert run.rate >= 0.95 * 10


def test_announced_tokens_count_the_calls_sent_since_and_never_hold_past_a_minute():
    pacer = Pacers(Endpoint(), None, 100).of("m")
    first, _ = pacer.depart(0, Size(100), 1), pacer.depart(0, Size(400), 1)
    pacer.settle(first, Reply("finished"), 1, Quota(tokens=Remaining(500, reset=86_400)))
    assert pacer.wait(1, Size(100)) == 0
    assert pacer.wait(1, Size(101)) == pytest.approx(59, abs=0.1)
    assert pacer.slots(1) == 1
    assert pacer.wait(61, Size(10**9)) == 0


def openai(left, reset):
    return {"x-ratelimit-remaining-requests": left, "x-ratelimit-reset-requests": reset}


def anthropic(limit, left, reset):
    stem = f"anthropic-ratelimit-{limit}"
    return {f"{stem}-remaining": left, f"{stem}-reset": f"2027-01-15T12:00:{reset}Z"}


@pytest.mark.parametrize(
    ("headers", "quota"),
    [
        ({}, None),
        (openai("59", "6m0s"), Quota(Remaining(59, 360))),
        (openai("0", "1h2m3.5s"), Quota(Remaining(0, 3723.5))),
        (openai("1", "250ms"), Quota(Remaining(1, 0.25))),
        (openai("1", "7"), Quota(Remaining(1, 7))),
        (
            {"x-ratelimit-remaining-tokens": "900", "x-ratelimit-reset-tokens": "2s"},
            Quota(tokens=Remaining(900, 2)),
        ),
        (
            anthropic("requests", "4", "09") | anthropic("tokens", "8000", "30"),
            Quota(Remaining(4, 9), Remaining(8000, 30)),
        ),
        (
            anthropic("requests", "4", "09")
            | anthropic("tokens", "8000", "30")
            | anthropic("output-tokens", "0", "20"),
            Quota(Remaining(4, 9), Remaining(0, 20)),
        ),
        (openai("-1", "1s"), None),
        (openai("9" * 5000, "1s"), None),
        (openai("0", "nan"), None),
        (openai("0", "soon"), None),
    ],
)
def test_reading_rate_limit_headers(headers, quota):
    assert quota_in(headers, NOON) == quota


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Fri, 15 Jan 2027 12:00:30 GMT"}, 30),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "inf"}, 7 * 86400),
        ({"retry-after": "later"}, None),
    ],
)
def test_reading_retry_after(headers, seconds):
    assert retry_after(headers, NOON) == seconds
