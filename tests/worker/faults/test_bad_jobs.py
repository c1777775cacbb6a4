"""One bad job stops nobody, whatever its error says."""

import time

import pytest

from tests.support.provider import Raw, Say, error
from tests.worker.faults.helpers import endings, eventually, jobs

DONE, QUEUED = ("succeeded", "finished"), ("queued", None)


def only_bad_ones_get(provider, reply):
    provider.default = lambda seen: reply if seen.prompt.startswith("bad") else "Fine."


@pytest.mark.parametrize("before", [0, 150], ids=["at the top", "in the middle"])
def test_jobs_that_always_get_429_fail_and_the_rest_finish(queue, provider, before):
    only_bad_ones_get(provider, error(429, "Zu viele Anfragen."))
    queue.submit(jobs(before) + jobs(5, "bad") + jobs(295 - before, "q"))

    assert queue.run().exit_status == 3

    assert endings(queue) == {DONE: 295, ("failed", "busy"): 5}


@pytest.mark.parametrize(
    "reply",
    [
        Raw(404),
        error(404, "No model input at that URL."),
        error(403, "画像を取得できません"),
        Raw(401),
    ],
)
def test_a_block_that_other_jobs_do_not_meet_is_the_jobs_own(queue, provider, reply):
    only_bad_ones_get(provider, reply)
    queue.submit(jobs(1, "bad") + jobs(30))

    report = queue.run(concurrency=1)

    assert endings(queue) == {DONE: 30, ("failed", "rejected"): 1}
    assert report.holds == []


@pytest.mark.parametrize("reply", [Raw(404), error(400)])
def test_a_file_may_have_all_its_bad_rows_at_the_top(queue, provider, reply):
    only_bad_ones_get(provider, reply)
    queue.submit(jobs(70, "bad") + jobs(40))

    queue.run()

    assert endings(queue)[DONE] == 40


@pytest.mark.parametrize("others", [0, 20])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_job_that_always_drops_ends_though_the_listing_fails(queue, provider, retries, others):
    provider.models = error(500)
    only_bad_ones_get(provider, Raw(504))
    queue.submit(jobs(1, "bad") + jobs(others), max_retries=retries)

    queue.run()

    assert endings(queue) == +type(endings(queue))({DONE: others, ("failed", "dropped"): 1})
    assert len(provider.asked("bad0")) <= retries + 2


def test_a_long_retry_after_holds_only_its_job_until_retry_ends_it(queue, provider):
    provider.script("bad0", error(429, retry_after="86400"), Say())
    queue.submit(jobs(1, "bad") + jobs(40))

    report = queue.run()

    assert (report.exit_status, endings(queue)) == (4, {DONE: 40, QUEUED: 1})
    (wait,) = queue.status().batches[0].waits
    assert wait.until.timestamp() == pytest.approx(time.time() + 86400, abs=120)
    assert f"until {wait.until:%Y-%m-%d %H:%M}" in report.holds[0]
    assert (queue.run().exit_status, len(provider.asked("bad0"))) == (4, 1)

    assert len(queue.retry().resumed) == 1
    assert queue.run().statuses == {"succeeded": 1}


def test_a_run_after_the_wait_goes_on(queue, provider):
    provider.script("p0", error(429, retry_after="1.5"), Say())
    queue.submit(jobs(1))

    assert queue.run(patience=0.1).exit_status == 4

    eventually(lambda: queue.run(patience=0.1).exit_status == 0)
    assert len(provider.seen) == 2


def test_a_batch_whose_check_is_gone_is_held_and_the_others_run(project, provider):
    project.write("mine.py", "def ok(text): return True")
    project.write("batchrunner.toml", '[checks.ok]\nfunction = "mine:ok"')
    project.cli("submit", project.write("a.jsonl", jobs(3, checks=[{"function": "ok"}])))
    project.cli("submit", project.write("b.jsonl", jobs(3, "b")))
    project.write("batchrunner.toml", "")

    said = project.cli("run", "--watch", "--max-time", "2", status=2).stderr

    assert "unknown check 'ok'" in said
    found = project.sql("select distinct batch, status from results order by 1")
    assert found == [("a", "queued"), ("b", "succeeded")]
