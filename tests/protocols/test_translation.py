"""What cannot be translated, and the seams between a job, its vendor fields and its later turns.

test_sdks.py holds the translation itself against each provider's SDK.
"""

import copy
import re

import pytest

import batchrunner
from batchrunner.core.call import Reply, ToolCall, ToolResult
from batchrunner.core.endpoint import Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import PARAMETERS
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import protocol_named
from tests.protocols.reading import PROTOCOLS

TRANSLATED = PROTOCOLS[1:]
USER = {"role": "user", "content": "Hi"}
REQUEST = {"model": "m", "messages": [USER]}
TOOL = {"type": "function", "function": {"name": "f"}}
VALUES = {
    "temperature": 0,
    "top_p": 0.5,
    "frequency_penalty": 1,
    "presence_penalty": 1,
    "seed": 0,
    "stop": "END",
    "logit_bias": {"1": 1},
    "logprobs": True,
    "top_logprobs": 2,
    "response_format": {"type": "json_object"},
    "tools": [TOOL],
    "tool_choice": "none",
    "parallel_tool_calls": False,
    "reasoning_effort": "none",
    "verbosity": "low",
    "service_tier": "default",
    "store": True,
    "user": "u",
    "safety_identifier": "u",
    "prompt_cache_key": "k",
    "prompt_cache_retention": "24h",
    "prediction": {"type": "content"},
    "modalities": ["audio"],
    "web_search_options": {},
}


def body(protocol, request, send=None):
    return protocol_named(protocol).encode(request, send or Send(), Traits())[1]


def showing(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_parameter_is_sent_or_named_in_an_error(protocol):
    for key in PARAMETERS.keys() - {"model", "messages", "max_tokens"}:
        try:
            outcome = body(protocol, REQUEST | {key: VALUES[key]}) != body(protocol, REQUEST)
        except UsageError as error:
            outcome = key in str(error)
        assert outcome, key


@pytest.mark.parametrize("protocol", TRANSLATED)
def test_a_value_that_asks_for_nothing_is_no_error(protocol):
    idle = {"logit_bias": {}, "stop": [], "response_format": {"type": "text"}}
    assert body(protocol, REQUEST | idle) == body(protocol, REQUEST)


CALL = {"id": "a", "function": {"name": "f", "arguments": "{"}}
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


@pytest.mark.parametrize("protocol", TRANSLATED)
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (showing({"type": "input_audio", "input_audio": {}}), "input_audio"),
        (showing({"text": "Hi"}), "content part"),
        (showing({"type": "text", "text": 1}), "text part"),
        (showing({"type": "image_url", "image_url": {"url": "cat.png"}}), "bad image"),
        (showing({"type": "file", "file": {"file_data": "JVBERi0="}}), "bad file"),
        ({"messages": [USER | {"name": "Ann"}]}, "'name'"),
        ({"messages": [{"role": "system", "content": [IMAGE]}, USER]}, "system's message"),
        ({"messages": [USER, {"role": "tool", "tool_call_id": "a"}]}, "tool_call_id"),
        ({"messages": [USER, {"role": "assistant", "tool_calls": [CALL]}, USER]}, "arguments"),
        ({"messages": [USER, {"role": "assistant", "tool_calls": 1}, USER]}, "tool_calls"),
        ({"tools": [{"type": "custom"}]}, "custom"),
        ({"tools": [{"type": "function"}]}, "bad tools"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
    ],
)
def test_what_cannot_be_carried_is_named(protocol, fields, named):
    with pytest.raises(UsageError, match=named):
        protocol_named(protocol).check(REQUEST | fields)


@pytest.mark.parametrize(
    ("protocol", "vendor", "fix"),
    [
        ("responses", {"max_output_tokens": 5}, "set max_tokens"),
        ("responses", {"background": True}, "remove background"),
        ("anthropic", {"stop_sequences": ["END"]}, "set stop"),
        ("gemini", {"generation_config": {"max_output_tokens": 5}}, "set max_tokens"),
        ("gemini", {"generationConfig": {"candidateCount": 2}}, "--repeat"),
        ("gemini", {"generationConfig": 1}, "JSON object"),
    ],
)
def test_vendor_fields_cannot_hide_what_decisions_need(protocol, vendor, fix):
    with pytest.raises(UsageError, match=fix):
        protocol_named(protocol).check(REQUEST | {"body": vendor})


