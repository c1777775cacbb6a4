"""What is particular to each protocol's replies, and what no reply may do to a reader."""

import json
from dataclasses import replace

import msgspec
import pytest

from batchrunner.core.call import ToolResult
from batchrunner.core.endpoint import Traits
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import protocol_named, reader
from tests.protocols.reading import PROTOCOLS, document, read, stream, usage
from tests.support.provider import WIRES, Say, Seen

SEEN = Seen("", "/models/m:x", {}, {}, {"model": "m", "stream_options": True}, "", None, True)
RICH = Say("Né 🎉", "tool_use", reasoning="Hm.", tool_calls=[("f", '{"a":1}')], output_tokens=3)
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}

every_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.NAME)


def gemini(reason=None, parts=({"text": "Hi"},), **fields):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": reason}], **fields}


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


@every_wire
def test_a_stream_reads_as_its_document_however_it_is_split(wire):
    body = b"".join(wire.stream(RICH, SEEN))
    streamed = read(wire.NAME, *(body[at : at + 1] for at in range(len(body))))
    assert streamed == read(wire.NAME, body) == document(wire.NAME, wire.document(RICH, SEEN))
    assert (streamed.outcome, streamed.text, streamed.reasoning) == ("tool_use", "Né 🎉", "Hm.")


@every_wire
def test_every_prefix_before_the_closing_events_is_a_drop(wire):
    opening, _ = wire.stream(RICH, SEEN)
    replies = [read(wire.NAME, opening[:end]) for end in range(0, len(opening) + 1, 3)]
    assert {(reply.outcome, reply.output_tokens) for reply in replies} == {("dropped", None)}


@every_wire
def test_a_character_split_between_two_events_is_whole_again(wire):
    say = Say("abc\ud83c\udf89", output_tokens=1)  # the provider cuts after four
    assert read(wire.NAME, *wire.stream(say, SEEN)).text == "abc🎉"


@every_wire
def test_a_reply_over_the_size_limit_is_given_up(wire, monkeypatch):
    monkeypatch.setattr(reader, "MAX_REPLY_BYTES", 2**20)
    say = replace(RICH, text="x" * 2**20)
    for reply in (
        read(wire.NAME, *wire.stream(say, SEEN)),
        document(wire.NAME, wire.document(say, SEEN)),
    ):
        assert (reply.outcome, reply.error) == (
            "server_error",
            "the reply is over the limit of 1 MiB",
        )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_filler_is_no_progress(protocol):
    filler = {
        "chat": {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
        "responses": {"type": "keepalive"},
        "anthropic": {"type": "ping"},
        "gemini": gemini(parts=[{"text": ""}]),
    }[protocol]
    reading = protocol_named(protocol).reader(200, streamed=True)
    reading.feed(f": hello\n\ndata: {json.dumps(filler)}\n\n".encode())
    assert (reading.progress, reading.abandoned) == (0, False)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


DEEP = json.loads("[" * 600 + "]" * 600)
JUNK = [None, True, -1, 1e400, 10**30, "", "\0\ud800", [], [None], [[]], {}, {"type": 1}, DEEP]


def spoiled(value):
    """`value` with each of its parts in turn replaced by each kind of junk."""
    for holder, key in list(places(value)):
        original = holder[key]
        for holder[key] in JUNK:
            yield value
        holder[key] = original


@every_wire
def test_junk_anywhere_gives_a_reply_that_can_be_stored_and_sent_back(wire):
    say = Say(
        "a", "tool_use", reasoning="b", tool_calls=[("f", "{}")], logprobs=[-1], output_tokens=3
    )
    lines = b"".join(wire.stream(say, SEEN)).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    replies = [stream(wire.NAME, *value) for value in spoiled(events)]
    replies += [document(wire.NAME, value) for value in spoiled(wire.document(say, SEEN))]

    for reply in replies:
        assert b"\\u0000" not in msgspec.json.encode(reply).replace(b"\\\\", b"")
        if reply.outcome == "tool_use":
            turn = Turn("Joined.", reply, (ToolResult("3"),) * len(reply.tool_calls))
            _, body = protocol_named(wire.NAME).encode(REQUEST, Send(turns=(turn,)), Traits())
            assert b"Joined." in msgspec.json.encode(body)


def test_anthropic_counts_cached_input_apart_and_reports_running_totals():
    counts = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    last = {
        "input_tokens": None,
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 4},
    }
    reply = stream(
        "anthropic",
        {"type": "message_start", "message": {"usage": counts | {"output_tokens": 1}}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 5}},
        {"type": "something_new"},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
    )
    assert (reply.outcome, usage(reply)) == ("finished", (321, 20, 9, 4))
    assert reply.extra == {"cache_write_tokens": 300}


