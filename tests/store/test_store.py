"""What the public relations promise, and each transition, alike on both databases."""

import json
import sqlite3
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from batchrunner import UsageError
from tests.support.provider import Say, error

pytestmark = pytest.mark.both_databases

RESULTS = """job_id batch custom_id variant position status reason detail finish_reason output
    partial_output reasoning doubts endpoint model request metadata call_count continuation_count
    input_tokens output_tokens cached_tokens reasoning_tokens usage_complete cost_usd submitted_at
    finished_at""".split()
CALLS = """job_id seq attempt late endpoint model kind outcome finish_reason http_status request_id
    text reasoning extra error max_tokens input_tokens output_tokens cached_tokens reasoning_tokens
    cost_usd started_at duration_ms""".split()
STORY = " ".join(f"Sentence {n}." for n in range(20))


def run(queue, provider, scripts, **settings):
    for prompt, steps in scripts.items():
        provider.script(prompt, *steps)
    queue.submit([{"id": prompt, "prompt": prompt} for prompt in scripts], **settings)
    queue.run()
    return {result["custom_id"]: result for result in queue.results()}


def test_the_public_columns(project):
    connection = project.connect()
    for relation, names in (("results", RESULTS), ("calls", CALLS)):
        found = connection.execute(f"select * from {relation}").description
        assert [column[0] for column in found][: len(names)] == names
    connection.close()


def test_json_and_times_have_their_promised_types(queue, provider, project):
    run(queue, provider, {"a": ["Hi"]}, metadata={"n": 1})
    ((metadata, doubts, at),) = project.sql("select metadata, doubts, finished_at from results")
    if "://" not in project.db:
        metadata, doubts, at = json.loads(metadata), json.loads(doubts), datetime.fromisoformat(at)
    assert (metadata, doubts) == ({"n": 1}, [])
    assert abs(datetime.now(UTC) - at) < timedelta(minutes=10)
    assert project.sql("select extra ->> 'model' from calls") == [("m",)]


@pytest.mark.parametrize("change", ["status = 'failed'", "output = NULL"])
def test_only_a_succeeded_job_can_have_an_output(queue, provider, project, change):
    run(queue, provider, {"a": ["Hi"]})
    with pytest.raises((sqlite3.IntegrityError, psycopg.errors.CheckViolation)):
        project.sql(f"update batchrunner_endings set {change}")


def test_usage_is_summed_and_never_made_up(queue, provider):
    scripts = {
        "chain": [STORY],
        "silent": [Say("Hi", usage=False)],
        "dropped once": [Say("H", drop="eof"), Say("Hi")],
        "busy once": [error(429), Say("Hi")],
    }
    results = run(queue, provider, scripts, on_length="continue", max_tokens=40)
    columns = ("call_count", "continuation_count", "input_tokens", "usage_complete", "cost_usd")
    assert [tuple(result[name] for name in columns) for result in results.values()] == [
        (2, 1, 65, True, None),
        (1, 0, None, False, None),
        (2, 0, 10, False, None),
        (2, 0, 10, True, None),
    ]
    usage = queue.status().batches[0].usage
    assert (usage.calls, usage.input_tokens, usage.cost_usd) == (7, 85, None)


def test_awkward_replies_are_stored_and_harm_no_other_job(queue, provider):
    quoted = "'); drop table calls; -- %s :x \\u0000 \\ \u2028 \x01"
    scripts = {
        "nul": [Say("a\0b", reasoning="\0")],
        "surrogate": [Say("a\ud800b")],
        "error": [error(400, "a\0\ud800")],
        "huge": [Say("é" * 2_000_000)],
        "absurd usage": [Say("Hi", input_tokens=10**30)],
        "quotes": [Say(quoted)],
        "number": [Say("007")],
    }
    outputs = [result["output"] for result in run(queue, provider, scripts).values()]
    assert outputs == ["a\ufffdb", "a\ufffdb", None, "é" * 2_000_000, "Hi", quoted, "007"]


def test_a_request_is_sent_as_given_however_long(queue, provider):
    body = {"z": 1, "a": {"y": [1.5, None], "b": "\0"}}
    queue.submit([{"prompt": "é" * 200_000, "body": body}])
    queue.run()
    (seen,) = provider.seen
    assert seen.prompt == "é" * 200_000
    assert json.dumps({key: seen.body[key] for key in seen.body if key in body}) == json.dumps(body)


