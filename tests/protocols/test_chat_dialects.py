import pytest

from batchrunner.core.call import Reply, ToolCall, ToolResult
from batchrunner.core.endpoint import Traits
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import chat
from tests.protocols.reading import document, stream, usage

DONE = b"data: [DONE]\n\n"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def finish(reason, **fields):
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **fields}]}


def call(arguments="", name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def sent_back(reply):
    turn = Turn(reply.text, reply, (ToolResult("3"),) * len(reply.tool_calls))
    return chat.encode(REQUEST, Send("turn", turns=(turn,)), Traits())[1]["messages"][1]


ENDINGS = {
    "OpenAI": ([finish("stop"), DONE], "finished"),
    "lost usage chunk": ([finish("stop")], "finished"),
    "garbled usage chunk": ([finish("stop"), {"usage": "many"}], "finished"),
    "no blank line at the end": ([b'data: {"choices":[{"finish_reason":"stop"}]}'], "finished"),
    "keep-alives": ([b": keep-alive\n\n:\n\ndata:  \n\n", finish("stop")], "finished"),
    "closed with no reason": ([DONE], "unknown_finish"),
    "empty reason": ([finish(""), DONE], "unknown_finish"),
    "tool_calls with none": ([finish("tool_calls")], "unknown_finish"),
    "refusal under stop": ([delta(refusal="No."), finish("stop")], "refused"),
    "refusal, then a drop": ([delta(refusal="No.")], "refused"),
    "gateway's stop after length": ([finish("length"), finish("stop")], "output_limit"),
    "garbled event": ([b"data: <html>\n\n", finish("stop")], "server_error"),
    "Azure's late filter": ([finish("stop"), finish("content_filter")], "refused"),
    "vLLM stop string": ([finish("stop", stop_reason="END")], "stop_sequence"),
    "vLLM stop token": ([finish("stop", stop_reason=2)], "finished"),
    "vLLM loop": ([finish("repetition", stop_reason="repetition_detected")], "unknown_finish"),
    "vLLM loop as stop": ([finish("stop", stop_reason="repetition_detected")], "unknown_finish"),
    "vLLM abort": ([finish("abort")], "server_error"),
    "vLLM error, then DONE": ([{"error": {"message": "x", "code": 400}}, DONE], "server_error"),
    "SGLang stop string": ([finish("stop", matched_stop="END")], "stop_sequence"),
    "SGLang flat error": ([{"object": "error", "message": "x", "code": 500}], "server_error"),
    "Ollama's swallowed error": ([delta(content="")], "dropped"),
    "OpenRouter error": ([finish("error", error={"code": 502, "message": "x"})], "server_error"),
    "OpenRouter end_turn": ([finish("stop", native_finish_reason="end_turn")], "finished"),
    "OpenRouter hidden cut": ([finish("stop", native_finish_reason="MAX_TOKENS")], "output_limit"),
    "OpenRouter hidden refusal": ([finish("stop", native_finish_reason="refusal")], "refused"),
    "DeepSeek short of room": ([finish("insufficient_system_resource")], "server_error"),
    "DeepSeek aborted": ([finish("aborted")], "server_error"),
    "Mistral context": ([finish("model_length")], "context_full"),
    "Groq early stop": ([finish("stop") | {"x_groq": {"error": "over_capacity"}}], "server_error"),
    "Gemini filter": ([{"choices": [{"finish_reason": "content_filter: SPII"}]}], "refused"),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_how_a_stream_ends(case):
    events, outcome = ENDINGS[case]
    reply = stream("chat", {"choices": [], "model": ""}, delta(content="Hi"), *events)
    assert (reply.outcome, reply.text[:2]) == (outcome, "Hi")


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Yes.", "reasoning": "Hm."},
        {"content": "Yes.", "reasoning_content": "Hm.", "reasoning": "Hm.", "refusal": None},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
                {"type": "text", "text": "Yes."},
            ]
        },
    ],
)
def test_reasoning_is_not_answer(message):
    choice = {"message": message, "delta": {}, "finish_reason": "stop"}
    whole = document("chat", {"choices": [choice]})
    assert whole == stream("chat", delta(**message), finish("stop"))
    assert (whole.text, whole.reasoning) == ("Yes.", "Hm.")


COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 3}}


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([{"usage": COUNTS | {"completion_tokens": 2}}, {"usage": COUNTS}], (10, None, 5, None)),
        ([{"usage": COUNTS | THOUGHT | {"total_tokens": 15}}], (10, None, 5, 3)),
        ([{"usage": COUNTS | THOUGHT | {"total_tokens": 18}}], (10, None, 8, 3)),
        ([{"usage": COUNTS | {"prompt_cache_hit_tokens": 4}}], (10, 4, 5, None)),
        ([{"usage": COUNTS | {"prompt_tokens_details": None}}], (10, None, 5, None)),
        ([{"x_groq": {"usage": COUNTS}}], (10, None, 5, None)),
        ([{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}], (None,) * 4),
        ([{"usage": {"prompt_tokens": 2**40, "completion_tokens": -1}}], (None,) * 4),
    ],
)
def test_usage(reports, expected):
    assert usage(stream("chat", delta(content="Hi"), finish("stop"), *reports)) == expected


