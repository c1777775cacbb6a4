"""Requests that a provider would reject as the job writes them."""

import pytest

from batchrunner.core.call import Reply, ToolCall, ToolResult
from batchrunner.core.conversation import conversation
from batchrunner.core.endpoint import Endpoint, Listing, Traits, dialect_of
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import anthropic, chat, gemini, protocol_named, responses
from batchrunner.protocols.schemas import unenforced
from tests.protocols.reading import PROTOCOLS, document
from tests.support.provider import Say, error

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
RATING = {
    "type": "object",
    "properties": {
        "stars": {"type": "integer", "minimum": 1, "maximum": 5, "description": "How good."},
        "minimum": {"type": "string", "maxLength": 9, "format": "date"},
        "tags": {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/tag"}},
        "note": {"oneOf": [{"type": "null"}, {"type": "string", "format": "iri"}]},
    },
    "required": ["stars"],
    "$defs": {"tag": {"type": "object", "properties": {"name": {"enum": ["a", "b"]}}}},
}
MAP = {"type": "object", "additionalProperties": {"type": "integer"}}


def asking_for(schema, strict=False):
    wrapped = {"name": "answer", "schema": schema, "strict": strict}
    return REQUEST | {"response_format": {"type": "json_schema", "json_schema": wrapped}}


@pytest.mark.parametrize(
    "part", [MAP, {"type": "object"}, {}, True, {"properties": {}, "required": ["a"]}]
)
def test_a_schema_that_closing_would_change_goes_in_the_prompt(part):
    request = asking_for({"type": "object", "properties": {"a": part}})
    _, body = anthropic.encode(request, Send(), Traits())
    assert "output_config" not in body
    assert '"properties": {"a":' in body["system"][0]["text"]


@pytest.mark.parametrize("kind", ["protocol = 'anthropic'", "dialect = 'deepseek'"])
def test_the_answer_is_checked_against_the_whole_schema(project, queue, provider, kind):
    project.write("batchrunner.toml", f"[endpoints.default]\nbase_url = '{provider.url}'\n{kind}")
    provider.default = lambda seen: Say(f'{{"stars": {seen.prompt}}}')
    queue.submit([{"id": n, "prompt": n} for n in "59"], schema=RATING)
    queue.run()
    assert [queue.job(n).result["reason"] for n in "59"] == ["finished", "check_failed"]


def test_deepseek_is_told_the_schema_in_words():
    _, body = chat.encode(asking_for(MAP), Send(), Traits(dialect="deepseek"))
    system, user = body["messages"]
    assert (body["response_format"], user) == ({"type": "json_object"}, REQUEST["messages"][0])
    assert "JSON" in system["content"]
    assert '"additionalProperties": {"type": "integer"}' in system["content"]


@pytest.mark.parametrize(
    ("endpoint", "request_", "said"),
    [
        (Endpoint(base_url="https://api.openai.com/v1"), asking_for(RATING), "strict mode"),
        (
            Endpoint(base_url="https://api.openai.com/v1"),
            asking_for(RATING, True),
            "'minimum' is not",
        ),
        (Endpoint("responses", base_url_env="OPENAI_BASE_URL"), asking_for(RATING), "strict mode"),
        (Endpoint(dialect="deepseek"), asking_for(RATING, True), "takes none"),
        (Endpoint("anthropic"), asking_for(MAP), "left open"),
        (Endpoint("anthropic"), asking_for(RATING), None),
        (Endpoint(dialect="vllm"), asking_for(RATING), None),
        (Endpoint(dialect="openai"), REQUEST, None),
    ],
)
def test_a_schema_that_will_not_be_enforced_has_a_note(endpoint, request_, said):
    note = unenforced(request_, endpoint)
    assert said in note if said else note is None


def test_mistral_has_its_own_name_for_the_seed():
    _, body = chat.encode(REQUEST | {"seed": 0}, Send(), Traits(dialect="mistral"))
    assert (body["random_seed"], "seed" in body) == (0, False)


@pytest.mark.parametrize(
    ("host", "dialect"),
    [
        ("r.services.ai.azure.com", "azure"),
        ("r.openai.azure.us", "azure"),
        ("eastus.api.cognitive.microsoft.com", "azure"),
        ("eu.api.openai.com", "openai"),
        ("us-east5-aiplatform.googleapis.com", "vertex"),
        ("aiplatform.eu.rep.googleapis.com", "vertex"),
        ("api.openai.com.example.org", "generic"),
        ("notopenrouter.ai", "generic"),
    ],
)
def test_a_dialect_follows_from_the_host(host, dialect):
    assert dialect_of(Endpoint(base_url=f"https://{host}/v1"), Listing()) == dialect


@pytest.mark.parametrize(("stream", "method"), [(True, "streamRawPredict"), (False, "rawPredict")])
def test_vertex_takes_claudes_name_in_the_path(stream, method):
    traits = Traits(dialect="vertex", stream=stream)
    path, body = anthropic.encode(REQUEST | {"model": "claude@1/.."}, Send(), traits)
    assert path == f"/models/claude@1%2F..:{method}"
    assert (body["anthropic_version"], "model" in body) == ("vertex-2023-10-16", False)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_users_later_turn_follows_the_answer(name):
    send = Send("follow_up", turns=(Turn("Hello.", Reply("finished", "Hello."), said="More."),))
    _, body = protocol_named(name).encode(REQUEST, send, Traits())
    assert [said.text for said in conversation(body)] == ["Hi", "Hello.", "More."]
    assert conversation(body)[-1].role == "user"


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("stream_options", "Unbekanntes Feld: stream_options"),
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_field_of_our_own_that_is_rejected_is_left_out_from_then_on(
    queue, provider, field, message
):
    provider.default = lambda seen: error(400, message) if field in seen.body else Say()
    queue.submit([{"id": n, "prompt": "p"} for n in range(20)], max_tokens=50)
    assert queue.run(concurrency=4).statuses == {"succeeded": 20}
    assert sum(field in seen.body for seen in provider.seen) <= 4
    assert {seen.limit for seen in provider.seen} == {50}


def test_but_the_jobs_own_fails_it(queue, provider):
    provider.default = error(400, "Unknown field: stream_options")
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert (queue.job("a").result["reason"], len(provider.seen)) == ("rejected", 2)


def test_an_error_that_only_quotes_the_field_teaches_nothing(queue, provider):
    provider.default = error(400, "{'msg': 'Too hot', 'input': {'stream_options': {}}}")
    queue.submit([{"prompt": "p"}])
    queue.run()
    assert len(provider.seen) == 1


def test_a_responses_line_runs_with_only_openais_key(project, provider, monkeypatch):
    for name in ("LLM_BASE_URL", "LLM_API_KEY", "LLM_MODEL"):
        monkeypatch.delenv(name)
    body = {"model": "gpt-5", "input": "Hi"}
    lines = [{"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": body}]
    env = {"OPENAI_API_KEY": "own-key", "OPENAI_BASE_URL": provider.url}
    project.cli("submit", project.write("lines.jsonl", lines), "--run", env=env)
    (seen,) = provider.seen
    assert (seen.path, seen.headers["Authorization"]) == ("/v1/responses", "Bearer own-key")


def test_submit_says_once_that_a_schema_will_not_be_enforced(queue, provider):
    rows = [{"prompt": prompt} for prompt in "ab"]
    report = queue.submit(rows, endpoint="openai", schema=RATING)
    assert str(report.notes).count("will not enforce") == 1


TOOLS = [{"type": "function", "function": {"name": "f"}}]
USED = Turn("", Reply("tool_use", tool_calls=(ToolCall("c", "f", "{}"),)), (ToolResult("1"),))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("choice", ["required", TOOLS[0]])
def test_a_tool_is_forced_on_the_first_turn_only(protocol, choice):
    def sent(choice, *turns):
        request = REQUEST | {"tools": TOOLS, "tool_choice": choice}
        return protocol_named(protocol).encode(request, Send(turns=turns), Traits())

    assert sent(choice) != sent("auto")
    assert sent(choice, USED) == sent("auto", USED) != sent("none", USED)


@pytest.mark.parametrize(("dialect", "said"), [("deepseek", None), ("generic", "")])
def test_deepseek_gets_reasoning_on_every_turn_of_a_tool_loop(dialect, said):
    message = {"tool_calls": [{"id": "c", **TOOLS[0]}], "reasoning_content": said}
    reply = document("chat", {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    turns = Turn("", reply, USED.results), Turn("A", Reply("finished", reasoning="Hm"), said="B")
    history = [*REQUEST["messages"], {"role": "assistant", "content": "Yes?"}, *REQUEST["messages"]]
    request = REQUEST | {"tools": TOOLS, "messages": history}
    _, body = chat.encode(request, Send(turns=turns), Traits(dialect=dialect))
    thoughts = [one["reasoning_content"] for one in body["messages"] if one["role"] == "assistant"]
    assert thoughts == ["", "", "Hm"]
    assert "reasoning" not in str(chat.encode(request, Send(turns=(USED,)), Traits()))


@pytest.mark.parametrize(
    ("models", "thinking", "effort"),
    [
        ("opus-4-8 sonnet-4-5-20250929 3-7-sonnet opus-5 sonnet-5@20260630", "disabled", None),
        ("haiku-5-5 opus-5-20260724", "disabled", None),
        ("sonnet-5-5", "between_tools", None),
        ("opus-5-5 fable-5 mythos-5-2 sonnet-5-6 opus-6", "adaptive", {"effort": "low"}),
    ],
)
def test_no_reasoning_is_the_least_that_a_claude_takes(models, thinking, effort):
    for model in models.split():
        request = REQUEST | {"model": f"claude-{model}", "reasoning_effort": "none"}
        _, body = anthropic.encode(request, Send(), Traits())
        assert (body["thinking"], body.get("output_config")) == ({"type": thinking}, effort), model


@pytest.mark.parametrize(
    ("model", "least"), [("2.5-flash", 0), ("2.5-pro", 128), ("3.1-pro-preview", "LOW")]
)
def test_and_that_a_gemini_takes(model, least):
    request = REQUEST | {"model": f"gemini-{model}", "reasoning_effort": "none"}
    _, body = gemini.encode(request, Send(), Traits())
    assert [*body["generationConfig"]["thinkingConfig"].values()] == [least]


@pytest.mark.parametrize(
    ("model", "effort", "has_tools", "needed"),
    [
        ("gpt-6-sol", None, True, True),
        ("gpt-5.6-terra", None, True, True),
        ("gpt-5.4-mini", "low", True, True),
        ("gpt-5.4", None, True, False),
        ("gpt-6-sol", "none", True, False),
        ("gpt-6-sol", "high", False, False),
        ("gpt-5", "high", True, False),
        ("gpt-35-turbo", None, True, False),
        ("gpt-5.5-pro", None, False, True),
        ("o3-pro", None, False, True),
        ("gpt-5.3-codex", None, False, True),
        ("gemini-3-pro", None, True, False),
    ],
)
def test_which_requests_only_responses_takes(model, effort, has_tools, needed):
    assert responses.is_needed(model, effort, has_tools=has_tools) == needed


def test_the_built_in_openai_uses_responses_where_it_must(queue, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    rows = [{"prompt": "plain"}, {"prompt": "tools", "tools": TOOLS}]
    queue.submit(rows, endpoint="openai", model="gpt-6-sol")
    assert queue.run().statuses == {"succeeded": 2}
    paths = {seen.prompt: seen.path for seen in provider.seen}
    assert paths == {"plain": "/v1/chat/completions", "tools": "/v1/responses"}
