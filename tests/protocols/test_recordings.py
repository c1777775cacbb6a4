"""Unedited responses of llama.cpp build 9222, serving SmolLM2-135M-Instruct."""

import http.client
import io
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from batchrunner.core.call import NATURAL
from batchrunner.core.endpoint import Listing
from batchrunner.protocols.limits import read_listings
from tests.protocols.reading import read

FOLDER = Path(__file__).with_name("recordings")
OUTCOMES = {
    "chat-natural-stop": "finished",
    "chat-natural-stop-stream": "finished",
    "chat-stop-sequence-stream": "finished",
    "chat-length": "output_limit",
    "chat-length-stream": "output_limit",
    "chat-multibyte-cut-cjk-stream": "output_limit",
    "chat-context-full-stream": "output_limit",  # only the known window tells these apart
    "chat-prompt-too-large": "context_full",
    "chat-shared-context-exhausted-stream": "server_error",
    "chat-sigkill-mid-stream": "dropped",
    "chat-wrong-key": "blocked",
    "chat-503-loading": "busy",
    "messages-natural-stop-stream": "finished",
    "messages-stop-sequence": "finished",
    "messages-stop-sequence-stream": "finished",
    "messages-length": "output_limit",
    "messages-length-stream": "output_limit",
    "messages-prompt-too-large": "context_full",
    "messages-sigkill-mid-stream": "dropped",
    "responses-natural-stop": "finished",
    "responses-natural-stop-stream": "finished",
    "responses-length-stream": "finished",  # mislabelled: the doubt stop_at_limit catches it
}
FINISH = re.compile(rb'"(?:finish|stop)_reason":"\w+"|"type":"response.completed"')


def recorded(name):
    file = io.BytesIO((FOLDER / f"{name}.http").read_bytes())
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: file))
    response.begin()
    try:
        body = response.read()
    except http.client.IncompleteRead as cut:
        body = cut.partial
    protocol = name.partition("-")[0].replace("messages", "anthropic")
    streamed = "event-stream" in response.headers["Content-Type"]
    return body, lambda *chunks: read(protocol, *chunks, status=response.status, streamed=streamed)


@pytest.mark.parametrize("name", OUTCOMES)
def test_every_split_gives_the_same_reply(name):
    body, reply_to = recorded(name)
    whole = reply_to(body)
    assert whole.outcome == OUTCOMES[name]
    for at in range(len(body)):
        assert reply_to(body[:at], body[at:]) == whole
    for newline in (b"\n", b"\r\n", b"\r"):
        changed = body.replace(b"\n", newline)
        assert reply_to(*(changed[at : at + 1] for at in range(len(changed)))) == whole


@pytest.mark.parametrize("name", [name for name in OUTCOMES if OUTCOMES[name] in NATURAL])
def test_no_prefix_without_the_finish_reason_succeeds(name):
    body, reply_to = recorded(name)
    whole = reply_to(body)
    for end in range(len(body)):
        reply = reply_to(body[:end])
        if reply.outcome != "dropped":
            assert FINISH.search(body[:end])
            assert (reply.outcome, reply.text) == (whole.outcome, whole.text)


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_three_protocols_give_one_answer_and_one_usage(api):
    body, reply_to = recorded(f"{api}-length-stream")
    reply = reply_to(body)
    assert reply.text == "Here is the list of eight"
    assert (reply.input_tokens, reply.output_tokens, reply.extra) == (39, 6, {"model": "smol"})


def test_the_list_of_models_tells_the_server_and_its_window():
    body, _ = recorded("models")
    assert read_listings(body) == {"smol": Listing("llamacpp", 256)}
