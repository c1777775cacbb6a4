"""Requests that a provider would reject as the job writes them."""

import pytest

from batchrunner.core.call import Reply
from batchrunner.core.conversation import conversation
from batchrunner.core.endpoint import Endpoint, Listing, Traits, dialect_of
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import anthropic, chat, protocol_named
from batchrunner.protocols.schemas import for_anthropic, unenforced
from tests.protocols.reading import PROTOCOLS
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


def test_anthropic_gets_the_schema_that_its_sdk_would_send():
    from anthropic import transform_schema

    assert for_anthropic(RATING) == transform_schema(RATING) != RATING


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
        (Endpoint(base_url="https://api.openai.com/v1"), asking_for(RATING, True), None),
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
