"""One job file means the same on every protocol, streamed or not, through a real worker."""

import json
import math

import pytest

from tests.protocols.reading import PROTOCOLS
from tests.support import wire_anthropic, wire_gemini, wire_responses
from tests.support.provider import Raw, Say, error

STORY = " ".join(f"Sentence {n} of the story.\n" for n in range(12)) + "```\nThe end. 終 🎉\n```"
OFFERED = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
ADD = ("add", '{"a": 1, "b": 2}')
TOOLS = '''
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
SIGNATURES = {
    "chat": "Hm.",
    "responses": wire_responses.SIGNATURE,
    "anthropic": wire_anthropic.SIGNATURE,
    "gemini": wire_gemini.SIGNATURE,
}

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture
def configure(tmp_path, provider):
    """Name an endpoint after each protocol, all with these settings."""

    def write(**settings):
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        (tmp_path / "conformance_tools.py").write_text(TOOLS)
        (tmp_path / "batchrunner.toml").write_text(
            '[tools.add]\nfunction = "conformance_tools:add"\n'
            + "".join(
                f'[endpoints.{name}]\nprotocol = "{name}"\nbase_url = "{provider.url}"\n{lines}'
                for name in PROTOCOLS
            )
        )

    return write


def run(queue, provider, scripts, **settings):
    for prompt, steps in scripts.items():
        provider.script(prompt, *steps)
    queue.submit([{"id": prompt, "prompt": prompt} for prompt in scripts], **settings)
    queue.run()
    return {result["custom_id"]: result for result in queue.results()}


def ending(result):
    text = result["output"] if result["status"] == "succeeded" else result["partial_output"]
    return result["status"], result["reason"], text, result["call_count"]


@every_protocol
@streamed_or_not
def test_every_ending(queue, provider, configure, protocol, stream):
    configure(stream=stream, context_window=1000)
    stopped = "stop_sequence" if protocol in ("chat", "anthropic") else "finished"
    half = "Half" if stream else None  # a document that breaks holds no text
    # Gemini's streams have no closing event, so one with no reason looks like a drop.
    no_reason = ("dropped", 2) if stream and protocol == "gemini" else ("unknown_finish", 1)
    failure = {"message": "Broke.", "type": "api_error"}
    cases = {
        "whole": ([Say("Yes.", reasoning="Hm.")], "succeeded", "finished", "Yes.", 1),
        "no usage": ([Say("Yes.", usage=False)], "succeeded", "finished", "Yes.", 1),
        "stopped": ([Say("Up to", "stop_sequence")], "succeeded", stopped, "Up to", 1),
        "cut": ([Say("Half", "output_limit")], "failed", "output_limit", "Half", 1),
        "thought": ([Say("", "output_limit", reasoning="Hm.")], "failed", "output_limit", None, 1),
        "mislabelled": ([Say("Half", output_tokens=50)], "review", "stop_at_limit", "Half", 1),
        "full": (
            [Say("Half", "context_full", input_tokens=999)],
            *("failed", "context_full", "Half", 1),
        ),
        "too long": ([error(400, "prompt is too long")], "failed", "context_full", None, 1),
        "empty": ([Say("")], "failed", "empty", None, 1),
        "refusal": ([Say("", refusal="No.")], "refused", "refused", "No.", 1),
        "filtered": ([Say("Half", "refused")], "refused", "refused", "Half", 1),
        "filtered early": ([error(400, code="content_filter")], "refused", "refused", None, 1),
        "reset once": ([Say("", drop="reset"), "Yes."], "succeeded", "finished", "Yes.", 2),
        "gateway": ([Raw(502, "<html>"), "Yes."], "succeeded", "finished", "Yes.", 2),
        "always cut off": ([Say("Half", drop="eof")], "failed", "dropped", half, 2),
        "busy": ([error(429), error(529), "Yes."], "succeeded", "finished", "Yes.", 3),
        "overloaded": (
            [Say("", error={"type": "overloaded_error"}), "Yes."],
            *("succeeded", "finished", "Yes.", 2),
        ),
        "rejected": ([error(400)], "failed", "rejected", None, 1),
        "crashed": ([error(500)], "failed", "server_error", None, 1),
        "aborted": ([Say("Half", "server_error")], "failed", "server_error", "Half", 1),
        "error event": ([Say("Half", error=failure)], "failed", "server_error", half, 1),
        "other json": ([Raw(200, {"hello": 1})], "failed", "server_error", None, 1),
        "new reason": ([Say("Half", "unknown_finish")], "failed", "unknown_finish", "Half", 1),
        "no reason": ([Say("Half", None)], "failed", no_reason[0], "Half", no_reason[1]),
        "cut tool call": (
            [Say("", "output_limit", tool_calls=[("add", '{"a":')])],
            *("failed", "output_limit", None, 1),
        ),
    }
    scripts = {name: case[0] for name, case in cases.items()}
    scripts["tool call"] = [Say("", "tool_use", tool_calls=[ADD])]

    settings = {"max_tokens": 50, "max_retries": 1, "tools": OFFERED}
    results = run(queue, provider, scripts, endpoint=protocol, **settings)

    assert {(seen.protocol, seen.stream) for seen in provider.seen} == {(protocol, stream)}
    asked = results.pop("tool call")
    (function,) = [call["function"] for call in json.loads(asked["output"])]
    assert (asked["reason"], function["name"]) == ("tool_use", "add")
    assert json.loads(function["arguments"]) == {"a": 1, "b": 2}
    assert {name: ending(results[name]) for name in cases} == {
        name: case[1:] for name, case in cases.items()
    }
    whole = results["whole"]
    assert (whole["reasoning"], whole["input_tokens"], whole["output_tokens"]) == ("Hm.", 10, 2)
    assert results["no usage"]["output_tokens"] is None
    assert not results["always cut off"]["usage_complete"]
    assert results["new reason"]["finish_reason"].lower() == "something_new"


@every_protocol
def test_a_wrong_key_leaves_jobs_queued(queue, provider, configure, protocol):
    configure()
    results = run(queue, provider, {"a": [error(401)], "b": [error(401)]}, endpoint=protocol)
    assert [result["status"] for result in results.values()] == ["queued", "queued"]


@every_protocol
@streamed_or_not
@pytest.mark.parametrize("method", ["prompt", "prefill"])
def test_continuation(queue, provider, configure, protocol, stream, method):
    configure(stream=stream, continuation=method)
    scripts = {
        "story": [STORY],
        "dropped": [STORY, Say("", drop="eof"), STORY],
        "thinks": [Say("", "output_limit", reasoning="Hm."), "Yes."],
    }

    results = run(queue, provider, scripts, endpoint=protocol, max_tokens=20, on_length="continue")

    assert [(result["output"], result["doubts"]) for result in results.values()] == [
        (STORY, []),
        (STORY, []),
        ("Yes.", []),
    ]
    first, *later = provider.asked("story")
    assert {(bool(seen.so_far), bool(seen.anchor)) for seen in later} == {
        (True, method == "prompt")
    }
    assert not any(seen.so_far[-1].isspace() for seen in later)
    assert [first.limit, provider.asked("thinks")[1].limit] == [20, 80]


@every_protocol
@streamed_or_not
def test_the_tool_loop(queue, provider, configure, protocol, stream):
    configure(stream=stream, continuation="prefill")
    both = [("add", '{"a": 40000, "b": 2}'), ("rm", "{}")]
    scripts = {
        "sum": [Say("Adding.", "tool_use", reasoning="Hm.", tool_calls=both), "Done."],
        "pieces": [
            Say("First half,", "output_limit"),
            Say(" second half.", "tool_use", reasoning="Hm.", tool_calls=[ADD]),
            Say("It is", "output_limit"),
            Say(" three."),
        ],
        "for ever": [Say("", "tool_use", tool_calls=[ADD])],
    }
    settings = {"use_tools": ["add"], "max_turns": 2, "on_length": "continue"}

    results = run(queue, provider, scripts, endpoint=protocol, **settings)

    assert [ending(result) for result in results.values()] == [
        ("succeeded", "finished", "Done.", 2),
        ("succeeded", "finished", "It is three.", 4),
        ("failed", "turn_limit", None, 3),
    ]
    first, second = (json.dumps(seen.body) for seen in provider.asked("sum"))
    assert "Add two numbers." in first
    assert all(part in second for part in ("40002", "is denied", SIGNATURES[protocol]))
    last = json.dumps(provider.asked("pieces")[-1].body)
    assert (last.count("First half, second half."), last.count("second half")) == (1, 1)
    assert SIGNATURES[protocol] in last


@streamed_or_not
def test_a_paused_turn_goes_back_as_it_came(queue, provider, configure, stream):
    configure(stream=stream)
    steps = [Say("Searching. ", "paused", reasoning="Hm."), Say("Found.")]

    results = run(queue, provider, {"search": steps}, endpoint="anthropic")

    assert ending(results["search"]) == ("succeeded", "finished", "Searching. Found.", 2)
    search = {"id": "toolu_0", "name": "web_search", "input": {"query": "more"}}
    assert provider.seen[1].body["messages"][1:] == [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": wire_anthropic.SIGNATURE},
                {"type": "text", "text": "Searching. "},
                {"type": "server_tool_use", **search},
            ],
        }
    ]


@every_protocol
def test_a_retry_on_another_protocol_keeps_the_turns_but_no_signature(
    queue, provider, configure, protocol
):
    configure(continuation="prefill")
    other = PROTOCOLS[PROTOCOLS.index(protocol) - 1]
    steps = [
        Say("", "tool_use", reasoning="Hm.", tool_calls=[("add", '{"a": 40000, "b": 2}')]),
        Say("It is", "output_limit"),
        Say(" a lot."),
    ]
    run(queue, provider, {"sum": steps}, endpoint=other, use_tools=["add"])

    queue.retry(endpoint=protocol, on_length="continue")
    (result,) = queue.start()

    sent = json.dumps(provider.seen[-1].body)
    assert (result["output"], provider.seen[-1].protocol) == ("It is a lot.", protocol)
    assert "40002" in sent
    assert SIGNATURES[other] not in sent


@streamed_or_not
@pytest.mark.parametrize("protocol", ["chat", "responses", "gemini"])
def test_confidence_from_log_probabilities(queue, provider, configure, protocol, stream):
    configure(stream=stream)
    scripts = {"sure": [Say(logprobs=[-0.01, 0])], "unsure": [Say(logprobs=[math.log(0.5)])]}
    rule = {"logprob": True, "min": 0.9}

    results = run(queue, provider, scripts, endpoint=protocol, confidence=rule)

    assert [result["reason"] for result in results.values()] == ["finished", "low_confidence"]
    assert queue.job("sure").calls[0].extra["logprobs"][0] == {"token": "t", "logprob": -0.01}


@pytest.mark.both_databases
def test_awkward_replies_are_stored_and_harm_no_other_job(queue, provider, configure):
    configure()
    big = "x" * 2**21
    provider.script("odd", Say("a\0b\ud800c", reasoning="\0\udfff"))
    provider.script("odd call", Say("", "tool_use", tool_calls=[("f\0", '{"a": "\\ud800"}')]))
    provider.script("odd error", error(400, "a\0b\ud800c"))
    chunk = {"choices": [{"delta": {"content": big}, "finish_reason": "stop"}]}
    provider.script("big", Raw(200, f"data: {json.dumps(chunk)}\n\n", {}, "text/event-stream"))
    prompts = ("odd", "odd call", "odd error", "plain")
    rows = [{"id": f"{to} {p}", "prompt": p, "endpoint": to} for to in PROTOCOLS for p in prompts]
    queue.submit([*rows, {"id": "big", "prompt": "big", "endpoint": "chat"}], tools=OFFERED)

    queue.run()

    results = {result["custom_id"]: result for result in queue.results()}
    assert results["big"]["output"] == big
    for to in PROTOCOLS:
        assert results[f"{to} odd"]["output"] == "a\ufffdb\ufffdc"
        assert results[f"{to} odd call"]["reason"] in ("tool_use", "check_failed")
        assert "a\ufffdb\ufffdc" in results[f"{to} odd error"]["detail"]
        assert results[f"{to} plain"]["output"] == "Answer to plain"


@pytest.mark.parametrize(
    ("protocol", "line"),
    [
        (
            "anthropic",
            {
                "custom_id": "a",
                "params": {
                    "model": "m",
                    "max_tokens": 20,
                    "messages": [{"role": "user", "content": "story"}],
                    "top_k": 7,
                },
            },
        ),
        (
            "responses",
            {
                "custom_id": "a",
                "method": "POST",
                "url": "/v1/responses",
                "body": {"model": "m", "input": "story", "max_output_tokens": 20, "top_k": 7},
            },
        ),
        (
            "gemini",
            {
                "key": "a",
                "request": {
                    "contents": [{"parts": [{"text": "story"}]}],
                    "generation_config": {"max_output_tokens": 20, "top_k": 7},
                },
            },
        ),
    ],
)
def test_a_line_of_the_providers_own_batch_file(queue, provider, configure, protocol, line):
    configure()
    provider.script("story", STORY)
    queue.submit([line], endpoint=protocol, on_length="continue", use_tools=["add"])

    (result,) = queue.start()

    assert (result["custom_id"], result["output"]) == ("a", STORY)
    assert provider.seen[0].limit == 20 < provider.seen[1].limit
    for seen in provider.seen:
        assert ": 7" in json.dumps(seen.body)
        assert len(seen.body["tools"]) == 1


@pytest.mark.parametrize(
    ("variables", "suffix", "path", "header"),
    [
        ("OPENAI_API_KEY OPENAI_BASE_URL", "/v1", "/v1/chat/completions", "Authorization"),
        ("ANTHROPIC_API_KEY ANTHROPIC_BASE_URL", "", "/v1/messages", "x-api-key"),
        ("ANTHROPIC_API_KEY ANTHROPIC_BASE_URL", "/v1/", "/v1/messages", "x-api-key"),
        (
            "GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL",
            *("", "/v1beta/models/m:streamGenerateContent", "x-goog-api-key"),
        ),
        (
            "GOOGLE_API_KEY GOOGLE_GEMINI_BASE_URL",
            *("/", "/v1beta/models/m:streamGenerateContent", "x-goog-api-key"),
        ),
    ],
)
def test_a_built_in_endpoint_needs_no_config(
    queue, provider, monkeypatch, variables, suffix, path, header
):
    key, url = variables.split()
    monkeypatch.delenv("LLM_BASE_URL")
    monkeypatch.setenv(key, "its-own-key")
    monkeypatch.setenv(url, provider.url.removesuffix("/v1") + suffix)

    results = run(queue, provider, {"hi": ["Hello."]}, model="m")

    (seen,) = provider.seen
    assert (results["hi"]["output"], seen.path) == ("Hello.", path)
    assert seen.headers[header].removeprefix("Bearer ") == "its-own-key"


def test_a_models_name_cannot_steer_a_call_to_another_path(queue, provider, configure):
    configure()
    run(queue, provider, {"hi": ["Hello."]}, endpoint="gemini", model="../../files?a=b#c")
    (seen,) = provider.seen
    assert seen.path == "/v1/models/../../files?a=b#c:streamGenerateContent"  # once unquoted
    assert seen.query == {"alt": "sse"}