def test_usage_that_cannot_be_read_does_not_cost_the_answer():
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    reply = document("chat", {"choices": [choice], "usage": {"prompt_tokens_details": 1}})
    assert (reply.outcome, reply.text, reply.input_tokens) == ("finished", "Hi", None)


def test_what_is_kept_beside_the_text():
    token = {"token": "Hi", "logprob": -0.5}
    scores = {"content": [token | {"bytes": [72, 105], "top_logprobs": [token]}]}
    details = {"prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2}}
    reply = stream(
        "chat",
        finish("stop", logprobs=scores) | {"model": "m-1"},
        {"usage": COUNTS | details | {"cost": 0.25}},
    )
    logprobs = [token | {"top_logprobs": [token]}]
    assert reply.logprobs == logprobs
    assert reply.extra | {"logprobs": 0} == {"model": "m-1", "logprobs": 0, "cache_write_tokens": 2}
    assert (reply.cached_tokens, reply.cost_usd) == (4, 0.25)


@pytest.mark.parametrize(
    "events",
    [
        [
            call(name="f", id="a", index=0),
            call('{"x":', index=0),
            call(name="g", id="b", index=1),
            call("1}", index=0),
        ],
        [call('{"x":', "f", id="a", index=0), call("1}", "f", id="a"), call("", "g", id="b")],
        [call('{"x":1}', "f", id="a", index=0), call("{}", "g", id="b", index=0)],
        [call('{"x":', "f", id="a"), call("1}"), call({}, "g", id="b")],
    ],
    ids=["interleaved", "repeated name", "all at index 0", "no index"],
)
def test_parallel_tool_calls(events):
    reply = stream("chat", *events, finish("stop"))
    assert reply.outcome == "tool_use"
    assert reply.tool_calls == (ToolCall("a", "f", '{"x":1}'), ToolCall("b", "g", "{}"))


def test_openrouters_reasoning_goes_back_as_whole_blocks():
    bit = {"type": "reasoning.text", "index": 0}
    secret = {"type": "reasoning.encrypted", "index": 1, "data": "D"}
    bits = [bit | {"text": "H", "signature": ""}, bit | {"text": "m."}, bit | {"signature": "S"}]
    events = [delta(reasoning_details=[one]) for one in (*bits, secret)]
    reply = stream("chat", *events, call("{}", "f", id="a"), finish("tool_calls"))
    assert sent_back(reply)["reasoning_details"] == [
        bit | {"text": "Hm.", "signature": "S"},
        secret,
    ]


def test_geminis_signature_goes_back_on_its_tool_call():
    signed = {"google": {"thought_signature": "S"}}
    reply = stream("chat", call("{}", "f", id="a", extra_content=signed), finish("stop"))
    assert sent_back(reply)["tool_calls"][0]["extra_content"] == signed


OPEN = {"continue_final_message": True, "add_generation_prompt": False}
USUAL = {"max_tokens": 5, "stream": True, "stream_options": {"include_usage": True}}
RENAMED = {"max_completion_tokens": 5, "stream": True, "stream_options": {"include_usage": True}}


@pytest.mark.parametrize(
    ("dialect", "fields", "marks"),
    [
        ("openai", RENAMED, {}),
        ("azure", RENAMED, {}),
        ("vllm", USUAL | OPEN, {}),
        ("llamacpp", USUAL | OPEN, {}),
        ("sglang", USUAL | {"continue_final_message": True}, {}),
        ("ollama", USUAL, {}),
        ("openrouter", USUAL, {}),
        ("groq", USUAL, {}),
        ("deepseek", USUAL, {"prefix": True}),
        ("mistral", {"max_tokens": 5, "stream": True}, {"prefix": True}),
    ],
)
def test_each_dialects_limit_and_prefill(dialect, fields, marks):
    send = Send("continuation", 5, (), Turn("So far ", Reply("output_limit")), "prefill")
    _, body = chat.encode(REQUEST | {"max_tokens": 9}, send, Traits(dialect=dialect))
    prefill = {"role": "assistant", "content": "So far", **marks}
    assert body == {"model": "m", "messages": [*REQUEST["messages"], prefill], **fields}


def test_azure_takes_its_key_in_a_header_of_its_own():
    assert chat.headers("k", Traits(dialect="azure")) == {"api-key": "k"}
