"""Kinds of reply that hosted providers, gateways and servers send, each by several instances."""

import json

import pytest

from batchrunner.core.call import ToolCall
from batchrunner.core.text import split_thinking
from batchrunner.pacing.allowances import Quota, Remaining
from batchrunner.protocols.limits import quota_in
from tests.protocols.reading import PROTOCOLS, document, read, stream, usage
from tests.protocols.test_chat_dialects import COUNTS, call, delta, finish
from tests.support.wire import event

HI = delta(content="Hi")


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("eos eos_token end_turn COMPLETE STOP", "finished"),
        ("stop_sequence STOP_SEQUENCE", "stop_sequence"),
        ("max_tokens MAX_TOKENS token_limit", "output_limit"),
        ("sensitive guardrail_intervened content_filtered ERROR_TOXIC SAFETY", "refused"),
        ("network_error malformed_model_output", "server_error"),
        ("OTHER stopped not_finished", "unknown_finish"),
    ],
)
def test_a_finish_word_means_the_same_on_every_protocol(words, outcome):
    for word in words.split():
        replies = [
            stream("chat", HI, finish(word)),
            document("anthropic", {"content": [], "stop_reason": word}),
            document("gemini", {"candidates": [{"finishReason": word}]}),
            document("responses", {"output": [], "status": word}),
        ]
        assert {(reply.outcome, reply.finish_reason) for reply in replies} == {(outcome, word)}


def test_the_word_null_ends_nothing():
    assert stream("chat", finish("null"), HI, finish("stop")).outcome == "finished"
    assert stream("chat", HI, finish("null")).outcome == "dropped"


SAID = {
    "refused": [
        "Output blocked by content filtering policy",
        {"code": "data_inspection_failed"},
        "Input data may contain inappropriate content",
        "Content Exists Risk",
        "The request was rejected because it was considered high risk",
        "Content violates usage guidelines. Team: t",
        "Your request was rejected as a result of our safety system.",
        {"code": "1301", "message": "系统检测到输入或生成内容可能包含不安全或敏感内容"},
    ],
    "output_limit": [
        "Token limit reached",
        "max completion tokens reached before generating a valid document",
        {"code": "json_validate_failed", "failed_generation": "max completion tokens reached"},
    ],
    "context_full": [
        "prompt too long; exceeded max context length by 90 tokens",
        "However, the model is loaded with context length of only 512 tokens",
        "tokens to keep from the initial prompt is greater than the context length",
        "Your input exceeds the context window of this model.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097.",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "prompt token count of 9000 exceeds the limit of 8192",
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
        "Provider returned error: context_length_exceeded",
        "Your request exceeded model token limit: 8192",
        "invalid params, context window exceeds limit",
    ],
    "blocked key": [
        "Incorrect API key provided.",
        "API key expired. Please renew the API key.",
        "The security token included in the request is expired",
    ],
    "blocked credit": [
        {"code": "Arrearage"},
        {"type": "exceeded_current_quota_error"},
        "Budget has been exceeded! Current cost: 1.1, Max budget: 1.0",
        "Your team has either used all available credits or reached its monthly spending limit.",
    ],
}
BEFORE_OUTPUT = {
    "blocked model": [
        "The supported API model names are a or b, but you passed c.",
        "The provided model identifier is invalid.",
        "Unable to access non-serverless model a/b.",
        {"code": "model_not_supported"},
    ],
    "blocked forbidden": ["User location is not supported for the API use."],
    "rejected": [
        {"message": "Failed to generate JSON.", "failed_generation": '{"a": "prompt too long'},
        "Invalid 'user': string too long.",
    ],
}


def cases(table):
    errors = ((said, meaning) for meaning, all_said in table.items() for said in all_said)
    return [({"message": e} if isinstance(e, str) else e, meaning) for e, meaning in errors]


def meaning_of(reply):
    return " ".join(filter(None, [reply.outcome, reply.cause]))


@pytest.mark.parametrize(("error", "meaning"), cases(SAID) + cases(BEFORE_OUTPUT))
def test_what_a_400_means(error, meaning):
    assert {meaning_of(document(one, {"error": error}, 400)) for one in PROTOCOLS} == {meaning}


