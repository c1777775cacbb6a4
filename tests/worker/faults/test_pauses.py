"""One bad setting never burns through a batch, and mending it takes one command."""

import itertools
import json

import pytest

import batchrunner
from batchrunner.api import retries
from batchrunner.servers import server
from tests.support.postgres import free_port
from tests.support.provider import Say, error
from tests.worker.faults.helpers import endings, eventually, jobs

DONE, QUEUED = ("succeeded", "finished"), ("queued", None)
THINKING = Say("", "output_limit", reasoning="Hm.")
CHECKED = {"checks": [{"function": "ok"}]}
OBJECT = {"schema": {"type": "object"}}


@pytest.fixture
def typo(project):
    project.write("pause_checks.py", "def ok(text): return txet")
    project.write("batchrunner.toml", '[checks.ok]\nfunction = "pause_checks:ok"')


@pytest.mark.parametrize(
    ("reply", "settings", "shared", "way_out"),
    [
        (THINKING, {}, "output_limit", "retry --max-tokens N --batch b"),
        (THINKING, {"on_length": "continue"}, "continuation_limit", "--max-tokens N"),
        (Say(), CHECKED, "NameError", "batchrunner recheck"),
        (Say("Prose."), OBJECT | {"on_check_failed": "reask"}, "not JSON", "response_format"),
        (Say(""), {}, "empty", "--model"),
        (Say("", reasoning="Hm"), {"stop": "\n"}, "empty", "--set 'stop=[]'"),
        (error(400, "maximum context length is 9"), {}, "context_full", "Lower the limit"),
        (error(500, "Context size has been exceeded."), {}, "Context size", "--concurrency"),
        (error(422, ""), {}, "HTTP 422", "--reason rejected"),
    ],
)
def test_a_batch_that_gives_nothing_is_paused(
    typo, queue, provider, reply, settings, shared, way_out
):
    provider.default = lambda seen: reply
    queue.submit(jobs(200), batch="b", max_tokens=50, **settings)

    report = queue.run()

    assert report.exit_status == 4
    assert len(provider.seen) <= 100
    assert endings(queue)[QUEUED] >= 170
    assert {"p199"} < {seen.prompt for seen in provider.seen}
    (hold,) = report.holds
    assert shared in hold
    assert way_out in hold


@pytest.mark.parametrize(
    "reply", [Say("A", "output_limit"), Say("", "refused"), Say("No.", "refused")]
)
def test_refusals_and_cuts_with_text_are_answers(queue, provider, reply):
    provider.default = lambda seen: reply
    queue.submit(jobs(60), max_tokens=1)

    assert (queue.run().holds, len(provider.seen)) == ([], 60)


def test_a_batch_that_is_mostly_refused_is_told_even_under_quiet(project, provider):
    provider.default = lambda seen: "Fine." if seen.prompt == "p0" else Say("", "refused")

    said = project.cli("submit", project.write("a.jsonl", jobs(5)), "--run", "-q").stderr

    assert "Most of batch 'a' was refused: 4 of the 5" in " ".join(said.split())


def test_failures_later_in_a_batch_are_judged_the_same_way(queue, provider):
    number = itertools.count()
    provider.default = lambda seen: "Fine." if next(number) < 50 else error(410, "Retiré.")
    queue.submit(jobs(200))

    assert queue.run(concurrency=4).exit_status == 4

    assert endings(queue)[QUEUED] >= 200 - 50 - 35


@pytest.fixture
def paused(queue, provider):
    provider.default = lambda seen: THINKING if seen.limit < 100 else "Fine."
    queue.submit(jobs(60), batch="b", max_tokens=50)
    assert queue.run().exit_status == 4
    provider.seen.clear()


@pytest.mark.both_databases
def test_a_paid_pause_outlasts_the_run_and_one_retry_mends_it(queue, provider, paused):
    again = queue.run()
    assert (again.exit_status, provider.seen) == (4, [])
    assert "is paused" in again.holds[0]

    report = queue.retry("b", max_tokens=100)

    assert (report.queued, report.resumed) == (60, ["b"])
    assert queue.run().statuses == {"succeeded": 60}


