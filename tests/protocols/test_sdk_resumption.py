"""Given the same cut replies, the official SDKs send what we send, and make the same answer."""

import base64

import pytest

from tests.protocols.reading import document, stream
from tests.protocols.test_sdks import Anthropic, Gemini, camel_case
from tests.support.provider import Raw
from tests.support.wire import event

CLAUDE = "claude-opus-5-5"
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
# Each reply's complete blocks, then the text that was cut.
PIECES = [
    ([], "Once"),
    ([{"type": "text", "text": "Once upon a time. "}, THOUGHT], "There wa"),
    ([{"type": "text", "text": "There was a cat."}], None),
]


def ending(number, cut, reason="max_tokens"):
    if cut is None:
        return {"stop_reason": "end_turn", "stop_details": None}
    resumption = {"type": "available", "token": f"token-{number}"}
    return {"stop_reason": reason, "stop_details": {"type": reason, "resumption": resumption}}


def message(**fields):
    usage = {"input_tokens": 5, "output_tokens": 7}
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": CLAUDE,
        "usage": usage,
    } | fields


def claude_whole(number, blocks, cut, reason="max_tokens"):
    left_out = [{"type": "incomplete_text", "text": cut}] if cut else []
    return message(content=blocks, incomplete_content=left_out, **ending(number, cut, reason))


def claude_events(number, blocks, cut):
    yield {"type": "message_start", "message": message(content=[])}
    for index, block in enumerate(
        [*blocks, {"type": "text", "text": cut}][: len(blocks) + bool(cut)]
    ):
        field = block["type"]
        shown = PIECES[number - 1][1] if number and not index else ""
        yield {"type": "content_block_start", "index": index, "content_block": block | {field: ""}}
        for text, replayed in ((shown, True), (block[field].removeprefix(shown), False)):
            delta = {"delta": {"type": f"{field}_delta", field: text}, "replayed": replayed}
            yield {"type": "content_block_delta", "index": index, **delta}
        yield {"type": "content_block_stop", "index": index, "incomplete": index == len(blocks)}
    yield {"type": "message_delta", "delta": ending(number, cut), "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def streamed(events):
    body = b"".join(event(one, one.get("type")) for one in events)
    return Raw(200, body, content_type="text/event-stream")


def ours(project, queue, provider, protocol, streams, **settings):
    table = f"base_url = '{provider.url}'\nprotocol = '{protocol}'\nstream = {str(streams).lower()}"
    project.write("batchrunner.toml", f"[endpoints.default]\n{table}")
    queue.submit([{"id": "a", "prompt": "Hi"}], **settings)
    queue.run()
    return queue.job("a").result["output"]


@pytest.mark.parametrize("streams", [True, False], ids=["streamed", "whole"])
def test_anthropic(project, queue, provider, streams):
    from anthropic import BetaAutoResumeMiddleware

    replies = [
        streamed(claude_events(n, *piece)) if streams else Raw(200, claude_whole(n, *piece))
        for n, piece in enumerate(PIECES)
    ]
    provider.script("Hi", *replies, *replies)
    asked = {"model": CLAUDE, "max_tokens": 50}
    output = ours(project, queue, provider, "anthropic", streams, on_length="continue", **asked)

    asked["messages"] = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    with Anthropic(provider.url).client as client:
        messages = client.with_middleware(BetaAutoResumeMiddleware(max_resumes=5)).beta.messages
        if streams:
            with messages.stream(**asked) as events:
                whole = events.get_final_message()
        else:
            whole = messages.create(**asked)
    theirs = "".join(block.text for block in whole.content if block.type == "text")
    assert output == theirs == "Once upon a time. There was a cat."
    sent = [(seen.body, seen.headers["anthropic-beta"]) for seen in provider.seen]
    assert sent[:3] == sent[3:]


@pytest.mark.parametrize("streams", [True, False], ids=["streamed", "whole"])
def test_gemini(project, queue, provider, streams):
    def reply(text, token):
        candidate = {
            "content": {"role": "model", "parts": [{"text": text}]},
            "finishReason": "STOP",
        }
        if token:
            token = base64.b64encode(token).decode()
            candidate |= {"finishReason": "CONTINUATION", "continuationToken": token}
        counts = {"promptTokenCount": 5, "candidatesTokenCount": 7}
        chunk = {"candidates": [candidate], "usageMetadata": counts}
        return streamed([chunk]) if streams else Raw(200, chunk)

    replies = [reply("Once ", b"one"), reply("upon ", b"two"), reply("a time.", None)]
    provider.script("Hi", *replies, *replies)
    output = ours(project, queue, provider, "gemini", streams, max_tokens=500)

    asked = {"model": "m", "contents": "Hi", "config": {"max_output_tokens": 500}}
    with Gemini(provider.url).client as client:
        if streams:
            chunks = list(client.models.generate_content_stream(**asked))
        else:
            chunks = [client.models.generate_content(**asked)]
    assert output == "".join(chunk.text for chunk in chunks) == "Once upon a time."
    sent = [(seen.path, camel_case(seen.body)) for seen in provider.seen]
    assert sent[:3] == sent[3:]


def test_anthropics_timeout_is_a_cut_only_with_a_token():
    reply = document("anthropic", claude_whole(0, [], "Once", "server_timeout"))
    assert (reply.outcome, reply.cause, reply.token) == ("output_limit", "request_cap", "token-0")
    assert "token-0" not in str(reply.extra)
    assert document("anthropic", message(stop_reason="server_timeout")).outcome == "server_error"


def test_a_tool_call_that_a_token_will_finish_is_not_one_yet():
    cut = {"type": "incomplete_tool_use", "tool_use_id": "a", "name": "f", "partial_json": '{"x'}
    body = claude_whole(0, [], "") | {"incomplete_content": [cut]}
    assert document("anthropic", body).tool_calls == ()
    body["stop_details"]["resumption"] = {"type": "unavailable"}
    reply = document("anthropic", body)
    assert (reply.token, reply.arguments_parse) == (None, False)


def test_text_that_is_left_out_of_a_turn_that_goes_on_is_not_kept():
    done = [{"type": "text", "text": "Looking. "}]
    assert document("anthropic", claude_whole(0, done, "So", "pause_turn")).text == "Looking. "
    *begun, _, _ = claude_events(0, [], "Once")
    _, *taken_over = claude_events(0, [{"type": "text", "text": "Twice."}], None)
    assert stream("anthropic", *begun, *taken_over).text == "Twice."


def test_a_checkpoint_is_no_token_for_the_text_after_it():
    early = {"content": {"parts": [{"text": "a"}]}, "continuationToken": "old"}
    late = {"content": {"parts": [{"text": "b"}]}, "finishReason": "CONTINUATION"}
    reply = stream("gemini", {"candidates": [early]}, {"candidates": [late]})
    assert (reply.outcome, reply.cause, reply.token) == ("output_limit", "request_cap", None)
