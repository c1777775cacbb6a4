"""Splitting uploads, files that a provider rejects, budgets, and the live trial."""

import errno
import io
import logging
import os
import threading

import pytest

from batchrunner.protocols.batches.openai import OpenAI
from batchrunner.worker.uploads import rejections
from tests.support.provider import Raw, error
from tests.uploads.helpers import configure, endings, leave_at_provider, once_each, prompts, submit

FULL = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}


def test_uploads_are_split_by_count_bytes_and_model(server, queue, monkeypatch):
    monkeypatch.setattr(OpenAI, "MAX_LINES", 4)
    monkeypatch.setattr(OpenAI, "MAX_BYTES", 60_000)
    submit(queue, 6)
    submit(queue, [letter * 20_000 for letter in "xyz"], model="other")

    assert queue.run().statuses == {"succeeded": 9}

    found = [[line.body["model"] for line in batch.lines] for batch in server.batches.values()]
    assert sorted(found) == [["m"] * 2, ["m"] * 4, ["other"], ["other"] * 2]


def test_a_full_quota_splits_and_then_waits_for_our_other_uploads(server, queue):
    def over_quota(batch):
        running = [b for b in server.batches.values() if b.state == "in_progress"]
        return [FULL] * (sum(len(b.lines) for b in [batch, *running]) > 4)

    server.file_errors, server.running = over_quota, False
    submit(queue, 12)
    run = queue.start()
    server.wait_until(
        lambda: [b.state for b in server.batches.values()][2:] == ["in_progress", "failed"]
    )
    polls = server.count("get")
    server.wait_until(lambda: server.count("get") > polls + 10)
    assert (server.sizes[:3], len(server.sizes)) == ([12, 6, 3], 4)

    server.running = True

    assert (run.wait().statuses, server.bought) == ({"succeeded": 12}, once_each(12))
    assert {result["call_count"] for result in queue.results()} == {1}


@pytest.mark.parametrize(
    ("name", "answer"), [("gemini", error(429)), ("azure", Raw(400, {"error": FULL}))]
)
def test_a_create_that_is_over_the_quota_is_split(name, answer, server, queue):
    configure(server, name)
    server.fail("create", answer)
    submit(queue, 4)

    assert (queue.run().statuses, server.sizes) == ({"succeeded": 4}, [2, 2])


@pytest.mark.parametrize(
    ("name", "named"), [("openai", True), ("openai", False), ("gemini", False)]
)
@pytest.mark.parametrize("bad", ["p0", "p2", "p5"])
def test_a_line_that_fails_a_whole_file_fails_alone(name, named, bad, server, queue):
    configure(server, name)
    server.file_errors = lambda batch: [
        {"code": "invalid_request", "message": "A bad line.", "line": number if named else None}
        for number, line in enumerate(batch.lines, 1)
        if line.prompt == bad
    ]
    submit(queue, 6)

    assert queue.run().statuses == {"succeeded": 5, "failed": 1}

    assert endings(queue)[bad] == ("failed", "rejected")
    assert "A bad line." in queue.job(bad).result["detail"]
    assert server.bought == {prompt: 1 for prompt in prompts(6) if prompt != bad}
    assert not named or server.sizes == [6, 5]


@pytest.mark.parametrize(
    ("name", "code"), [("openai", "invalid_request"), ("openai", "server_error"), ("gemini", "")]
)
def test_while_every_file_fails_the_jobs_wait_and_no_line_is_blamed(name, code, server, queue):
    configure(server, name)
    server.file_errors = lambda batch: [{"code": code, "message": "Cannot find the file."}]
    submit(queue, 16)

    report = queue.run()

    assert (report.exit_status, report.statuses) == (4, {})
    assert "fails every file" in report.holds[0]
    assert "Cannot find the file." in report.holds[0]
    assert name == "gemini" or server.sizes == [16, 8, 4, 2, 1, 1, 1]
    server.file_errors = lambda batch: []
    assert (queue.run().statuses, server.bought) == ({"succeeded": 16}, once_each(16))
    assert {result["call_count"] for result in queue.results()} == {1}