@pytest.mark.parametrize("lift", ["retry", "update", "config", "concurrency", "keep going"])
def test_what_lifts_a_pause(project, queue, provider, paused, lift):
    options = {"concurrency": {"concurrency": 2}, "keep going": {"keep_going": True}}.get(lift, {})
    if lift == "retry":
        queue.retry()
    elif lift == "update":
        queue.submit(jobs(60), batch="b", max_tokens=60, on_conflict="update")
    elif lift == "config":
        project.write("batchrunner.toml", "[endpoints.default]\nstream = false")

    with batchrunner.Queue() as later:
        report = later.run(**options)

    assert len(provider.seen) >= 20
    assert (report.remaining == 0) == (lift == "keep going")


def test_a_pause_is_given_one_way_out_and_a_setting_that_mends_nothing_leaves_it(
    project, provider, paused
):
    said = project.cli("run", "b", status=4).stderr
    assert "--max-tokens N" in " ".join(said.split())
    assert "--on-length" not in said

    assert "cannot remove stop" in project.cli("retry", "--set", "stop=null", status=2).stderr
    assert "no longer held" not in project.cli("retry", "--set", "max_turns=3").stderr


@pytest.fixture
def cut_and_rejected(queue, provider):
    """Ten cut answers, in a batch that is paused for its rejections."""
    provider.default = lambda seen: Say("A", "output_limit") if "c" in seen.prompt else error(400)
    queue.submit(jobs(10, "c") + jobs(80), batch="b", max_tokens=1)
    queue.run(concurrency=1)


@pytest.mark.parametrize(
    ("asked", "queued", "lifted"),
    [
        ({"on_length": "continue"}, 10, False),
        ({"id": "p0"}, 1, False),
        ({"reason": "output_limit", "model": "other"}, 10, False),
        ({"reason": "rejected"}, 25, True),
        ({"temperature": 0}, 80, True),
        ({}, 0, True),
    ],
)
def test_a_pause_is_lifted_by_what_could_mend_it_or_when_asked(
    queue, cut_and_rejected, asked, queued, lifted
):
    report = queue.retry("b", **asked)

    assert (report.queued, bool(report.resumed)) == (queued, lifted)
    assert [wait.kind for wait in queue.status().batches[0].waits] == ["paused"] * (not lifted)


def test_a_pause_that_begins_while_retry_runs_stands(queue, provider, monkeypatch):
    provider.default = lambda seen: THINKING
    queue.submit(jobs(60), batch="b", max_tokens=50)
    count_what_is_left = retries._left
    monkeypatch.setattr(retries, "_left", lambda *of: queue.run() and count_what_is_left(*of))

    assert queue.retry("b", max_tokens=100).resumed == []

    assert [wait.kind for wait in queue.status().batches[0].waits] == ["paused"]


def test_a_reused_answer_is_no_evidence(queue, provider):
    queue.submit(jobs(150)[::3], batch="earlier")
    queue.run()
    provider.default = lambda seen: Say("")
    provider.seen.clear()
    queue.submit(jobs(150), batch="b", reuse=True)

    assert "is paused" in queue.run().holds[0]
    assert len(provider.seen) <= 30


def test_advice_is_data_that_each_face_completes(project, queue, paused):
    (wait,) = queue.status().batches[0].waits

    assert "batchrunner" not in wait.cause
    assert [one.command for one in wait.advice] == [
        ("retry", "--max-tokens", "N"),
        ("run", "--keep-going"),
    ]
    whole = f"batchrunner retry --batch b --max-tokens N --db {queue}"
    assert whole in project.cli("status", "--db", str(queue)).stdout
    said = project.cli("run", "--db", str(queue), "--log-format", "json", status=4).stderr
    event = json.loads(said.splitlines()[0])
    assert (event["event"], event["batch"], event["endpoint"]) == ("held", "b", "default")
    assert whole in event["message"]


def test_a_pause_that_cost_nothing_ends_with_its_run(queue, provider):
    provider.default = lambda seen: error(500)
    queue.submit(jobs(60))
    assert queue.run().exit_status == 4
    provider.default = lambda seen: "Fine."

    assert queue.run().remaining == 0


def test_retry_gives_the_jobs_of_an_unknown_model_another(queue, provider):
    unknown = error(404, code="model_not_found")
    provider.default = lambda seen: unknown if seen.body["model"] == "typo" else "Fine."
    queue.submit(jobs(20, model="typo") + jobs(2, "q", model="kept"), batch="b")
    assert "--model NAME" in queue.run().holds[0]

    queue.retry("b", model="right")

    assert queue.run().statuses == {"succeeded": 20}
    assert {result["model"] for result in queue.results()} == {"right", "kept"}


