import io
import json
from datetime import UTC, datetime

import msgspec
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from batchrunner import UsageError
from batchrunner.exports.openai import line_for
from tests.support.provider import Say, error


def test_only_whole_answers_are_responses(queue, provider):
    scripts = {
        "joined": "A long answer that has to come in several pieces, since the limit is low. " * 2,
        "tool": Say("", "tool_use", tool_calls=[("f", '{"a": 1}')]),
        "unmetered": Say("Hi", usage=False),
        "cut": Say("Half", "context_full"),
        "doubted": Say("Hm", output_tokens=20),
        "no": Say("", refusal="No."),
        "bad": error(400),
    }
    for prompt, step in scripts.items():
        provider.script(prompt, step)
    tools = [{"type": "function", "function": {"name": "f"}}]
    rows = [{"id": p, "prompt": p, "tools": tools if p == "tool" else None} for p in scripts]
    queue.submit(rows, max_tokens=20, on_length="continue")
    queue.run()
    queue.submit([{"id": "new", "prompt": "new"}])

    stream = io.BytesIO()
    queue.export(stream, format="openai")
    lines = {line["custom_id"]: line for line in map(json.loads, stream.getvalue().splitlines())}

    assert {id: line["error"]["code"] for id, line in lines.items() if not line["response"]} == {
        "cut": "context_full",
        "doubted": "stop_at_limit",
        "no": "refused",
        "bad": "rejected",
        "new": "queued",
    }
    joined, tool, unmetered = (
        ChatCompletion.model_validate(line["response"]["body"], strict=True)
        for line in lines.values()
        if line["error"] is None
    )
    assert joined.choices[0].message.content == scripts["joined"]
    assert joined.choices[0].finish_reason == "stop"
    assert joined.usage.completion_tokens == next(queue.results())["output_tokens"]
    assert tool.choices[0].finish_reason == "tool_calls"
    assert tool.choices[0].message.tool_calls[0].function.arguments == '{"a": 1}'
    assert unmetered.usage is None
    with pytest.raises(UsageError, match="expand-json"):
        queue.export(stream, format="openai", expand_json=True)


def test_a_responses_line_is_answered_in_that_form():
    def body_of(reason, output, *tokens):
        line = line_for(result | {"reason": reason, "output": output}, tokens)
        assert line["custom_id"] == "a#2"
        return Response.model_validate(msgspec.to_builtins(line["response"]["body"]))

    result = {
        "job_id": 1,
        "custom_id": "a",
        "variant": "2",
        "status": "succeeded",
        "model": "m",
        "request": {"protocol": "responses", "native": {"input": "Hi"}},
        "finished_at": datetime.now(UTC),
        "input_tokens": 3,
        "output_tokens": 4,
        "cached_tokens": None,
        "reasoning_tokens": None,
    }
    assert body_of("finished", "Hello").output_text == "Hello"
    token = {"token": "Hi", "logprob": -1.0, "top_logprobs": [{"token": "Ho", "logprob": -2.0}]}
    (scored,) = body_of("approved", "Hi", token).output[0].content[0].logprobs
    assert (scored.logprob, scored.bytes, scored.top_logprobs[0].token) == (-1, [72, 105], "Ho")
    assert body_of("approved", "Corrected", token).output[0].content[0].logprobs is None
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    (item,) = body_of("tool_use", json.dumps([call])).output
    assert (item.type, item.call_id, item.name) == ("function_call", "c", "f")


def test_logprobs_are_kept(queue, provider):
    provider.default = Say("Hi there", logprobs=(("Hi", -0.5), (" there", -2.0)))
    queue.submit([{"prompt": "p"}], logprobs=True)
    queue.run()
    queue.export(stream := io.BytesIO(), format="openai")
    body = ChatCompletion.model_validate(json.loads(stream.getvalue())["response"]["body"])
    scored = [(one.token, one.logprob) for one in body.choices[0].logprobs.content]
    assert scored == [("Hi", -0.5), (" there", -2.0)]