def test_retry_takes_only_what_may_pass_and_says_what_it_left(queue, provider):
    scripts = {
        "error": [error(500), "Fine"],
        "cut": [STORY],
        "no": [Say("", refusal="No")],
        "bad": [error(400), "Fine"],
    }
    run(queue, provider, scripts, max_tokens=20)

    report = queue.retry()
    assert report.queued == 1
    assert {left.reason for left in report.left} == {"output_limit", "refused", "rejected"}
    assert queue.retry(id="no").queued == 0
    with pytest.raises(UsageError, match="never sent again"):
        queue.retry(reason="refused")
    assert queue.retry(reason="rejected").queued == 1
    report = queue.retry(max_tokens=500)
    assert (report.queued, report.inheriting) == (1, 0)
    queue.run()

    assert [result["output"] for result in queue.results()] == ["Fine", STORY, None, "Fine"]
    assert [(call.seq, call.attempt) for call in queue.job("error").calls] == [(1, 1), (2, 2)]
    assert len(provider.asked("no")) == 1


def test_a_retry_on_another_model_inherits_nothing(queue, provider):
    run(queue, provider, {"cut": [STORY]}, max_tokens=40)
    assert queue.retry(on_length="continue", model="other").inheriting == 0
    queue.run()
    (result,) = queue.results()
    assert (result["model"], result["output"]) == ("other", STORY)
    assert [seen.so_far for seen in provider.seen].count("") == 2


def test_a_retried_job_is_still_known_to_a_later_submit(queue, provider):
    run(queue, provider, {"cut": [STORY]}, max_tokens=20)
    queue.retry(max_tokens=500)
    assert queue.submit([{"id": "cut", "prompt": "cut"}], max_tokens=20).known == 1


def test_a_review_is_decided_once(queue, provider):
    doubtful = [Say("Maybe", output_tokens=20)]
    run(queue, provider, dict.fromkeys("abc", doubtful), max_tokens=20)
    assert [queue.approve("a"), queue.approve("b", text="Surely"), queue.discard("c")] == [1, 1, 1]
    assert [queue.discard("a"), queue.approve("b", text="Late"), queue.approve("c")] == [0, 0, 0]
    assert [
        (r["status"], r["reason"], r["output"], r["partial_output"]) for r in queue.results()
    ] == [
        ("succeeded", "approved", "Maybe", None),
        ("succeeded", "approved", "Surely", None),
        ("failed", "discarded", None, "Maybe"),
    ]
    assert queue.job("b").calls[0].text == "Maybe"
    assert queue.status().batches[0].doubts == {}  # a person has dealt with them


def test_cancelled_jobs_can_be_retried(queue, provider):
    queue.submit([{"id": n, "prompt": "p"} for n in range(3)])
    assert [queue.cancel(id=[]), queue.cancel(id="0"), queue.cancel()] == [0, 1, 2]
    assert queue.run().usage.calls == 0
    assert queue.retry(reason="cancelled").queued == 3
    assert queue.run().statuses == {"succeeded": 3}


def test_delete_by_age_spares_what_is_unfinished_or_in_review(queue, provider, project):
    run(queue, provider, {"done": ["Hi"], "doubt": [Say("Hm", output_tokens=20)]}, max_tokens=20)
    queue.submit([{"id": "new", "prompt": "new"}])
    now = datetime.now(UTC)
    assert queue.delete(before=now - timedelta(days=1)) == 0
    assert queue.delete(before=now + timedelta(days=1), dry_run=True) == 1
    assert queue.delete(before=now + timedelta(days=1)) == 1
    assert [result["custom_id"] for result in queue.results()] == ["doubt", "new"]
    assert queue.delete("default") == 2
    assert (queue.status().batches, project.sql("select count(*) from calls")) == ([], [(0,)])


def test_results_come_in_input_order_across_pages(queue, provider):
    ids = [str(n) for n in range(2500, 0, -1)]
    queue.submit({"id": custom_id, "prompt": "p"} for custom_id in ids)
    assert [result["custom_id"] for result in queue.results(status="queued")] == ids
    assert queue.status().batches[0].statuses == {"queued": 2500}
