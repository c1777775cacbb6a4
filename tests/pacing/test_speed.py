"""The rate that `status` and the progress line show is right, or not shown."""

import random
from bisect import bisect_right
from itertools import accumulate

import pytest

from batchrunner.pacing.speed import Speed
from tests.pacing.servers import Bucket, Slots, Unlimited
from tests.pacing.simulation import Simulation


def shown(endings, until):
    """The rate at each of a worker's ticks, by time."""
    speed, rates = Speed(), {}
    for now in (tick / 4 for tick in range(4 * until)):
        if ended := bisect_right(endings, now):
            speed.note(now, ended)
        if rate := speed.rate(now):
            rates[now] = rate
    return rates


@pytest.mark.parametrize(
    ("server", "seconds", "settings", "true_rate", "shown_by"),
    [
        (Unlimited(), 0.5, {"concurrency": 20}, 39, 8),
        (Unlimited(), 2, {"concurrency": 20}, 10, 15),
        (Unlimited(), 10, {"concurrency": 20}, 2, 45),
        (Slots(200, queues=True), 1, {}, 200, 20),
        (Bucket(20, 200), 0.5, {}, 20, 31),
        (Unlimited(), 1, {"requests_per_minute": 6}, 0.1, 45),
    ],
)
def test_it_is_right_from_the_time_it_is_shown(server, seconds, settings, true_rate, shown_by):
    run = Simulation(server, round(70 * true_rate) + 200, seconds, **settings)
    rates = shown(run.ended, 60)
    assert min(rates) <= shown_by
    assert all(rate == pytest.approx(true_rate, rel=0.25) for rate in rates.values()), rates


def test_it_is_not_shown_once_jobs_stop_ending():
    dice = random.Random(0)
    rates = shown(list(accumulate(dice.expovariate(50) for _ in range(1000))), 60)
    assert 20 < max(rates) < 30
