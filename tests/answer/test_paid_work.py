"""Paid work survives every ending, and text that cannot be trusted is never output."""

import threading

import pytest

from batchrunner.functions import judging
from tests.support.provider import Say, error, write

STORY = " ".join(f"Sentence {n} of the story." for n in range(12))
STORY_JOB = [{"id": "a", "prompt": "a", "max_tokens": 20, "on_length": "continue"}]


@pytest.mark.parametrize(
    ("fault", "settings", "reason"),
    [
        (error(500), {}, "server_error"),
        (error(400), {}, "rejected"),
        (error(400, "maximum context length"), {}, "context_full"),
        (error(429), {"on_busy": "fail"}, "busy"),
        (None, {}, "cancelled"),
    ],
)
def test_a_retry_goes_on_from_the_pieces(queue, provider, fault, settings, reason):
    never = threading.Event()
    provider.pose_as("vllm")
    provider.script("a", STORY, STORY, fault or Say("", hold=never), STORY)
    queue.submit(STORY_JOB, **settings)
    with queue.start() as run:
        if fault is None:
            provider.wait_until(lambda: len(provider.seen) == 3)
            queue.cancel()
        run.wait()
    assert queue.job("a").result["reason"] == reason

    assert queue.retry(reason=reason).inheriting == 1
    queue.run()

    assert queue.job("a").result["output"] == STORY
    assert provider.seen[3].so_far == STORY[:160].rstrip()


@pytest.mark.parametrize("settings", [{"model": "other"}, {"system": "Be brief."}])
def test_another_question_starts_afresh(queue, provider, settings):
    provider.script("a", STORY, error(500), STORY)
    queue.submit(STORY_JOB)
    queue.run()

    assert queue.retry(**settings).inheriting == 0


def test_a_server_that_ignores_prefill_never_gives_output(queue, provider):
    provider.pose_as("vllm")
    provider.script("a", lambda seen: write(STORY, seen), Say(STORY[:99], drop="eof"), Say(" End."))
    queue.submit(STORY_JOB)
    queue.run()

    result = queue.job("a").result
    assert (result["output"], result["reason"]) == (None, "broken_seam")


def test_a_call_of_a_tool_that_was_never_offered_fails(queue, provider):
    provider.script("a", Say("", "tool_use", tool_calls=[("lookup", "{}")]))
    queue.submit([{"id": "a", "prompt": "a"}])
    queue.run()

    result = queue.job("a").result
    assert (result["status"], result["reason"]) == ("failed", "unexpected_tool_use")


@pytest.mark.parametrize(("seconds", "cost"), [(0.2, "over 0.2 s"), (60, "too much memory")])
def test_a_schema_that_explodes_fails_only_its_job(queue, provider, monkeypatch, seconds, cost):
    monkeypatch.setattr(judging, "TIMEOUT", seconds)
    branch = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    schema = {"anyOf": [branch | {"title": name} for name in "abc"]}
    deep = '{"next":' * 22 + "1" + "}" * 22
    provider.default = lambda seen: Say(deep if seen.prompt == "deep" else '{"next": {}}')
    queue.submit([{"id": p, "prompt": p} for p in ("a", "deep", "b", "c")], schema=schema)

    assert queue.run().statuses == {"succeeded": 3, "failed": 1}

    job = queue.job("deep")
    assert cost in job.result["detail"]
    assert [call.text for call in job.calls] == [deep]