def blocked(run):
    eventually(lambda: run.wait(0).holds and not run.wait(0).in_flight)


@pytest.mark.parametrize("how", ["by itself", "retry"])
def test_under_watch_topped_up_credit_resumes_the_batch(queue, provider, monkeypatch, how):
    monkeypatch.setattr(server, "RETEST_EVERY", 0.2 if how == "by itself" else 3600)
    provider.default = lambda seen: error(402)
    queue.submit(jobs(20))
    with queue.start(watch=True) as run:
        blocked(run)
        eventually(lambda: queue.status().batches[0].holds)
        provider.default = lambda seen: "Fine."
        if how == "retry":
            queue.retry()
        eventually(lambda: endings(queue) == {DONE: 20})


@pytest.mark.both_databases
@pytest.mark.parametrize("stays", [False, True])
def test_another_workers_answers_end_a_block(queue, provider, monkeypatch, stays):
    """The one with the right key works on another batch, so only its calls can tell."""
    provider.default = lambda seen: error(401) if "wrong" in str(seen.headers) else "Fine."
    queue.submit(jobs(1), batch="other")
    with queue.start("other", watch=True):
        eventually(lambda: endings(queue)[DONE] == 1)
        queue.submit(jobs(5), batch="b")
        monkeypatch.setenv("LLM_API_KEY", "wrong-key")
        with batchrunner.Queue() as locked_out, locked_out.start("b", watch=stays) as run:
            blocked(run)
            assert queue.status("b").batches[0].holds
            queue.submit(jobs(2), batch="other")
            eventually(lambda: not queue.status("b").batches[0].holds)


def test_under_watch_retry_lifts_a_pause(queue, provider, paused):
    with queue.start(watch=True) as run:
        blocked(run)
        queue.retry(max_tokens=100)
        eventually(lambda: endings(queue) == {DONE: 60})


def test_under_watch_a_fix_that_gives_the_jobs_a_limit_lifts_their_pause(queue, provider):
    provider.default = lambda seen: "Fine." if seen.limit else Say("")
    queue.submit(jobs(60))
    with queue.start(watch=True) as run:
        blocked(run)
        queue.retry(max_tokens=100)
        eventually(lambda: endings(queue) == {DONE: 60})


def test_a_pause_is_stored_by_the_time_it_is_told(project, queue, provider, caplog):
    provider.default = lambda seen: Say("")
    queue.submit(jobs(60))
    stored = []

    def look(record):
        if "is paused" in record.getMessage():
            stored.append(project.sql("select count(*) from batchrunner_holds"))
        return True

    with caplog.filtering(look):
        queue.run()

    assert stored == [[(1,)]]


def test_under_watch_the_fix_that_a_held_batch_is_told_of_works(project, queue, provider):
    config = "[prices.m]\ninput = 1\noutput = 1\n[budget]\nmax_cost_per_day = 5"
    project.write("batchrunner.toml", config)
    queue.submit(jobs(3))
    with queue.start(watch=True) as run:
        blocked(run)
        queue.submit(jobs(3), max_tokens=50, on_conflict="update")
        eventually(lambda: endings(queue) == {DONE: 3})


def test_a_run_that_lacks_the_endpoint_leaves_a_pause(queue, provider, paused, monkeypatch):
    with monkeypatch.context() as unset:
        unset.delenv("LLM_BASE_URL")
        with batchrunner.Queue() as unfit:
            assert unfit.run().exit_status == 4

    assert (queue.run().exit_status, provider.seen) == (4, [])


def test_under_watch_a_mended_config_is_read(project, queue, provider):
    project.write("batchrunner.toml", f'[endpoints.e]\nbase_url = "http://127.0.0.1:{free_port()}"')
    queue.submit(jobs(5), endpoint="e")
    with queue.start(watch=True) as run:
        blocked(run)
        project.write("batchrunner.toml", "[not toml")
        project.write("batchrunner.toml", f'[endpoints.e]\nbase_url = "{provider.url}"')
        eventually(lambda: endings(queue) == {DONE: 5})


def test_advice_says_when_only_a_restart_helps(queue, provider):
    provider.default = lambda seen: error(401)
    queue.submit(jobs(3))

    assert "restart" in queue.run().holds[0]


def test_a_proxy_before_a_loopback_server_is_named(queue, provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    queue.submit(jobs(1))

    assert "NO_PROXY" in queue.run(patience=0).holds[0]
