"""A provider's own token needs no seam, and when it fails the job goes on without it."""

import pytest

from tests.support.provider import Raw, Say, error

BEGUN = "Once upon a time there was a keeper, who"
WHOLE = f"{BEGUN} lit the lamp."
GOES_ON = {"on_length": "continue", "max_tokens": 100}


@pytest.fixture(autouse=True)
def endpoints(tmp_path, provider):
    (tmp_path / "batchrunner.toml").write_text(
        "".join(
            f'[endpoints.{name}]\nprotocol = "{name}"\nbase_url = "{provider.url}"\n'
            f'model = "{model}"\nstream = false\n'
            for name, model in (("anthropic", "claude-opus-5"), ("gemini", "gemini-4-pro"))
        )
    )


def claude(text, token, complete=()):
    resumption = {"type": "available", "token": token} if token else {"type": "unavailable"}
    body = {
        "content": [{"type": "text", "text": block} for block in complete],
        "incomplete_content": [{"type": "incomplete_text", "text": text}],
        "stop_reason": "max_tokens",
        "stop_details": {"type": "max_tokens", "resumption": resumption},
        "usage": {"input_tokens": 10, "output_tokens": 100},
    }
    return Raw(200, body)


def gemini(text, token, finish="CONTINUATION"):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": finish}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 40}
    return Raw(
        200, {"candidates": [candidate | {"continuationToken": token}], "usageMetadata": usage}
    )


def run(queue, provider, endpoint, script, **settings):
    provider.script("a", *script)
    queue.submit([{"id": "a", "prompt": "a"}], endpoint=endpoint, **settings)
    queue.run()
    return queue.job("a")


def methods(job):
    return [call.method for call in job.calls]


def test_anthropic_resumes_from_its_complete_blocks(queue, provider):
    script = claude("Once", "T1", ["Title. "]), claude(BEGUN, "T2"), Say(WHOLE)
    job = run(queue, provider, "anthropic", script, **GOES_ON)

    assert (job.result["output"], job.result["doubts"]) == (f"Title. {WHOLE}", [])
    assert [seen.body["resumption"].get("token") for seen in provider.seen] == [None, "T1", "T2"]
    assert provider.seen[2].body["messages"][1:] == [
        {"role": "assistant", "content": [{"type": "text", "text": "Title. "}]}
    ]


def test_a_job_that_does_not_continue_asks_for_no_token(queue, provider):
    run(queue, provider, "anthropic", [WHOLE])
    (seen,) = provider.seen
    assert "resumption" not in seen.body
    assert "anthropic-beta" not in seen.headers


def test_a_token_outlives_the_run_that_stored_it(queue, provider):
    run(queue, provider, "anthropic", [claude(BEGUN, "T"), error(500), Say(WHOLE)], **GOES_ON)
    queue.retry()
    queue.run()

    assert queue.job("a").result["output"] == WHOLE
    assert provider.seen[2].body["resumption"]["token"] == "T"


@pytest.mark.parametrize(
    ("endpoint", "script", "expected"),
    [
        ("anthropic", [claude(BEGUN, None)], [None, "prompt"]),
        ("anthropic", [claude(BEGUN, "T"), error(400, "Expired.")], [None, "token", "prompt"]),
        ("anthropic", [claude(BEGUN, "T"), Say("Long ago.")], [None, "token", "prompt"]),
        ("anthropic", [error(400), Say(BEGUN, "output_limit")], [None, None, "prompt"]),
        ("gemini", [gemini(BEGUN, None)], [None, "prompt"]),
        ("gemini", [gemini(BEGUN, "T"), error(400, "Expired.")], [None, "token", "prompt"]),
        ("gemini", [gemini(BEGUN, "T"), gemini(" x", "T")], [None, "token", "prompt"]),
        ("gemini", [gemini(BEGUN, "T"), Say(WHOLE)], [None, "token", "prompt"]),
    ],
)  # fmt: skip
def test_a_token_that_fails_loses_nothing(queue, provider, endpoint, script, expected):
    job = run(queue, provider, endpoint, [*script, WHOLE], **GOES_ON)
    assert (job.result["output"], methods(job)) == (WHOLE, expected)


def test_a_server_that_rejects_the_beta_is_asked_for_it_once(queue, provider):
    rejection = error(400, "Unexpected value for the `anthropic-beta` header.")
    provider.default = lambda seen: rejection if "resumption" in seen.body else WHOLE
    queue.submit([{"id": id, "prompt": id} for id in "abc"], endpoint="anthropic", **GOES_ON)
    queue.run(concurrency=1)

    assert [result["output"] for result in queue.results()] == [WHOLE] * 3
    assert len(provider.seen) == 4


HOPS = gemini("a", "T1"), gemini("", "T2"), gemini("b", "T3"), Say("c")


@pytest.mark.parametrize(
    ("settings", "reason", "text", "totals"),
    [
        ({"max_tokens": 500, "max_continuations": 0}, "finished", "abc", [500] * 4),
        ({"max_tokens": 120}, "output_limit", "ab", [120] * 3),
        ({}, "finished", "abc", [None] * 4),
        ({"max_continuations": 1}, "output_limit", "a", [None] * 2),
        ({"max_tokens": 120, "on_length": "continue"}, "finished", "abc", [120, 120, 120, 240]),
    ],
)
def test_geminis_cap_on_a_request_is_not_the_jobs_limit(
    queue, provider, settings, reason, text, totals
):
    result = run(queue, provider, "gemini", HOPS, **settings).result

    assert (result["reason"], result["output"] or result["partial_output"]) == (reason, text)
    assert [seen.limit for seen in provider.seen] == totals
    assert provider.seen[1].body["continuationToken"] == "T1"
    assert provider.seen[1].body["contents"] == provider.seen[0].body["contents"]
