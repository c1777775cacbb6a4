"""The official SDKs keep us and the scripted provider honest. They are pointed at loopback."""

import base64
import functools
import json
import typing
from collections import namedtuple

import pytest

from batchrunner.core.call import ToolResult
from batchrunner.core.endpoint import Traits
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import protocol_named
from tests.protocols.reading import PROTOCOLS, document, read
from tests.support.provider import WIRES, Say

Heard = namedtuple("Heard", "text word calls tokens turn", defaults=[None])

PNG, PDF = b"\x89PNG..", b"%PDF-1.7"
PNG64, PDF64 = (base64.b64encode(data).decode() for data in (PNG, PDF))
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG64}", f"data:application/pdf;base64,{PDF64}"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
FUNCTION = {"name": "f", "description": "Eff.", "parameters": SCHEMA}
CALLED = {"name": "f", "arguments": '{"a": 1}'}
HELLO = [{"role": "user", "content": "Hi"}]
JOB = {
    "model": "m",
    "max_tokens": 50,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Hi"},
                {"type": "image_url", "image_url": {"url": PNG_URL}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
            ],
        },
        {
            "role": "assistant",
            "content": "Asking.",
            "tool_calls": [{"id": "c", "type": "function", "function": CALLED}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
    "reasoning_effort": "low",
}


class Chat:
    def __init__(self, url):
        import openai

        # Strict validation makes the SDK hold each reply against its own types.
        self.client = openai.OpenAI(base_url=url, api_key="k", _strict_response_validation=True)
        self.more = {"stop": ["END"], "seed": 1}

    def send_job(self):
        self.client.chat.completions.create(**JOB, **self.more)

    def hear(self, stream):
        create = self.client.chat.completions.create
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            options = {"include_usage": True}
            for chunk in create(model="m", messages=HELLO, stream=True, stream_options=options):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = create(model="m", messages=HELLO)
        (choice,) = reply.choices
        functions = [call.function for call in choice.message.tool_calls or ()]
        return Heard(
            choice.message.content or choice.message.refusal or "",
            choice.finish_reason,
            [(function.name, json.loads(function.arguments)) for function in functions],
            (reply.usage.prompt_tokens, reply.usage.completion_tokens),
        )


class Responses(Chat):
    def __init__(self, url):
        super().__init__(url)
        self.more = {"temperature": 0.5, "logprobs": True, "verbosity": "low", "store": False}

    def send_job(self):
        from openai.types.responses import ResponseCreateParams

        shown = [
            {"type": "input_text", "text": "Hi"},
            {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
            {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
        ]
        form = {"type": "json_schema", "name": "n", "schema": SCHEMA}
        fields = {
            "model": "m",
            "max_output_tokens": 50,
            "input": [
                {"type": "message", "role": "system", "content": "Be brief."},
                {"type": "message", "role": "user", "content": shown},
                {"type": "message", "role": "assistant", "content": "Asking."},
                {"type": "function_call", "call_id": "c", **CALLED},
                {"type": "function_call_output", "call_id": "c", "output": "2"},
            ],
            "tools": [{"type": "function", **FUNCTION, "strict": False}],
            "tool_choice": {"type": "function", "name": "f"},
            "text": {"format": form, "verbosity": "low"},
            "reasoning": {"effort": "low"},
            "include": ["message.output_text.logprobs"],
            "temperature": 0.5,
            "store": False,
        }
        self.client.responses.create(**declared(fields, ResponseCreateParams))

    def hear(self, stream):
        reply = self.client.responses.create(model="m", input="Hi", stream=stream)
        if stream:
            *events, last = reply
            reply = last.response
            deltas = [one.delta for one in events if one.type == "response.output_text.delta"]
            assert "".join(deltas) == reply.output_text
        parts = [part for item in reply.output if item.type == "message" for part in item.content]
        calls = [item for item in reply.output if item.type == "function_call"]
        return Heard(
            reply.output_text or "".join(part.refusal for part in parts),
            reply.incomplete_details.reason if reply.incomplete_details else reply.status,
            [(call.name, json.loads(call.arguments)) for call in calls],
            (reply.usage.input_tokens, reply.usage.output_tokens),
            [item.to_dict() for item in reply.output],
        )


class Anthropic:
    def __init__(self, url):
        import anthropic

        host = url.removesuffix("/v1")
        self.client = anthropic.Anthropic(
            base_url=host, api_key="k", _strict_response_validation=True
        )
        self.more = {"stop": "END", "user": "u", "parallel_tool_calls": False}

    def send_job(self):
        from anthropic.types import MessageCreateParams

        def text(words):
            return {"type": "text", "text": words}

        def inline(media_type, data):
            return {"source": {"type": "base64", "media_type": media_type, "data": data}}

        image = {"type": "image", **inline("image/png", PNG64)}
        pdf = {"type": "document", "title": "a.pdf", **inline("application/pdf", PDF64)}
        call = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [text("2")]}
        fields = {
            "model": "m",
            "max_tokens": 50,
            "system": [text("Be brief.")],
            "messages": [
                {"role": "user", "content": [text("Hi"), image, pdf]},
                {"role": "assistant", "content": [text("Asking."), call]},
                {"role": "user", "content": [result]},
            ],
            "tools": [{"name": "f", "description": "Eff.", "input_schema": SCHEMA}],
            "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
            "output_config": {
                "effort": "low",
                "format": {
                    "type": "json_schema",
                    "schema": SCHEMA | {"additionalProperties": False},
                },
            },
            "thinking": {"type": "adaptive"},
            "stop_sequences": ["END"],
            "metadata": {"user_id": "u"},
        }
        self.client.messages.create(**declared(fields, MessageCreateParams))

    def hear(self, stream):
        asked = {"model": "m", "max_tokens": 50, "messages": HELLO}
        if stream:
            with self.client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**asked)
        return Heard(
            "".join(block.text for block in reply.content if block.type == "text"),
            reply.stop_reason,
            [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
            (reply.usage.input_tokens, reply.usage.output_tokens),
            [block.to_dict(exclude_none=True) for block in reply.content],
        )


class Gemini:
    def __init__(self, url):
        from google import genai

        options = {"base_url": url.removesuffix("/v1"), "api_version": "v1"}
        self.client = genai.Client(api_key="k", http_options=options)
        self.more = {"stop": "END", "seed": 1, "top_p": 0.5, "logprobs": True, "top_logprobs": 2}

    def send_job(self):
        from google.genai import types

        part = types.Part
        call = part.from_function_call(name="f", args={"a": 1})
        call.thought_signature = base64.urlsafe_b64decode("skip_thought_signature_validator")
        image = part.from_bytes(data=PNG, mime_type="image/png")
        pdf = part.from_bytes(data=PDF, mime_type="application/pdf")
        result = part.from_function_response(name="f", response={"output": "2"})
        function = {"name": "f", "description": "Eff.", "parameters_json_schema": SCHEMA}
        self.client.models.generate_content(
            model="m",
            contents=[
                types.UserContent(["Hi", image, pdf]),
                types.ModelContent(["Asking.", call]),
                types.UserContent([result]),
            ],
            config=types.GenerateContentConfig(
                system_instruction=types.Content(parts=[part(text="Be brief.")]),
                max_output_tokens=50,
                tools=[types.Tool(function_declarations=[function])],
                tool_config={
                    "function_calling_config": {"mode": "ANY", "allowed_function_names": ["f"]}
                },
                response_mime_type="application/json",
                response_json_schema=SCHEMA,
                thinking_config={"thinking_level": "LOW"},
                stop_sequences=["END"],
                seed=1,
                top_p=0.5,
                response_logprobs=True,
                logprobs=2,
            ),
        )

    def hear(self, stream):
        models, asked = self.client.models, {"model": "m", "contents": "Hi"}
        if stream:
            chunks = list(models.generate_content_stream(**asked))
        else:
            chunks = [models.generate_content(**asked)]
        parts = [part for chunk in chunks for part in chunk.parts or () if part.text != ""]
        counts = chunks[-1].usage_metadata
        return Heard(
            "".join(part.text or "" for part in parts if not part.thought),
            chunks[-1].candidates[0].finish_reason.value,
            [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()],
            (counts.prompt_token_count, counts.candidates_token_count),
            [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in parts],
        )


def declared(fields, params):
    """These SDKs send whatever they are given, so hold it against their types first.

    Validation drops a key that the types do not declare.
    """
    adapter = _adapter(typing.get_args(params)[0])
    assert json.loads(json.dumps(adapter.validate_python(fields), default=list)) == fields
    return fields


@functools.cache
def _adapter(kind):
    import pydantic

    return pydantic.TypeAdapter(kind)


def camel_case(value):
    """Google's SDK leaves some field names in snake case; its API takes either."""
    if isinstance(value, list):
        return [camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key.split("_")[0] + "".join(map(str.title, key.split("_")[1:])): camel_case(item)
        for key, item in value.items()
    }


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def sdk(protocol, provider):
    kinds = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}
    opened = kinds[protocol](provider.url)
    yield opened
    opened.client.close()


def test_we_send_what_the_sdk_sends(protocol, sdk, provider):
    sdk.send_job()

    (seen,) = provider.seen
    module, traits = protocol_named(protocol), Traits(stream=False)
    path, body = module.encode(JOB | sdk.more, Send(max_tokens=50), traits)
    assert f"/v1{path}" == seen.path
    theirs = camel_case(seen.body) if protocol == "gemini" else seen.body
    assert body == theirs
    ours = module.headers("k", traits)
    if protocol == "anthropic":  # its SDK has moved on, but gateways and older models need these
        assert ours == {"anthropic-version": "2023-06-01", "x-api-key": "k"}
    else:
        assert ours == {name: seen.headers[name] for name in ours}


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_the_sdk_reads_each_reply_as_we_do(protocol, sdk, provider, stream):
    (wire,) = [wire for wire in WIRES if protocol == wire.NAME]
    calls = [("f", '{"a": 1}'), ("g", "{}")]
    for say in [
        Say("Whole, né 🎉", reasoning="Hm.", output_tokens=7),
        Say("Half", "output_limit", output_tokens=7),
        Say("Up to", "stop_sequence", output_tokens=7),
        Say("Half", "refused", output_tokens=7),
        Say("", refusal="I will not.", output_tokens=7),
        Say("Asking.", "tool_use", reasoning="Hm.", tool_calls=calls, output_tokens=7),
    ]:
        provider.script("Hi", say)
        heard = sdk.hear(stream)
        seen = provider.seen[-1]
        if stream:
            ours = read(protocol, *wire.stream(say, seen))
        else:
            ours = document(protocol, wire.document(say, seen))
        asked = [(call.name, json.loads(call.arguments)) for call in ours.tool_calls]
        assert heard[:4] == (ours.text, ours.finish_reason, asked, (10, 7))
        assert (ours.text, ours.input_tokens, ours.output_tokens) == (say.text + say.refusal, 10, 7)

    if heard.turn:  # the last reply goes back as the SDK holds it, signatures and all
        turn = Turn(ours.text, ours, (ToolResult("1"), ToolResult("2")))
        request = {"model": "m", "messages": HELLO}
        _, body = protocol_named(protocol).encode(request, Send(turns=(turn,)), Traits())
        assert heard.turn == turn_in(body)


def turn_in(body):
    if "input" in body:
        return body["input"][1:-2]
    return body["contents"][1]["parts"] if "contents" in body else body["messages"][1]["content"]


def test_every_reason_that_an_sdk_lists_has_a_meaning():
    from anthropic.types import StopReason
    from google.genai.types import FinishReason

    def unmapped(protocol, words):
        known = protocol_named(protocol).reader.OUTCOMES
        return {word for word in words if word.lower() not in known}

    assert unmapped("anthropic", typing.get_args(StopReason)) == set()
    assert unmapped("gemini", FinishReason.__members__) == {"OTHER", "FINISH_REASON_UNSPECIFIED"}
