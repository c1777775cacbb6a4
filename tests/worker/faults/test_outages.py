"""Wrong settings and failing servers leave jobs queued, and cost few calls."""

import itertools
import re

import pytest

from tests.support.postgres import free_port
from tests.support.provider import Provider, Raw, Say, error
from tests.worker.faults.helpers import endings, eventually, jobs, outcomes

DONE, QUEUED = ("succeeded", "finished"), ("queued", None)
BAD_GATEWAY = Raw(502, "<h1>Bad Gateway</h1>", content_type="text/html")
FORBIDDEN = error(403, "Forbidden.")
PROBED = 4 + 2 + 5  # those in flight, the rest of a crowd of three, and the probes


@pytest.mark.parametrize(
    ("reply", "fix", "most_calls"),
    [
        (error(401, "Incorrect API key."), "LLM_API_KEY", 4 + 1),
        (error(403, "Bad key.", "invalid_api_key"), "LLM_API_KEY", 4 + 1),
        (error(402, "Pay up."), "out of credit", 4 + 1),
        (error(429, "Quota.", "insufficient_quota"), "out of credit", 4 + 1),
        (error(404, "The model `m` does not exist."), "does not know the model 'm'", PROBED),
        (Raw(404, "Not Found", content_type="text/plain"), "no such path", PROBED),
        (FORBIDDEN, "forbids the model 'm'", PROBED),
        (Raw(403, "<h1>Denied</h1>", content_type="text/html"), "forbids the model 'm'", PROBED),
    ],
)
def test_a_wrong_setting_is_said_once_and_burns_nothing(
    queue, provider, caplog, reply, fix, most_calls
):
    provider.default = lambda seen: reply
    queue.submit(jobs(50))

    report = queue.run(concurrency=4)

    assert (report.stopped_by, report.exit_status) == ("blocked", 4)
    assert endings(queue) == {QUEUED: 50}
    assert len(provider.seen) <= most_calls
    (hold,) = report.holds
    assert fix in hold
    assert queue.status().batches[0].holds == [hold]
    assert sum(fix in str(record.msg) for record in caplog.records) == 1

    provider.default = lambda seen: "Mended."
    assert queue.run().statuses == {"succeeded": 50}


def test_healthy_endpoints_and_models_go_on(project, queue, provider):
    project.write(
        "batchrunner.toml", f'[endpoints.dead]\nbase_url = "http://127.0.0.1:{free_port()}/v1"\n'
    )
    provider.default = lambda seen: (
        error(404, code="model_not_found") if seen.body["model"] == "nope" else "Fine."
    )
    queue.submit(jobs(30, "a", endpoint="dead", model="m") + jobs(30, "b", model="nope") + jobs(30))

    report = queue.run(patience=0.3)

    assert endings(queue) == {DONE: 30, QUEUED: 60}
    assert len(report.holds) == 2


def test_a_403_where_other_jobs_pass_is_the_jobs_own(queue, provider):
    provider.default = lambda seen: FORBIDDEN if seen.prompt.startswith("bad") else "Fine."
    queue.submit(jobs(5) + jobs(6, "bad") + jobs(5, "q") + jobs(1, "bad-last"))

    assert queue.run(concurrency=1).exit_status == 3

    assert endings(queue) == {DONE: 10, ("failed", "rejected"): 7}
    assert outcomes(queue, "bad0") == ["blocked", "rejected"]


def test_a_permission_revoked_mid_run_fails_no_job(queue, provider):
    number = itertools.count()
    provider.default = lambda seen: Say(delay=0.15) if next(number) < 4 else FORBIDDEN
    queue.submit(jobs(12))

    assert queue.run(concurrency=2).exit_status == 4

    assert endings(queue) == {DONE: 4, QUEUED: 8}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (error(400, "No such parameter.", "unknown_parameter"), "rejected"),
        (error(500), "server_error"),
        (BAD_GATEWAY, "dropped"),  # from a proxy that answers GET /models by itself
    ],
)
def test_twenty_failures_in_a_row_pause_that_batch_alone(queue, provider, reply, reason):
    provider.default = lambda seen: reply if seen.prompt.startswith("bad") else "Fine."
    queue.submit(jobs(50, "bad", max_retries=0), batch="bad")
    queue.submit(jobs(30), batch="good")

    report = queue.run(concurrency=1)

    assert endings(queue) == {("failed", reason): 20 + 5, QUEUED: 25, DONE: 30}
    assert len(provider.seen) == 55
    assert re.search(f"retry --reason {reason}[^`]* --batch bad`", report.holds[0])


def test_errors_that_merely_outrun_the_answers_pause_nothing(queue, provider, go):
    provider.default = lambda seen: error(400) if seen.prompt.startswith("bad") else Say(hold=go)
    queue.submit(jobs(25, "bad") + jobs(60))
    run = queue.start(concurrency=40)
    eventually(lambda: run.wait(0).statuses.get("failed") == 25)
    go.set()

    assert run.wait().statuses == {"failed": 25, "succeeded": 60}


def test_a_dead_server_costs_no_call(queue, provider):
    provider.stop()
    queue.submit(jobs(20))

    report = queue.run(patience=0.3)

    assert (report.exit_status, report.usage.calls) == (4, 0)
    assert "is not answering" in report.holds[0]


def test_work_resumes_after_a_restart_and_no_retry_is_spent(queue, provider, go):
    provider.default = lambda seen: Say(hold=go)
    queue.submit(jobs(20, max_retries=0))
    run = queue.start(concurrency=4)
    provider.wait_until(lambda: provider.in_flight == 4)

    provider.stop()
    eventually(lambda: run.wait(0).holds and not run.wait(0).in_flight)
    go.set()
    provider.start()

    report = run.wait()
    assert (report.statuses, report.holds) == ({"succeeded": 20}, [])
    assert len(provider.seen) == 24


def test_a_proxy_with_nothing_behind_it_is_probed_one_call_at_a_time(queue, provider):
    provider.models = BAD_GATEWAY
    provider.default = lambda seen: BAD_GATEWAY
    queue.submit(jobs(50, max_retries=0))

    report = queue.run(concurrency=4, patience=1)

    assert endings(queue) == {QUEUED: 50}
    assert "HTTP 502" in report.holds[0]
    assert len(provider.seen) <= 4 + provider.listings - 2  # less the first look and the check


def test_a_server_that_returns_after_patience_is_used_while_the_run_lasts(
    project, queue, provider, go
):
    other = Provider()
    other.stop()
    project.write("batchrunner.toml", f'[endpoints.other]\nbase_url = "{other.url}"\n')
    provider.default = lambda seen: Say(delay=0.6, hold=go)
    queue.submit(jobs(1) + jobs(3, "o", endpoint="other", model="m"))
    run = queue.start(patience=0)
    provider.wait_until(lambda: provider.seen)
    run.wait(0.6)

    other.start()
    eventually(lambda: endings(queue)[DONE] == 3)
    go.set()

    assert run.wait().exit_status == 0
    other.close()


def test_a_server_that_stays_busy_outlasts_patience(queue, provider):
    provider.default = lambda seen: error(503)
    queue.submit(jobs(20))

    report = queue.run(patience=0.5)

    assert endings(queue) == {QUEUED: 20}
    assert "stays busy" in report.holds[0]


def test_on_busy_fail_sends_nothing_twice(queue, provider):
    provider.script("p0", error(429))
    queue.submit(jobs(3, on_busy="fail"))

    queue.run()

    assert endings(queue) == {DONE: 2, ("failed", "busy"): 1}
    assert len(provider.seen) == 3
