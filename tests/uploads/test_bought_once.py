"""Whatever goes wrong, each line is bought once and stored once."""

import os
import signal
import threading

import pytest

from tests.support.batch_provider import BatchProvider
from tests.support.provider import Raw, error
from tests.uploads.helpers import (
    SHAPES,
    configure,
    leave_at_provider,
    once_each,
    prompts,
    submit,
)


def assert_once(server, queue, count):
    assert server.bought == once_each(count)
    results = [(r["custom_id"], r["output"], r["call_count"]) for r in queue.results()]
    assert results == [(prompt, f"Answer to {prompt}", 1) for prompt in prompts(count)]
    assert server.deletable == {}


def foreign_batch(server, size):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "theirs"}]}
    lines = [(f"theirs-{n}", "/v1/messages", body) for n in range(size)]
    return server.add_batch(lines, {"input_files": [], "endpoint": "/v1/chat/completions"})


@pytest.mark.parametrize("name", [*SHAPES, "groq"])
def test_a_lost_create_is_found_in_a_list_that_lags_and_has_pages(name, server, queue):
    configure(server, name)
    server.list_lag, server.page_size = 2, 1

    def lose_it_behind_a_newer_one():
        foreign_batch(server, 0)
        return "lost"

    server.fail("create", lose_it_behind_a_newer_one)
    submit(queue, 3)

    queue.run()

    assert_once(server, queue, 3)
    assert server.count("create") == 1


@pytest.mark.parametrize(
    ("route", "faults", "creates"),
    [
        ("create", ["500"], 1),
        ("create", [Raw(200, "<html>")], 2),
        ("create", [error(503)], 2),
        ("upload", ["lost", "500"], 1),
        ("get", ["lost", error(429), error(404), Raw(200, {})], 1),
        ("download", ["cut", "short", error(404), error(502)], 1),
        ("delete", ["lost", error(500)], 1),
    ],
)
def test_a_request_that_fails(route, faults, creates, server, queue, request):
    if creates > 1:  # the first did not arrive
        request.getfixturevalue("no_lag")
    server.fail(route, *faults)
    submit(queue, 4)

    assert queue.run().exit_status == 0

    assert_once(server, queue, 4)
    assert server.count("create") == creates


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *(("openai", route) for route in ("upload", "create", "download", "delete")),
        ("anthropic", "create"),
    ],
)
def test_a_worker_that_is_killed(name, route, server, queue, project):
    configure(server, name)
    submit(queue, 3)
    server.fail(route, lambda: os.kill(worker.pid, signal.SIGKILL))
    worker = project.spawn("run")
    assert worker.wait(100) == -signal.SIGKILL

    assert queue.run().exit_status == 0

    assert_once(server, queue, 3)
    assert server.count("create") == 1


@pytest.mark.both_databases
def test_two_workers_at_once(server, queue):
    submit(queue, 60)

    runs = [queue.start(), queue.start()]

    assert sum(run.wait().statuses.get("succeeded", 0) for run in runs) == 60
    assert_once(server, queue, 60)


def test_a_second_worker_leaves_a_slow_create_alone(server, queue):
    arrived, answer = threading.Event(), threading.Event()
    server.fail("create", lambda: arrived.set() or answer.wait(100))
    submit(queue, 3)
    first = queue.start()
    assert arrived.wait(100)

    assert queue.run(no_wait=True).exit_status == 5

    answer.set()
    first.wait()
    assert_once(server, queue, 3)


@pytest.mark.parametrize("arrives", [True, False])
def test_without_labels_a_batch_of_the_same_size_is_never_taken_for_ours(
    arrives, server, queue, no_lag
):
    configure(server, "anthropic")
    theirs = [foreign_batch(server, 3)]

    def as_another_creates_one():
        theirs.append(foreign_batch(server, 3))
        return "lost"

    server.fail("create", as_another_creates_one if arrives else error(500))
    server.fail("list", *[None] * 2, *[] if arrives else [as_another_creates_one])
    submit(queue, 3)

    assert queue.run().statuses == {"succeeded": 3}

    assert server.bought == {**once_each(3), "theirs": 6}
    assert [(batch.state, batch.deleted) for batch in theirs] == [("completed", False)] * 2


def test_a_batch_that_the_provider_does_not_know_is_bought_again_only_when_asked(
    server, queue, no_lag
):
    leave_at_provider(queue, server, 2).deleted = True
    server.running = True

    report = queue.run()

    assert (report.exit_status, server.count("create")) == (4, 1)
    assert "does not know its batch" in report.holds[0]
    queue.cancel("b")
    queue.run()
    queue.retry("b", reason="cancelled")
    assert queue.run().statuses == {"succeeded": 2}


def test_results_that_cannot_be_read_are_kept_and_not_bought_again(server, queue):
    server.edit_results = lambda rows: [{"key": row["custom_id"]} for row in rows]
    submit(queue, 30)

    report = queue.run()

    assert (report.exit_status, server.sizes, server.count("delete")) == (4, [30], 0)
    assert "no line could be read" in report.holds[0]


def test_a_provider_that_keeps_failing_is_left_for_the_next_run(server, queue):
    leave_at_provider(queue, server, 2)
    server.running = True
    server.fail("get", error(500, "The key test-key-123 broke us."))

    report = queue.run(no_wait=True, patience=0)

    assert report.exit_status == 4
    assert "The key [hidden] broke us" in report.holds[0]
    assert queue.run().exit_status == 0
    assert_once(server, queue, 2)


def test_a_redirected_download_is_given_no_key(server, queue):
    batch = leave_at_provider(queue, server, 2)
    server.running = True
    storage = BatchProvider()
    try:
        server.look(batch.id)
        server.fail("get", lambda: storage.files.update(server.files))
        there = f"{storage.url}/files/file-3/content"
        server.fail("download", Raw(302, headers={"Location": there}))

        queue.run()
    finally:
        storage.close()

    assert_once(server, queue, 2)
    assert ["Authorization" in request.headers for _, request, _ in storage.requests] == [False]
