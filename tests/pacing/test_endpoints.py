"""Pacing over real sockets."""

import operator
import threading
import time
from contextlib import closing

import pytest

from tests.support.provider import Provider, Say, error


def configure(project, **endpoints):
    tables = (
        f'[endpoints.{name}]\nbase_url = "{server.url}"\n{settings}\n'
        for name, (server, settings) in endpoints.items()
    )
    project.write("batchrunner.toml", "".join(tables))


def jobs(count, endpoint="default"):
    return [{"prompt": f"{endpoint} {n}", "endpoint": endpoint} for n in range(count)]


def note_arrivals(provider, reply):
    times = []
    provider.default = lambda seen: times.append(time.monotonic()) or reply(len(times))
    return times


@pytest.mark.parametrize(
    ("settings", "reply"),
    [
        ("", error(429, retry_after="300")),
        ("requests_per_minute = 0.1", "OK"),
        ("tokens_per_minute = 1", "OK"),
    ],
)
def test_a_throttled_endpoint_holds_up_no_other(project, provider, queue, settings, reply):
    with closing(Provider()) as slow:
        slow.default = lambda seen: reply
        configure(project, slow=(slow, settings))
        queue.submit(jobs(100, "slow") + jobs(100))
        with queue.start(concurrency=4):
            project.wait_for(
                "select count(*) from results where endpoint = 'default' and status = 'succeeded'",
                [(100,)],
            )
        assert len(slow.seen) <= 24


@pytest.mark.parametrize("busy", [error(429), error(429, retry_after="300")])
def test_a_throttled_model_holds_up_no_other(project, provider, queue, busy):
    provider.default = lambda seen: busy if seen.body["model"] == "slow" else "OK"
    queue.submit([{"prompt": f"job {n}"} for n in range(200)], model=["slow", "free"])
    with queue.start():
        project.wait_for("select count(*) from results where status = 'succeeded'", [(200,)])
    assert len(provider.seen) < 200 + 100


@pytest.mark.both_databases
def test_live_workers_share_a_configured_limit(project, provider, queue):
    configure(project, default=(provider, "max_concurrency = 6"))
    provider.default = lambda seen: Say(delay=0.05)
    queue.submit(jobs(1500))

    def watch(runs):
        """Whether every worker made calls, and the most in flight, over the next 60."""
        before = [run.wait(0).usage.calls for run in runs]
        provider.most_in_flight, sent = 0, len(provider.seen)
        provider.wait_until(lambda: len(provider.seen) >= sent + 60)
        after = [run.wait(0).usage.calls for run in runs]
        return min(map(operator.sub, after, before)) > 10, provider.most_in_flight

    with queue.start() as one, queue.start() as other:
        # Each takes a moment to notice the other.
        assert (True, 6) in (watch([one, other]) for _ in range(20))


def test_requests_per_minute_spaces_calls(project, provider, queue):
    configure(project, default=(provider, "requests_per_minute = 1200"))
    queue.submit(jobs(11))
    assert queue.run().seconds >= 10 * 0.05


def test_no_job_is_sent_before_the_reset_that_the_headers_name(provider, queue):
    first = Say(headers={"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1s"})
    times = note_arrivals(provider, lambda number: first if number == 1 else "OK")
    queue.submit(jobs(3))
    began = time.monotonic()
    assert queue.run(concurrency=1).statuses == {"succeeded": 3}
    assert times[1] - began >= 1


def test_concurrency_is_where_the_run_starts(provider, queue):
    go_on = threading.Event()
    provider.default = lambda seen: Say(hold=go_on)
    queue.submit(jobs(80))
    with queue.start(concurrency=40) as run:
        provider.wait_until(lambda: provider.in_flight == 40)
        go_on.set()
        run.wait()
    assert provider.most_in_flight == 40


def test_a_run_says_which_limit_it_waits_for(project, provider, queue):
    configure(project, default=(provider, "requests_per_minute = 1"))
    queue.submit(jobs(3))
    with queue.start() as run:
        while not (waits := run.wait(0.05).waiting_for):
            pass
    assert waits == ["the rate limit of 'default'"]