def test_it_is_an_error_at_submit(queue):
    with pytest.raises(batchrunner.InputError, match="cannot carry seed"):
        queue.submit([{"prompt": "Hi", "seed": 1}], endpoint="anthropic", model="m")


def test_vendor_fields_join_ours_and_leave_the_request_as_it_was():
    vendor = {
        "generation_config": {"top_k": 3, "thinking_config": {"include_thoughts": True}},
        "tools": [{"googleSearch": {}}],
    }
    request = REQUEST | {"reasoning_effort": "low", "tools": [TOOL], "body": vendor}
    before = copy.deepcopy(request)
    sent = body("gemini", request, Send(max_tokens=5))
    assert sent["generationConfig"] == {
        "thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True},
        "topK": 3,
        "maxOutputTokens": 5,
    }
    assert [list(tool) for tool in sent["tools"]] == [["functionDeclarations"], ["googleSearch"]]
    assert request == before


def test_a_vendor_field_of_another_type_replaces_ours():
    thinking = {"type": "enabled", "budget_tokens": 1024}
    request = REQUEST | {"reasoning_effort": "low", "body": {"thinking": thinking}}
    assert body("anthropic", request)["thinking"] == thinking


SCHEMA = {"type": "object"}
FORM = {"type": "json_schema", "schema": SCHEMA}
NATIVE = {
    "responses": {"input": "Hi", "max_output_tokens": 5, "text": {"format": FORM}},
    "anthropic": {"messages": [USER], "max_tokens": 5, "output_config": {"format": FORM}},
    "gemini": {
        "contents": [{"parts": [{"text": "Hi"}]}],
        "generationConfig": {
            "maxOutputTokens": 5,
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
    },
}


@pytest.mark.parametrize("protocol", TRANSLATED)
def test_a_native_line_runs_only_on_its_protocol_and_takes_a_new_model_and_limit(protocol):
    request = protocol_named(protocol).adopt(NATIVE[protocol] | {"model": "old", "stream": True})
    assert (request["model"], request["max_tokens"]) == ("old", 5)
    assert request["response_format"]["json_schema"]["schema"] == SCHEMA

    changed = request | {"model": "new"}
    sent = repr(protocol_named(protocol).encode(changed, Send(max_tokens=77), Traits(stream=False)))
    assert re.findall(r"old|stream|\b5\b", sent) == []
    assert sorted(re.findall("new|77", sent)) == ["77", "new"]
    for other in set(PROTOCOLS) - {protocol}:
        with pytest.raises(UsageError, match=f"in the {protocol} protocol"):
            protocol_named(other).check(request)


@pytest.mark.parametrize("protocol", TRANSLATED)
@pytest.mark.parametrize("junk", [None, 0, "", [], [1], {}])
def test_a_native_line_with_no_prompt_is_refused(protocol, junk):
    module = protocol_named(protocol)
    prompt_key = next(iter(NATIVE[protocol]))
    with pytest.raises(UsageError, match=f"bad {prompt_key}"):
        module.check(module.adopt(NATIVE[protocol] | {"model": "m", prompt_key: junk}))


def test_a_server_tools_call_whose_result_was_in_a_cut_reply_is_left_out():
    blocks = [{"type": "text", "text": "Looking."}, {"type": "server_tool_use", "id": "a"}]
    paused = Turn("Looking.", Reply("paused", "Looking.", native={"anthropic": blocks}))
    send = Send("continuation", 5, (paused,), Turn("So far", Reply("output_limit")), "prefill")
    assert body("anthropic", REQUEST, send)["messages"][1:] == [
        {"role": "assistant", "content": [blocks[0], {"type": "text", "text": "So far"}]}
    ]


def test_gemini_gets_a_calls_id_back_only_if_it_gave_one():
    parts = [{"functionCall": {"name": "f", "id": "own"}}, {"functionCall": {"name": "g"}}]
    calls = (ToolCall("own", "f", "{}"), ToolCall("call_1", "g", "{}"))
    reply = Reply("tool_use", tool_calls=calls, native={"gemini": parts})
    turn = Turn("", reply, (ToolResult("3"), ToolResult("No.", is_error=True)))
    assert body("gemini", REQUEST, Send(turns=(turn,)))["contents"][1:] == [
        {"role": "model", "parts": parts},
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"id": "own", "name": "f", "response": {"output": "3"}}},
                {"functionResponse": {"name": "g", "response": {"error": "No."}}},
            ],
        },
    ]