@pytest.mark.parametrize(("error", "meaning"), cases(SAID))
def test_it_means_the_same_inside_a_stream(error, meaning):
    begun = {"type": "content_block_start", "content_block": {"type": "text", "text": "Hi"}}
    for reply in (
        stream("chat", HI, {"error": error}),
        stream("anthropic", begun, {"type": "error", "error": error}),
    ):
        assert (meaning_of(reply), reply.text) == (meaning, "Hi")


def test_an_error_that_is_a_bare_string():
    body = {"code": "invalid-argument", "error": "Incorrect API key provided."}
    assert meaning_of(document("chat", body, 400)) == "blocked key"


def test_a_shared_context_that_is_full_is_not_a_long_prompt():
    error = {"code": 500, "message": "Context size has been exceeded."}
    assert document("chat", {"error": error}, 500).outcome == "server_error"


def test_an_error_after_a_cut_does_not_hide_it():
    reply = stream("chat", HI, finish("length"), {"error": {"code": 400, "message": "Zu lang"}})
    assert (reply.outcome, reply.text) == ("output_limit", "Hi")


@pytest.mark.parametrize(
    ("status", "message", "meaning"),
    [
        (429, "Request too large for m on tokens per min: Limit 1000, Requested 5000.", "rejected"),
        (429, "Request too large for m on tokens per min: Limit 1000, Requested 900.", "busy"),
        (429, "Rate limit reached: Limit 30000, Used 29000, Requested 8000.", "busy"),
        (413, "Request too large: Limit 6,000, Requested ~7,000, please reduce", "rejected"),
        (413, "Request too large: Limit 6000, Requested 5000, please reduce", "busy"),
        (429, "Request too large for m: Limit 0, Requested 12.", "blocked credit"),
        (429, "Too many tokens: wait, or reduce the length of the messages", "busy"),
        (429, "Token limit reached for today", "busy"),
    ],
)
def test_only_a_request_that_can_never_fit_fails(status, message, meaning):
    error = {"code": "rate_limit_exceeded", "message": message}
    assert meaning_of(document("chat", {"error": error}, status)) == meaning


@pytest.mark.parametrize(
    "text",
    [
        "<think>Hm.</think>\n\n4",
        "\n[THINK]Hm.[/THINK]4",
        "◁think▷Hm.◁/think▷4",
        "<seed:think>Hm.</seed:think>4",
        "<|channel>thought\nHm.<channel|>4",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>4",
    ],
)
def test_each_familys_reasoning_is_parted_from_its_answer(text):
    assert split_thinking(text) == ("Hm.", "4")
    assert split_thinking(text[: text.index("Hm.") + 3]) == ("Hm.", "")
    assert split_thinking(f"Write {text}") == ("", f"Write {text}")


@pytest.mark.parametrize(
    "text", ["Hm.\n</think>\n\n4", "Hm.</think>4", "Hm.\n[/THINK]4", "Hm.</seed:think>\n4"]
)
def test_so_is_reasoning_whose_block_the_template_opened(text):
    assert split_thinking(text) == ("Hm.", "4")


@pytest.mark.parametrize(
    "text",
    [
        "Close the block with </think>\n\nThen answer.",
        "The tags:\n`</think>` closes it.",
        "</think> closes the block.",
        "Like this:\n```\nHm.\n</think>\n\n4\n```",
        "Like this:\n<think>\nHm.\n</think>\n\n4",
        '{"trace": "Hm.</think>4"}',
    ],
)
def test_an_answer_that_only_mentions_the_marker_stays_whole(text):
    assert split_thinking(text) == ("", text)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 415}, (10, None, 405, 400)),
        ({"total_tokens": 415, "cache_read_input_tokens": 400}, (410, 400, 5, None)),
        ({"total_tokens": 15, "cached_tokens": 4}, (10, 4, 5, None)),
    ],
)
def test_tokens_that_only_the_total_shows(more, expected):
    assert usage(stream("chat", HI, finish("stop"), {"usage": COUNTS | more})) == expected


@pytest.mark.parametrize("aside", ["compaction", "advisor_message"])
def test_anthropics_iterations_are_summed(aside):
    own = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 1}
    other = {"type": aside, "input_tokens": 900, "output_tokens": 70}
    for iterations in ([other, own | {"type": "message"}], [other]):
        body = {"stop_reason": "end_turn", "usage": own | {"iterations": iterations}}
        assert usage(document("anthropic", body)) == (911, 1, 75, None)


