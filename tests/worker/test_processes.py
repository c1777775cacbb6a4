"""`run --processes N`: several workers that stop, spend and report as one."""

import os
import signal
import threading
import time

import pytest

from tests.support.provider import Say, error
from tests.worker.faults.helpers import await_line, ended, endings, jobs

DONE, QUEUED = ("succeeded", "finished"), ("queued", None)


@pytest.fixture
def go(provider):
    event = threading.Event()
    provider.default = Say(hold=event)
    yield event
    event.set()


def test_the_limit_and_the_concurrency_bind_them_together(queue, provider, go):
    queue.submit(jobs(30))

    with queue.start(processes=2, concurrency=5, limit=11, exclusive=True) as run:
        provider.wait_until(lambda: provider.in_flight == 5)
        assert len(queue.status().workers) == 2
        go.set()
        assert len(list(run)) == 11

    report = run.wait()
    assert (report.statuses, report.usage.calls) == ({"succeeded": 11}, 11)
    assert (report.stopped_by, report.remaining, provider.most_in_flight) == ("limit", 19, 5)
    assert report.ceilings in ({}, {"default": 5})  # never one worker's share


def test_a_rate_limit_binds_them_together(project, queue, provider, go):
    table = f'[endpoints.default]\nbase_url = "{provider.url}"\nrequests_per_minute = 1200'
    project.write("batchrunner.toml", table)
    queue.submit(jobs(44))

    with queue.start(processes=2, concurrency=4) as run:
        provider.wait_until(lambda: provider.in_flight == 4)
        both_at_work = time.monotonic()
        go.set()
        assert run.wait().statuses == {"succeeded": 44}

    assert time.monotonic() - both_at_work >= 37 * 0.05  # each may send one at once


def test_one_that_dies_is_taken_over_and_a_signal_stops_all(project, queue, provider, go):
    queue.submit(jobs(30))
    run = project.spawn("run", "--processes", "2", "--concurrency", "4", "--lease", "1h")
    provider.wait_until(lambda: provider.in_flight == 4)

    os.kill(queue.status().workers[0].pid, signal.SIGKILL)
    provider.wait_until(lambda: len(provider.seen) == 6)
    run.send_signal(signal.SIGTERM)
    await_line(run, "stopping")
    go.set()

    assert ended(run, 4).count("Ran ") == 1
    assert len({seen.prompt for seen in provider.seen[:6]}) == 4
    assert endings(queue)[DONE] == len(provider.seen) - 2


def test_a_hold_is_told_once(queue, provider, caplog):
    provider.default = error(401)
    queue.submit(jobs(30))

    report = queue.run(processes=2, concurrency=4)

    assert (report.exit_status, len(report.holds), endings(queue)) == (4, 1, {QUEUED: 30})
    assert caplog.text.count("did not accept the key") == 1


def test_a_runs_budget_binds_them_together(queue, provider):
    provider.default = Say(input_tokens=10, output_tokens=90)
    queue.submit(jobs(100), max_tokens=100)

    report = queue.run(processes=2, max_total_tokens=2000)

    assert report.stopped_by == "budget"
    assert 0 < 100 * len(provider.seen) <= 2000