@pytest.mark.parametrize("listing", [[], b"null"])
def test_togethers_batch_api_is_said_to_be_of_no_use(listing, server, queue):
    server.fail("list", Raw(200, listing))
    submit(queue, 2)

    report = queue.run()

    assert (report.exit_status, [name for name, *_ in server.requests]) == (4, ["list"])
    assert "cannot use" in report.holds[0]
    assert "retry --via live" in report.holds[0]


def test_geminis_results_are_left_where_they_are(server, queue):
    configure(server, "gemini")
    submit(queue, 1)

    queue.run()

    (batch,) = server.batches.values()
    assert (list(server.files), batch.deleted) == ([batch.files["output"]], True)


@pytest.mark.parametrize("length", [10, 3000])  # so that it is a flush that fails, or a write
def test_jobs_wait_while_their_file_cannot_grow(length, server, queue, monkeypatch, caplog):
    submit(queue, [f"{n} {'x' * length}" for n in range(20)])
    with monkeypatch.context() as full:
        full.setattr("tempfile.TemporaryFile", lambda: io.BufferedWriter(FullDisk()))
        report = queue.run()

    assert (report.exit_status, report.statuses, server.count("upload")) == (4, {}, 0)
    assert caplog.text.count("No space left on device") == len(report.holds) == 1
    assert queue.run().statuses == {"succeeded": 20}