@pytest.mark.parametrize(
    ("said", "cost"),
    [
        ({"cost": {"total_cost": 0.005}}, 0.005),
        ({"cost_in_usd_ticks": 50_000_000}, 0.005),
        ({"estimated_cost": 0.005}, 0.005),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": "a lot"}, None),
    ],
)
def test_the_providers_own_cost(said, cost):
    assert stream("chat", HI, finish("stop"), {"usage": COUNTS | said}).cost_usd == cost
    counts = {"input_tokens": 1, "output_tokens": 1}
    assert document("responses", {"output": [], "usage": counts | said}).cost_usd == cost


def test_a_service_tier_is_kept_unless_it_is_the_usual_one():
    def gemini(**said):
        counts = {"promptTokenCount": 1} | said
        return document(
            "gemini", {"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts}
        )

    for reply in (
        stream("chat", finish("stop") | {"service_tier": "flex"}),
        document("responses", {"output": [], "service_tier": "flex"}),
        gemini(serviceTier="flex"),
        gemini(trafficType="ON_DEMAND_FLEX"),
    ):
        assert reply.extra == {"service_tier": "flex"}
    assert stream("chat", finish("stop") | {"service_tier": "default"}).extra is None


@pytest.mark.parametrize(
    "filler",
    [
        {"function_call": {"name": "", "arguments": ""}},
        {"tool_calls": [{"id": "", "type": "", "function": {"name": "", "arguments": ""}}]},
        {"tool_calls": [{"index": 0}], "refusal": ""},
    ],
)
def test_empty_filler_is_no_tool_call(filler):
    reply = stream("chat", delta(content="Hi", **filler), finish("stop"))
    assert (reply.outcome, reply.tool_calls) == ("finished", ())


def test_null_arguments_are_none():
    reply = stream("chat", call("null", "f", id="a"), finish("tool_calls"))
    assert reply.tool_calls == (ToolCall("a", "f", "{}"),)


def test_a_whole_message_at_the_start_of_a_stream():
    block = {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}
    counts = {"input_tokens": 3, "output_tokens": 9}
    message = {"content": [block], "stop_reason": "tool_use", "usage": counts}
    reply = stream("anthropic", {"type": "message_start", "message": message})
    assert (reply.outcome, reply.output_tokens) == ("tool_use", 9)
    assert reply.tool_calls == (ToolCall("a", "f", '{"x":1}'),)


@pytest.mark.parametrize(
    ("kind", "fields", "name"),
    [
        ("custom_tool_call", {"input": "ls"}, "f"),
        ("shell_call", {"action": {"commands": ["ls"]}}, None),
        ("local_shell_call", {"action": {"command": ["ls"]}}, None),
        ("apply_patch_call", {"operation": {"path": "a"}}, None),
        ("computer_call", {"action": {"type": "wait"}}, None),
        ("mcp_approval_request", {"name": "g", "arguments": "{}"}, None),
        ("tool_search_call", {"execution": "client"}, None),
    ],
)
def test_any_call_that_is_left_to_us_is_tool_use(kind, fields, name):
    item = {"type": kind, "call_id": "c", **fields} | ({"name": name} if name else {})
    reply = document("responses", {"status": "completed", "output": [item]})
    (asked,) = reply.tool_calls
    assert (reply.outcome, asked.name) == ("tool_use", name or kind)
    assert json.loads(asked.arguments) == fields
    ran = [item, {"type": f"{kind}_output", "call_id": "c"}, {"type": "web_search_call"}]
    assert document("responses", {"status": "completed", "output": ran}).outcome == "finished"


def test_chats_custom_tool_call():
    first = {"index": 0, "id": "a", "custom": {"name": "f", "input": "l"}}
    bits = [delta(tool_calls=[bit]) for bit in (first, {"index": 0, "custom": {"input": "s"}})]
    reply = stream("chat", *bits, finish("tool_calls"))
    assert reply.tool_calls == (ToolCall("a", "f", '{"input":"ls"}'),)


@pytest.mark.parametrize("start", [b"", b"\n\n", b": wait\n\n", b"\xef\xbb\xbf", b"event: x\n"])
@pytest.mark.parametrize("size", [1, 999])
def test_a_stream_is_read_whatever_its_label(start, size):
    data = start + event(HI) + event(finish("stop"))
    reply = read(
        "chat", *(data[at : at + size] for at in range(0, len(data), size)), streamed=False
    )
    assert (reply.outcome, reply.text) == ("finished", "Hi")


def test_so_is_a_document():
    body = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    reply = read("anthropic", json.dumps(body).encode(), streamed=True)
    assert (reply.outcome, reply.text) == ("finished", "Hi")


@pytest.mark.parametrize(
    ("requests", "tokens", "window"),
    [("req-minute", "tokens-minute", 60), ("requests", "tokens", 10)],
    ids=["Mistral", "xAI"],
)
def test_rate_limits_with_no_reset(requests, tokens, window):
    headers = {f"x-ratelimit-remaining-{requests}": "3", f"x-ratelimit-remaining-{tokens}": "900"}
    assert quota_in(headers, 0) == Quota(Remaining(3, window), Remaining(900, window))


def said(text, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **more}


@pytest.mark.parametrize(
    ("items", "text"),
    [
        ([said("12", id="a"), said("12", id="a")], "12"),
        ([said("12", id="a"), {"type": "reasoning"}, said("12", id="b")], "12"),
        ([said("12", phase="commentary"), said("12")], "12"),
        ([said("12"), said("3")], "123"),
    ],
)
def test_a_repeated_message_item_counts_once(items, text):
    response = {"status": "completed", "output": items}
    assert document("responses", response).text == text
    assert stream("responses", {"type": "response.completed", "response": response}).text == text


@pytest.mark.parametrize(
    ("parts", "reasoning"),
    [(["THOUGHT: Add.", "4"], "THOUGHT: Add."), (["THOUGHT: Add. 4", ""], ""), (["A ", "4"], "")],
)
def test_a_thought_that_gemini_leaks_as_a_part_is_reasoning(parts, reasoning):
    content = {"parts": [{"text": text} for text in parts]}
    reply = document("gemini", {"candidates": [{"content": content, "finishReason": "STOP"}]})
    assert (reply.reasoning, reasoning + reply.text) == (reasoning, "".join(parts))


def test_audio_that_only_the_total_counts_is_input():
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 315}
    counts["prompt_tokens_details"] = {"audio_tokens": 300, "cached_tokens": 4}
    reply = document("chat", {"choices": [{"finish_reason": "stop"}], "usage": counts})
    assert (reply.input_tokens, reply.output_tokens) == (310, 5)


