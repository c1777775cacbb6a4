"""Limits that nobody told the worker of, in simulated time."""

from itertools import pairwise

import pytest

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.allowances import Size
from batchrunner.pacing.pacer import Pacers
from tests.pacing.servers import (
    RETRY_AFTER,
    Bucket,
    Closed,
    FixedWindow,
    Flaky,
    SlidingWindow,
    Slots,
    TokenQuotas,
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
    assert run.pacers.at_ceiling is None


@each_limit
@each_retry_after
@pytest.mark.parametrize("count", [15, 20])
@pytest.mark.parametrize("seconds", [0.05, 2])
def test_a_few_calls_a_minute(limit, retry_after, count, seconds):
    run = Simulation(limit(count, 60), 300, seconds, retry_after=retry_after)
    assert run.rate >= 0.9 * count / 60
    assert run.share_turned_away < 0.15


@each_retry_after
@pytest.mark.parametrize("gap", [1, 4])
@pytest.mark.parametrize("seconds", [0.05, 1.3, 2])
@pytest.mark.parametrize("jitter", [0, 0.02])
def test_a_least_gap_between_calls(retry_after, gap, seconds, jitter):
    run = Simulation(SlidingWindow(1, gap), 150, seconds, retry_after=retry_after, jitter=jitter)
    assert run.rate * gap >= 0.85
    assert run.share_turned_away < 0.15


@pytest.mark.parametrize("seed", range(8))
def test_first_calls_that_overtake_each_other_do_not_hide_a_slow_limit(seed):
    run = Simulation(SlidingWindow(1, 4), 100, 2, jitter=0.02, seed=seed)
    assert run.rate * 4 >= 0.85
    assert run.share_turned_away < 0.15


@each_limit
@pytest.mark.parametrize("seed", [2, 5, 8, 11, 23])
def test_calls_that_overtake_one_turned_away_give_no_false_measure(limit, seed):
    run = Simulation(limit(15, 60), 200, 0.05, jitter=0.02, seed=seed)
    assert run.rate >= 0.9 * 15 / 60
    assert run.share_turned_away < 0.15


@each_limit
@pytest.mark.parametrize("count", [3, 15])
@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_meets_a_limit_twice_is_not_blamed_for_it(limit, count, seed):
    assert not Simulation(limit(count, 60), 100, 0.05, jitter=0.002, seed=seed).failed


@pytest.mark.parametrize("bad", [[0], [150], [299], range(295, 299), range(7, 300, 60)])
@pytest.mark.parametrize("server", [Unlimited, lambda: Bucket(5, 5)])
def test_a_job_that_is_always_turned_away_fails_in_the_end(server, bad):
    run = Simulation(server(), 300, bad=dict.fromkeys(bad), to_the_end=True)
    assert run.failed == set(bad)
    assert run.now < 300


@each_retry_after
@pytest.mark.parametrize("span", [10, 60])
@pytest.mark.parametrize("quotas", [(1000, 25_000), (25_000, 1000)])
def test_separate_quotas_for_input_and_output_tokens(retry_after, span, quotas):
    server = TokenQuotas(*quotas, span)
    run = Simulation(server, 600, 2, noise=0.6, spread=0.6, used=1000, retry_after=retry_after)
    assert run.rate >= 0.85 * 2
    assert run.share_turned_away < 0.15


@pytest.mark.parametrize("retry_after", [None, 1, 30, 86_400])
@pytest.mark.parametrize("bad", [range(5), range(1, 6), range(3, 8), range(7, 300, 60), range(15)])
def test_jobs_that_are_always_turned_away_slow_no_others(bad, retry_after):
    alone = Simulation(Unlimited(), 300 - len(bad))
    run = Simulation(Unlimited(), 300, bad=dict.fromkeys(bad, retry_after))
    assert run.now < alone.now + 1.5


def test_one_job_told_to_wait_a_day_pauses_no_other_under_a_real_limit():
    run = Simulation(Bucket(5, 5), 500, retry_after="exact", bad={250: 86_400})
    assert run.rate >= 0.9 * 5


def test_what_bad_jobs_did_to_the_pace_is_forgiven():
    pacer = Pacers(Endpoint(), None, 100).of("m")
    pacer.settle(pacer.depart(0, Size(), 100), Reply("finished"), 0, None)
    for job in range(12):
        pacer.settle(pacer.depart(job, Size(), job), Reply("busy"), job, None)
    assert pacer.slots(100) < 4
    pacer.settle(pacer.depart(100, Size(), 0), Reply("busy", cause="own"), 100, None)
    assert pacer.slots(100) >= 16


@pytest.mark.parametrize(("jitter", "seed"), [(0.0005, 101), (0.0005, 71), (0.03, 75), (0.03, 7)])
def test_forgiving_in_the_middle_of_a_burst_starts_no_long_pause(jitter, seed):
    noise = [0.002, 0.02, 0.2][seed % 3]
    run = Simulation(Bucket(30, 30), 300, retry_after=0.2, jitter=jitter, noise=noise, seed=seed)
    assert max(after - before for before, after in pairwise(run.admitted)) < 1
    assert run.rate >= 0.9 * 30


def test_calls_are_spaced_when_even_one_in_flight_is_too_many():
    run = Simulation(SlidingWindow(30, 1), 900, seconds=0.001)
    assert run.rate >= 27
    assert run.share_turned_away < 0.1


@pytest.mark.parametrize(("count", "turned_away"), [(1, 0.3), (2, 0.25), (8, 0.15), (50, 0.15)])
def test_a_limit_on_calls_at_once(count, turned_away):
    run = Simulation(Slots(count, queues=False), 200 + 50 * count, seconds=2, noise=0.6)
    assert run.rate >= 0.9 * count / 2
    assert run.share_turned_away < turned_away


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
    assert run.pacers.at_ceiling is None


@pytest.mark.parametrize("seconds", [0.3, 10, 25])
def test_a_server_with_one_slot_is_kept_busy_but_never_queued_into_a_timeout(seconds):
    run = Simulation(Slots(1, queues=True), 600, seconds, noise=0.5)
    assert run.most_in_flight <= 64
    assert max(run.latencies) < 600
    assert run.rate * seconds > 0.95
