"""Where the mark goes, for prompts that begin alike."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchrunner.core.call import Reply
from batchrunner.core.conversation import conversation
from batchrunner.core.endpoint import Endpoint, Listing, Traits, traits_of
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import protocol_named
from batchrunner.protocols.caching import Starts, has_marks, marked, unmarked
from tests.protocols.test_sdks import declared

RULES = "Be brief, and be kind.\n" * 200
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64," + "QUJD" * 2000}}
TOOL = {"type": "function", "function": {"name": "f", "description": RULES}}
MARKS = {
    "anthropic": "cache_control",
    "chat": "prompt_cache_breakpoint",
    "responses": "prompt_cache_breakpoint",
}


def asking(content, system=None, **more):
    messages = [{"role": "system", "content": system}] * bool(system)
    return {"model": "m", "messages": [*messages, {"role": "user", "content": content}], **more}


def sent(protocol, *requests):
    """The last request's body, once the others have been seen."""
    starts = Starts()
    for number, request in enumerate(requests):
        _, body = protocol_named(protocol).encode(request, Send(max_tokens=5), Traits(stream=False))
        start, before = starts.add(number, body), copy.deepcopy(body)
    result = marked(body, start, MARKS[protocol], Send()) if start else body
    assert body == before
    return result


def marked_parts(value):
    if isinstance(value, dict) and value.keys() & MARKS.values():
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [part for item in inner for part in marked_parts(item)]


@pytest.mark.parametrize("protocol", MARKS)
@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda row: asking(f"Label: {row}", RULES), RULES),
        (lambda row: asking("Label it.", f"{RULES}Reply in {row}."), RULES),
        (lambda row: asking(f"{RULES}Label: {row}", "Hi."), RULES),
        (lambda row: asking("word " * 900 + row), "word " * 900),
        (lambda row: asking("字" * 3000 + row), "字" * 3000),
        (lambda row: asking([PDF, {"type": "text", "text": row}]), None),
        (lambda row: asking(RULES + "The same."), RULES + "The same."),
    ],
    ids=["system", "part of it", "template", "one line", "no spaces", "file", "samples"],
)
def test_the_mark_ends_what_is_shared_in_a_form_that_the_sdk_declares(protocol, make, text):
    from anthropic.types import MessageCreateParams
    from openai.types.chat import CompletionCreateParams
    from openai.types.responses import ResponseCreateParams

    body = sent(protocol, make("French"), make("Welsh"))
    (part,) = marked_parts(body)
    assert part.get("text") == text
    if protocol == "anthropic":
        declared(body, MessageCreateParams)
    else:
        assert body["prompt_cache_options"] == {"mode": "explicit"}
        declared(body, CompletionCreateParams if protocol == "chat" else ResponseCreateParams)


def test_tools_are_marked_where_they_can_be():
    requests = [asking(row, tools=[TOOL]) for row in "ab"]
    assert [part["name"] for part in marked_parts(sent("anthropic", *requests))] == ["f"]
    assert "prompt_cache" not in str(sent("chat", *requests))


def test_each_kind_of_prompt_has_its_own_start():
    requests = [asking(row, f"{kind}. {RULES}") for row in "abc" for kind in "XY"]
    assert marked_parts(sent("anthropic", *requests))[0]["text"] == f"Y. {RULES}"


def test_a_line_of_a_providers_own_file_is_marked_too():
    module = protocol_named("anthropic")
    lines = [module.adopt(asking(row) | {"system": RULES}) for row in "ab"]
    assert marked_parts(sent("anthropic", *lines))[0]["text"] == RULES


def test_a_users_own_mark_stands_alone_and_can_be_taken_off():
    own = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    body = sent("anthropic", *[asking([own], RULES)] * 2)
    assert marked_parts(body) == [own]
    assert not has_marks(unmarked(body))


@settings(max_examples=50)
@given(st.lists(st.text(" \nab", max_size=9), min_size=3, max_size=3))
def test_a_mark_changes_no_text_and_leaves_no_blank_part(texts):
    shared, *ends = texts
    requests = [asking(RULES + shared + end) for end in ends]
    body = sent("anthropic", *requests)
    parts = [part["text"] for part in body["messages"][0]["content"]]
    assert "".join(parts) == conversation(requests[1])[0].text
    assert all(map(str.strip, parts))
    assert (RULES + shared + ends[0]).startswith(marked_parts(body)[0]["text"])


@pytest.mark.parametrize(
    ("endpoint", "model", "mark", "resumption"),
    [
        (Endpoint("anthropic"), "claude-opus-4-8", "cache_control", "on_request"),
        (Endpoint("anthropic"), "claude-haiku-5-5@20261001", "cache_control", "on_request"),
        (Endpoint("anthropic"), "claude-haiku-4-5-20251001", "cache_control", "never"),
        (Endpoint("anthropic"), "claude-3-haiku-20240307", "cache_control", "never"),
        (Endpoint("anthropic", continuation="prompt"), "claude-opus-5", "cache_control", "never"),
        (Endpoint("anthropic", "llamacpp"), "m", None, "never"),
        (Endpoint("chat", "openrouter"), "anthropic/claude-opus-5", "cache_control", "never"),
        (Endpoint("responses", "openai"), "gpt-5.6", "prompt_cache_breakpoint", "never"),
        (Endpoint("chat", "openai"), "gpt-5.5", None, "never"),
        (Endpoint("gemini"), "gemini-4", None, "unasked"),
    ],
)
def test_which_models_take_marks_and_tokens(endpoint, model, mark, resumption):
    traits = traits_of(endpoint, Listing(), None, model)
    assert (traits.cache_mark, traits.resumption) == (mark, resumption)


@pytest.mark.parametrize(
    ("jobs", "batch", "ttl"), [(3, True, "1h"), (2, True, None), (3, False, None)]
)
def test_an_upload_caches_for_an_hour_where_that_pays(jobs, batch, ttl):
    starts, body = Starts(), {"system": RULES, "messages": []}
    *_, start = (starts.add(number, body) for number in range(jobs))
    (part,) = marked_parts(marked(body, start, "cache_control", Send(), batch=batch))
    assert part["cache_control"].get("ttl") == ttl


def test_later_turns_part_the_prompt_where_the_first_did():
    def body_of(text, send):
        return protocol_named("anthropic").encode(asking(RULES + text), send, Traits())[1]

    starts, first, long = Starts(), Send(), "Shared by two.\n" * 50
    body = body_of(f"{long}a", first)
    starts.add(1, body_of(f"{long}b", Send()))
    was = marked(body, starts.add(2, body), "cache_control", first)["messages"][0]
    starts.add(3, body_of("Shorter.", Send()))
    reply = Reply("finished", extra={"cache_at": first.cache_at})
    for seen_by in (starts, Starts()):  # this worker, or one that has just begun
        body = body_of(f"{long}a", later := Send(turns=(Turn("A", reply, said="B"),)))
        assert marked(body, seen_by.add(2, body), "cache_control", later)["messages"][0] == was
    assert [part["text"] for part in was["content"]] == [RULES + long, "a"]


def test_the_split_is_kept_with_the_reply(queue, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    provider.default = lambda seen: "1" if len(seen.body["messages"]) > 1 else "One."
    asked = {"schema": {"type": "integer"}, "on_check_failed": "reask", "cache_prompt": True}
    queue.submit([{"prompt": RULES + end} for end in "ab"], endpoint="anthropic", **asked)
    assert queue.run().statuses == {"succeeded": 2}
    assert [marked_parts(seen.body)[0]["text"] for seen in provider.seen] == [RULES] * 4