def test_perplexity_has_its_own_code_for_a_full_context():
    error = {"message": "Too much.", "type": "too_many_prompt_tokens", "code": 400}
    assert document("chat", {"error": error}, 400).outcome == "context_full"


def grounded(model):
    candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b", ""]}}
    return {"candidates": [candidate], "modelVersion": model}


WEB = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
BESIDE_TOKENS = {
    "input_tokens": 1,
    "output_tokens": 1,
    "cache_creation_input_tokens": 9,
    "cache_creation": {"ephemeral_1h_input_tokens": 7, "ephemeral_5m_input_tokens": 2},
    "server_tool_use": {"web_search_requests": 3},
    "speed": "fast",
}


@pytest.mark.parametrize(
    ("protocol", "body", "billed"),
    [
        (
            "anthropic",
            {"stop_reason": "end_turn", "usage": BESIDE_TOKENS},
            {"web_searches": 3, "cache_write_1h_tokens": 7, "speed": "fast"},
        ),
        (
            "responses",
            {"output": [*WEB, {"type": "file_search_call"}]},
            {"web_searches": 1, "file_searches": 1},
        ),
        (
            "responses",
            {"output": WEB, "tool_usage": {"web_search": {"num_requests": 4}}},
            {"web_searches": 4},
        ),
        ("chat", {"choices": [], "usage": BESIDE_TOKENS}, {"web_searches": 3}),
        (
            "chat",
            {"choices": [], "model": "gpt-5-search-api", "usage": {"prompt_tokens": 1}},
            {"web_searches": 1},
        ),
        ("gemini", grounded("gemini-3.5-flash"), {"web_searches": 2}),
        ("gemini", grounded("gemini-2.5-pro"), {"web_searches": 1}),
    ],
)
def test_what_is_billed_beside_tokens_is_read(protocol, body, billed):
    assert document(protocol, body).extra.items() >= billed.items()
