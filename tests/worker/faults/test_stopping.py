"""Signals, deadlines, --limit and cancel."""

import signal

import pytest

from tests.support.provider import Say, error
from tests.worker.faults.helpers import (
    STORY,
    await_line,
    ended,
    endings,
    eventually,
    jobs,
    outcomes,
)

DONE, QUEUED = ("succeeded", "finished"), ("queued", None)


def start(project, provider, *flags, **options):
    worker = project.spawn("run", "--concurrency", 2, *flags, **options)
    provider.wait_until(lambda: provider.in_flight == 2)
    return worker


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_calls_finish_and_starts_no_other(project, queue, provider, go, number):
    provider.script("p0", Say("Whole.", hold=go))
    provider.script("p1", Say("Half", "output_limit", hold=go))
    queue.submit(jobs(5, on_length="continue"))
    worker = start(project, provider, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))

    worker.send_signal(number)
    await_line(worker, "topping")
    go.set()

    ended(worker, 4)
    assert endings(queue) == {DONE: 1, QUEUED: 4}
    assert outcomes(queue, "p1") == ["output_limit"]
    assert len(provider.seen) == 2
    assert queue.status().workers == []


def test_an_ignored_hangup_stays_ignored(project, queue, provider, go):
    provider.default = lambda seen: Say(hold=go)
    queue.submit(jobs(5))
    worker = start(
        project, provider, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )

    worker.send_signal(signal.SIGHUP)
    go.set()

    ended(worker, 0)
    assert endings(queue) == {DONE: 5}


@pytest.mark.both_databases
def test_a_second_signal_stops_at_once_and_costs_no_retry(project, queue, provider, go):
    provider.default = lambda seen: Say("So far", hold=go)
    queue.submit(jobs(3, max_retries=0))
    worker = start(project, provider, "--grace", 3600)

    worker.terminate()
    await_line(worker, "topping")
    worker.terminate()

    ended(worker, 4)
    assert endings(queue) == {QUEUED: 3}
    assert outcomes(queue, "p0") == ["interrupted"]
    go.set()
    assert queue.run().statuses == {"succeeded": 3}


def test_a_deadline_ends_calls_after_their_grace(queue, provider, go):
    provider.default = lambda seen: Say(hold=go)
    queue.submit(jobs(30))

    report = queue.run(max_time=0.5, grace=0.1)

    assert (report.stopped_by, report.exit_status, report.remaining) == ("deadline", 4, 30)
    assert endings(queue) == {QUEUED: 30}


def test_a_stop_does_not_wait_out_a_retry_after(queue, provider):
    provider.default = lambda seen: error(429, retry_after="300")
    queue.submit(jobs(3))
    with queue.start(watch=True) as run:
        eventually(lambda: run.wait(0).usage.calls)

    assert run.wait().exit_status == 4


@pytest.mark.both_databases
def test_limit_takes_that_many_jobs_to_their_end(queue, provider):
    provider.script("p0", STORY)
    provider.script("p1", error(429), Say("", drop="reset"), "At last.")
    queue.submit(jobs(20, on_length="continue", max_tokens=20))

    report = queue.run(limit=3)

    assert (report.stopped_by, report.exit_status) == ("limit", 4)
    assert endings(queue) == {DONE: 3, QUEUED: 17}
    assert {seen.prompt for seen in provider.seen} == {"p0", "p1", "p2"}
    assert queue.run(limit=17).exit_status == 0


def test_limit_gives_a_blocked_jobs_place_to_another(queue, provider):
    def answer(seen):
        return error(404, code="model_not_found") if seen.body["model"] == "nope" else "Fine."

    provider.default = answer
    queue.submit(jobs(5, "bad", model="nope") + jobs(9))

    assert queue.run(limit=4).statuses == {"succeeded": 4}


@pytest.mark.both_databases
@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_cancel_and_delete_end_calls_in_flight(project, queue, provider, go, action):
    provider.default = lambda seen: Say("So far", hold=go)
    queue.submit(jobs(5), batch="b")
    run = queue.start(concurrency=2)
    provider.wait_until(lambda: provider.in_flight == 2)

    assert getattr(queue, action)("b") == 5

    assert run.wait().exit_status == 0
    provider.wait_until(lambda: provider.in_flight == 0)
    assert len(provider.seen) == 2
    kept = action == "cancel"
    assert project.sql("select status from results") == [("cancelled",)] * 5 * kept
    assert project.sql("select outcome, late from calls") == [("interrupted", False)] * 2 * kept
