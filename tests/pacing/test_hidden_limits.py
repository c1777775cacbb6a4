"""Limits that nobody told the worker of, in simulated time."""

import pytest

from tests.pacing.servers import (
    RETRY_AFTER,
    Bucket,
    Closed,
    FixedWindow,
    Flaky,
    SlidingWindow,
    Slots,
    Unlimited,
)
from tests.pacing.simulation import Simulation

each_limit = pytest.mark.parametrize(
    "limit", [lambda count, span: Bucket(count / span, count), FixedWindow, SlidingWindow]
)
each_retry_after = pytest.mark.parametrize("retry_after", RETRY_AFTER)


@each_limit
@each_retry_after
@pytest.mark.parametrize("rate", [30, 100])
def test_a_rate_limit_is_filled_with_few_calls_turned_away(limit, retry_after, rate):
    run = Simulation(limit(rate, 1), 30 * rate, retry_after=retry_after)
    assert run.rate >= 0.9 * rate
    assert run.share_turned_away < 0.1
    assert run.pacer.at_ceiling is None


@each_limit
@each_retry_after
def test_twenty_calls_a_minute(limit, retry_after):
    run = Simulation(limit(20, 60), 200, retry_after=retry_after)
    assert run.rate >= 0.9 * 20 / 60
    assert run.share_turned_away < (0.3 if retry_after == "none" else 0.15)


def test_calls_are_spaced_when_even_one_in_flight_is_too_many():
    run = Simulation(SlidingWindow(30, 1), 900, seconds=0.001)
    assert run.rate >= 27
    assert run.share_turned_away < 0.1


@pytest.mark.parametrize("count", [8, 50])
def test_a_limit_on_calls_at_once(count):
    run = Simulation(Slots(count, queues=False), 60 * count, seconds=2, noise=0.6)
    assert run.rate >= 0.9 * count / 2
    assert run.share_turned_away < 0.15


@each_retry_after
def test_calls_turned_away_at_random_do_not_bring_the_run_to_a_standstill(retry_after):
    assert Simulation(Flaky(0.1), 1000, retry_after=retry_after).rate > 10


def test_an_outage_is_not_hammered_and_the_pace_comes_back():
    run = Simulation(Closed(1, 121), 20_000)
    assert run.turned_away < 100
    assert run.now < 121 + 60


@pytest.mark.parametrize("seconds", [1, 5])
def test_retry_after_pauses_the_endpoint_and_no_herd_follows(seconds):
    run = Simulation(Closed(0.9, 1 + seconds), 500, retry_after="whole")
    after = [at for at in run.admitted if at > 0.9]
    assert run.turned_away <= 64  # those that had left before the first was turned away
    assert after[0] >= 1 + seconds
    assert after[9] - after[0] > 0.1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0.02, 1.0])
def test_uneven_answers_do_not_stop_the_rise(noise, seed):
    run = Simulation(Unlimited(), 3000, seconds=5, noise=noise, seed=seed)
    assert run.most_in_flight == 1024
    assert run.admitted[-1] < 10 * 5


def test_the_rise_stops_where_more_in_flight_brings_no_more_answers():
    run = Simulation(Slots(50, queues=True), 5000, seconds=2, noise=0.5)
    assert run.rate >= 0.9 * 50 / 2
    assert run.most_in_flight <= 256
    assert run.pacer.at_ceiling is None


@pytest.mark.parametrize("seconds", [0.3, 10, 25])
def test_a_server_with_one_slot_is_kept_busy_but_never_queued_into_a_timeout(seconds):
    run = Simulation(Slots(1, queues=True), 600, seconds, noise=0.5)
    assert run.most_in_flight <= 64
    assert max(run.latencies) < 600
    assert run.rate * seconds > 0.95