class FullDisk(io.BytesIO):
    def write(self, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_anthropic_names_a_bad_line_in_its_answer_to_the_create(server, queue):
    configure(server, "anthropic")
    server.fail("create", error(400, "requests.1.params.max_tokens: too large"))
    submit(queue, 3)

    queue.run()

    assert (endings(queue)["p1"], server.sizes) == (("failed", "rejected"), [2])


def test_a_batch_whose_every_file_is_rejected_is_paused(server, queue, monkeypatch):
    monkeypatch.setattr(rejections, "MAX_REJECTED", 2)
    server.file_errors = lambda batch: [{"code": "invalid_request", "message": "No.", "line": 1}]
    submit(queue, 9)

    report = queue.run()

    assert (report.exit_status, report.statuses) == (4, {"failed": 2})
    assert "2 uploads in a row were rejected" in report.holds[0]


def test_an_unknown_model_holds_the_batch_and_fails_no_job(server, queue):
    said = {"code": "model_not_found", "message": "The model 'm' does not exist.", "line": 1}
    server.file_errors = lambda batch: [said]
    submit(queue, 3)

    report = queue.run()

    assert (report.exit_status, report.statuses, server.sizes) == (4, {}, [3])


def test_a_create_waits_for_azure_to_process_the_file(server, queue):
    configure(server, "azure")
    server.file_states.extend(["pending", "running"])
    submit(queue, 1)

    assert queue.run().statuses == {"succeeded": 1}
    assert [name for name, *_ in server.requests[1:5]] == ["upload", "file", "file", "create"]


@pytest.mark.both_databases
def test_a_budget_counts_what_is_at_the_provider_across_runs(server, queue):
    server.running = False
    server.default = " ".join(map(str, range(2000)))
    submit(queue, 10, max_tokens=1000)  # a little over $0.50 each, at half price

    for _ in range(2):
        assert queue.run("b", max_cost=2, no_wait=True).uploaded == 3
    server.running = True
    report = queue.run("b", max_cost=2)

    assert (report.exit_status, report.stopped_by, server.sizes) == (4, "budget", [3])
    assert report.usage.cost_usd == pytest.approx(3 * 1010 / 1000 / 2)


def test_a_provider_with_no_room_at_all_holds_the_batch(server, queue):
    server.fail("create", *[error(429)] * 9)
    submit(queue, 2)

    report = queue.run()

    assert (report.exit_status, report.statuses, server.count("create")) == (4, {}, 4)
    assert "no room for even one line" in report.holds[0]


def test_a_cap_that_another_batch_has_reserved(server, queue):
    configure(server, tables="[budget]\nmax_cost_per_month = 0.8")
    batch = leave_at_provider(queue, server, 1, max_tokens=1000)
    submit(queue, ["later"], batch="c", max_tokens=1000)
    assert queue.run("c", no_wait=True).exit_status == 4

    server.running = True

    assert (queue.run("c").exit_status, batch.state) == (0, "completed")


def test_a_budget_goes_on_counting_lines_whose_results_are_lost(server, queue, no_lag):
    server.edit_results = lambda rows: []
    submit(queue, 1, max_tokens=1000)

    report = queue.run("b", max_cost=0.8)

    assert (report.stopped_by, server.sizes) == ("budget", [1])


def test_a_cap_that_holds_the_live_trial_holds_the_upload(server, queue):
    configure(server, tables="[budget]\nmax_cost_per_day = 0.001")
    submit(queue, 101, max_tokens=1000)

    assert (queue.run().exit_status, server.seen, server.sizes) == (4, [], [])


def test_neither_a_small_upload_nor_another_model_stands_for_the_trial(server, queue):
    server.default = lambda seen: "OK" if seen.body["model"] == "good" else error(400)
    submit(queue, 101)
    assert queue.run(limit=2).statuses == {"failed": 2}
    submit(queue, ["other"], model="good", via="live")

    report = queue.run()

    assert (report.statuses, server.sizes) == ({"failed": 20, "succeeded": 1}, [2])


def test_an_upload_that_gives_nothing_usable_pauses_the_batch(server, queue):
    server.default = error(400, "Too hot.")
    server.plans.append((20, "expired"))
    submit(queue, 25)

    report = queue.run()

    assert (report.exit_status, report.statuses, server.sizes) == (4, {"failed": 20}, [25])
    assert "is paused" in report.holds[0]


def test_a_large_batch_is_first_tried_live(server, queue, caplog):
    caplog.set_level(logging.INFO, "batchrunner")
    submit(queue, 101)

    assert queue.run().statuses == {"succeeded": 101}

    assert (len(server.seen), server.sizes) == (5, [96])
    assert "Trying 5 jobs of batch 'b' live" in caplog.text
    assert sorted([*server.bought, *(seen.prompt for seen in server.seen)]) == sorted(prompts(101))


@pytest.mark.both_databases
@pytest.mark.parametrize(("reply", "tried"), [("OK", 5), (error(400), 20)])
def test_workers_share_one_trial(reply, tried, server, queue):
    server.default = reply
    submit(queue, 101)
    arrived = threading.Barrier(2)
    server.fail("list", *[lambda: arrived.wait(60) and None] * 2)

    for run in [queue.start(), queue.start()]:
        run.wait()

    assert len(server.seen) == tried


@pytest.mark.both_databases
def test_reused_answers_do_not_use_up_the_trial(server, queue):
    submit(queue, [p for n, p in enumerate(prompts(250)) if n % 7 != 3], "earlier", via="live")
    stored = queue.run().usage.calls
    server.default = error(400)
    submit(queue, 250, reuse=True)

    report = queue.run()

    assert (report.exit_status, server.sizes) == (4, [])
    assert 20 <= len(server.seen) - stored < 30


def test_a_bad_setting_pauses_the_batch_before_any_upload_and_one_retry_mends_it(server, queue):
    server.default = lambda seen: error(400, "Too hot.") if seen.body["temperature"] > 1 else "OK"
    submit(queue, 101, temperature=2)

    report = queue.run(no_wait=True)

    assert (report.exit_status, len(server.seen), server.sizes) == (4, 20, [])
    assert "is paused" in report.holds[0]
    queue.retry("b", temperature=0)
    assert queue.run().statuses == {"succeeded": 101}
    assert (len(server.seen), server.sizes) == (25, [96])


@pytest.mark.parametrize(
    ("count", "setting", "keep_going"),
    [(100, "", False), (101, "", True), (101, "batch_only = true", False)],
)
def test_what_skips_the_live_trial(count, setting, keep_going, server, queue):
    configure(server, more=setting)
    submit(queue, count)

    queue.run(no_wait=True, keep_going=keep_going)

    assert (server.seen, server.sizes) == ([], [count])