@pytest.mark.parametrize(
    ("details", "error"),
    [(None, None), ({"category": "cyber"}, "cyber"), ({"explanation": "Why."}, "Why.")],
)
def test_anthropics_refusal_keeps_its_explanation(details, error):
    reply = document(
        "anthropic", {"content": [], "stop_reason": "refusal", "stop_details": details}
    )
    assert (reply.outcome, reply.error) == ("refused", error)


def test_anthropics_hidden_thinking_goes_back_unchanged():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "S"},
        {"type": "redacted_thinking", "data": "D"},
        {"type": "text", "text": "See.", "citations": [{"cited_text": "C"}]},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}, "caller": {"type": "direct"}},
    ]
    reply = document("anthropic", {"content": blocks, "stop_reason": "tool_use"})
    assert reply.native == {"anthropic": blocks}
    assert reply.extra == {"citations": [{"cited_text": "C"}]}


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"status": "queued"}, "unknown_finish"),
        ({"status": "cancelled"}, "server_error"),
        ({"status": "incomplete"}, "unknown_finish"),
        ({"status": "incomplete", "incomplete_details": {"reason": "steered"}}, "unknown_finish"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "output_limit"),
        ({"output": [message("Hi", status="incomplete")]}, "unknown_finish"),
        ({"status": "failed", "error": {"code": "bio_policy"}}, "refused"),
        ({"status": "failed", "error": {"code": "rate_limit_exceeded"}, "output": []}, "busy"),
    ],
)
def test_how_a_response_ends(fields, outcome):
    body = {"status": "completed", "output": [message("Hi")]} | fields
    assert document("responses", body).outcome == outcome


def test_a_responses_commentary_is_not_answer():
    output = [message("Let me see.", phase="commentary"), message("Yes.", phase="final_answer")]
    counts = {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    reply = document("responses", {"status": "completed", "output": output, "usage": counts})
    assert (reply.text, reply.reasoning, usage(reply)) == ("Yes.", "Let me see.", (10, 4, 5, 3))
    assert reply.extra == {"cache_write_tokens": 2}


def test_a_responses_last_event_may_leave_the_output_out():
    text = {"type": "response.output_text.delta", "delta": "Hi"}
    last = {"type": "response.completed", "response": {"output": []}}
    reply = stream("responses", text, last)
    assert (reply.outcome, reply.text) == ("finished", "Hi")


def test_a_responses_error_event_may_be_flat():
    reply = stream("responses", {"type": "error", "code": "cyber_policy", "message": "No."})
    assert (reply.outcome, reply.error) == ("refused", "No.")


@pytest.mark.parametrize(
    ("body", "outcome", "word"),
    [
        (gemini("CONTINUATION"), "output_limit", "CONTINUATION"),
        (gemini("RECITATION"), "refused", "RECITATION"),
        (gemini("PUP_LIMITED_DISABLED"), "blocked", "PUP_LIMITED_DISABLED"),
        (gemini("MALFORMED_FUNCTION_CALL"), "server_error", "MALFORMED_FUNCTION_CALL"),
        (gemini("OTHER"), "unknown_finish", "OTHER"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, "refused", "SAFETY"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "refused", "OTHER"),
    ],
)
def test_how_gemini_ends(body, outcome, word):
    for reply in (stream("gemini", body), document("gemini", body)):
        assert (reply.outcome, reply.finish_reason) == (outcome, word)


@pytest.mark.parametrize(("total", "output"), [(20, 8), (17, 5)])
def test_gemini_counts_thoughts_apart_unless_its_total_says_not(total, output):
    counts = {
        "promptTokenCount": 10,
        "toolUsePromptTokenCount": 2,
        "cachedContentTokenCount": 4,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 3,
        "totalTokenCount": total,
    }
    early = gemini("FINISH_REASON_UNSPECIFIED", usageMetadata={"promptTokenCount": 10})
    reply = stream("gemini", early, gemini("STOP", usageMetadata=counts))
    assert (reply.outcome, usage(reply)) == ("finished", (12, 4, output, 3))
