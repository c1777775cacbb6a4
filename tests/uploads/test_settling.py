"""A reply is settled in one way, whichever way it came and whatever has become of its job."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest

from batchrunner.store import deleting, reuse
from batchrunner.store.database import Database, locate
from batchrunner.worker.pool import Pool
from tests.answer.test_resumption import BEGUN, WHOLE, gemini
from tests.support.provider import Raw, Say, error
from tests.uploads.helpers import configure, endings, leave_at_provider, once_each, submit

on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)
WAITS_FOR_A_LOCK = """select count(*) from pg_stat_activity
    where datname = current_database() and wait_event_type = 'Lock'"""


def ladder(queue, batch):
    job = queue.job("a", batch=batch)
    return job.result["output"], [(call.kind, call.method) for call in job.calls]


@pytest.mark.parametrize(
    ("name", "script", "steps"),
    [
        ("gemini", [gemini(BEGUN, "T"), Say(WHOLE), WHOLE], 3),  # it ignores the token
        ("openai", [Say(BEGUN, "output_limit"), Say("Something else."), WHOLE], 3),
        ("openai", [Say(BEGUN, "output_limit"), *[Say("Something else.")] * 2, WHOLE], 4),
    ],
)
def test_a_line_climbs_the_same_ladder_as_a_live_call(name, script, steps, server, queue):
    configure(server, name, "stream = false")
    for via in ("live", "batch"):
        server.script("a", *script)
        submit(queue, ["a"], batch=via, via=via, on_length="continue", max_tokens=100)
        queue.run()

    output, calls = ladder(queue, "batch")
    assert (output, calls) == ladder(queue, "live")
    assert (output, len(calls)) == (WHOLE, steps)


@pytest.mark.both_databases
@pytest.mark.parametrize("cancelled", [True, False])
def test_the_reply_to_a_replaced_request_counts_toward_usage_only(cancelled, server, queue):
    configure(server, "gemini")
    server.script("old", gemini(BEGUN, "T"), Say(" lit the lamp."))
    server.running = False
    job = {"batch": "b", "via": "batch", "max_tokens": 100, "on_conflict": "replace"}
    queue.submit([{"id": "a", "prompt": "old"}], **job)
    for _ in range(2):  # the second line resumes by token
        server.running = False
        queue.run(no_wait=True)
        server.running = True
        while server.look(list(server.batches)[-1]).open:
            pass
    queue.submit([{"id": "a", "prompt": "new"}], **job)
    if cancelled:
        queue.cancel("b")

    queue.run()

    result = queue.job("a").result
    answer = (None, 2) if cancelled else ("Answer to new", 3)
    assert (result["output"], result["call_count"], result["partial_output"]) == (*answer, None)
    assert queue.status().batches[0].usage.calls == answer[1]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic", Say("a\ud83d")),
        ("gemini", error(400, "a\ud83d")),
        ("mistral", Raw(400, "a\ud83d")),  # a body that is only text
    ],
)
def test_half_a_surrogate_pair_spoils_no_line(name, reply, server, queue):
    configure(server, name)
    server.script("p1", reply)
    submit(queue, 3)

    queue.run(patience=0)

    odd = queue.job("p1").result
    assert "a\ufffd" in (odd["output"] or odd["detail"])
    assert (endings(queue)["p2"][0], server.bought) == ("succeeded", once_each(3))


@pytest.mark.both_databases
def test_a_refusal_that_streams_through_a_cancel_is_not_sent_again(server, queue):
    server.script("a", Say("", refusal="I will not.", hold=threading.Event()))
    submit(queue, ["a"], via="live")
    run = queue.start()
    server.wait_until(lambda: server.in_flight)
    queue.cancel("b")
    run.wait()

    queue.retry("b", reason="cancelled")
    queue.run()

    assert (endings(queue), len(server.seen)) == ({"a": ("refused", "refused")}, 1)


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("reply", "ending"),
    [(Say("", refusal="I will not."), "refused"), (Say("Done."), "succeeded")],
)
def test_a_job_that_is_claimed_again_waits_for_its_call_in_flight(
    reply, ending, server, queue, project, monkeypatch
):
    go = threading.Event()
    server.script("a", replace(reply, hold=go))
    submit(queue, ["a"], via="live")
    monkeypatch.setattr(Pool, "_drop_lost_jobs", lambda *_: None)  # as if between two looks
    run = queue.start(watch=True)
    server.wait_until(lambda: server.in_flight)
    queue.cancel("b")
    queue.retry("b", reason="cancelled")
    project.wait_for("select count(worker_id) from batchrunner_queue", [(1,)])
    go.set()

    project.wait_for("select status from results", [(ending,)])
    run.stop()
    run.wait()
    assert len(server.seen) == 1


def test_a_retry_with_other_settings_buys_no_line_of_a_cancelled_upload_again(server, queue):
    server.script("p0", Say("", "refused"))
    server.run_lines(leave_at_provider(queue, server, 2, on_length="continue"))
    queue.cancel("b")
    queue.run()
    server.running = True

    queue.retry("b", reason="cancelled", on_length="fail")
    queue.run()

    assert endings(queue) == {"p0": ("refused", "refused"), "p1": ("succeeded", "finished")}
    assert server.bought == once_each(2)


@pytest.mark.parametrize("via", ["live", "batch"])
def test_reused_answers_do_not_hide_a_server_that_answers_nothing(via, server, queue):
    texts = [f"p{n}" for n in range(300)]
    submit(queue, texts[::3], batch="earlier", via="live")
    queue.run()
    server.default = Say("")
    submit(queue, texts, via=via, reuse=True)

    report = queue.run()

    assert "is paused" in report.holds[0]
    assert len(server.seen) + len(server.sold) < 100 + 50


@pytest.mark.both_databases
def test_equal_lines_of_other_batches_and_priorities_are_bought_once(server, queue):
    leave_at_provider(queue, server, 2, reuse=True)
    submit(queue, 2, batch="other", reuse=True)
    submit(queue, 2, batch="urgent", reuse=True, priority=5)
    assert queue.run(["other", "urgent"], no_wait=True).exit_status == 5
    server.fail("get", error(401))
    assert "did not accept the key" in queue.run("other").holds[0]
    server.running = True

    assert queue.run(["other", "urgent"]).exit_status == 0

    assert (len(endings(queue)), server.bought) == (2, once_each(2))
    assert {result["status"] for result in queue.results()} == {"succeeded"}


@on_postgres
def test_a_job_that_joins_a_line_as_its_upload_is_rejected_is_queued_again(server, queue, project):
    batch = leave_at_provider(queue, server, 1, reuse=True)
    queue.submit([{"id": "twin", "prompt": "p0"}], batch="b", via="batch", reuse=True)
    ((key,),) = project.sql("select max(request_key) from batchrunner_queue")
    claim = "update batchrunner_queue set worker_id = 999 where worker_id is null returning job_id"
    ((twin,),) = project.sql(claim)
    batch.state, batch.errors = "failed", [{"code": "token_limit_exceeded", "message": "Full."}]
    server.running = True

    with closing(Database(locate(project.db))) as database, database.write() as joining:
        ask = reuse.Lookup([key], twin, patient=True)
        assert reuse.take_turns(joining, 999, [ask]) == ["handed_over"]
        run = queue.start()
        project.wait_for(WAITS_FOR_A_LOCK, [(1,)])

    assert (run.wait().statuses, server.bought) == ({"succeeded": 2}, once_each(1))


@on_postgres
@pytest.mark.parametrize("cancelled", [True, False])
def test_a_job_that_is_deleted_as_its_line_is_collected_leaves_nothing(
    cancelled, server, queue, project
):
    server.run_lines(leave_at_provider(queue, server, 1))
    server.running = True
    if cancelled:
        queue.cancel("b")

    with closing(Database(locate(project.db))) as database, database.write() as connection:
        deleting.delete(connection, [queue.job("p0").result["job_id"]])
        run = queue.start()
        project.wait_for(WAITS_FOR_A_LOCK, [(1,)])

    assert run.wait().usage.calls == 1
    for table in ("calls", "endings"):
        assert project.sql(f"select count(*) from batchrunner_{table}") == [(0,)]
