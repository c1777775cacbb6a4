from pathlib import Path

import pytest

from batchrunner import UsageError
from batchrunner.config import FunctionEntry, _Caps, load_config
from batchrunner.core.endpoint import Endpoint
from batchrunner.core.money import Price

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
LOCAL = '[endpoints.local]\nbase_url = "http://127.0.0.1:1/v1"\n'


def config(text):
    Path("batchrunner.toml").write_text(text)
    return load_config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOCAL + "read_timout = 5", ":3: .*did you mean read_timeout"),
        (LOCAL + "stream = 'yes'", ":3: endpoints.local.stream"),
        (LOCAL + "api_key_env = 'sk-secret'", ":3: .*not its value"),
        (LOCAL + f"api_key_env = 'gsk_secret{'1' * 30}'", ":3: .*not its value"),
        (LOCAL.replace("/v1", "/v1/chat/completions"), ":2: .*goes too far"),
        ("[defaults]\n\non_length = 'go'", ":3: .*use fail, continue, expand"),
        ("[defaults]\nendpoint = 'absent'", ":2: defaults.endpoint"),
        ("[budget]\nmax_cost_per_week = 1", ":2: .*did you mean max_cost_per_day"),
        ("[budget]\nmax_cost_per_day = '$5'", ":2: budget.max_cost_per_day"),
        ("[budget]\nmax_cost_per_day = true", ":2: .*or false to lift it"),
        ("budget = 5", r":1: .*under \[budget\]"),
        (LOCAL + "batch_discount = 50", ":3: .*<= 1"),
        ("[endpoints.a]\nbase_url = []", ":2: .*URL 1 is not set"),
        ("[endpoints.a]\nbase_url = ['http://a', 'b:80']", ":2: .*URL 2 is not an http"),
        ("[endpoints.a]\nbase_url = ['http://a', 'http://a/']", ":2: .*twice"),
        (LOCAL + "api_key_command = []", ":3: .*write a program"),
        (LOCAL + "api_key_command = 'echo \"secret'", ":3: .*write a program"),
        (LOCAL + "api_key_command = 'a'\napi_key_env = 'B'", ":3: .*keep either"),
        (LOCAL + "finish_reasons = { done = 'ok' }", ":3: .*finish_reasons"),
        ("[defaults", ": .*not valid TOML"),
    ],
)
def test_a_fault_is_named_by_file_and_line(text, message):
    with pytest.raises(UsageError, match=f"batchrunner.toml{message}") as raised:
        config(text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["local", "openai", "default"])
def test_a_key_goes_only_to_its_own_url(monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("LLM_API_KEY", "for-default")
    assert config(LOCAL.replace("local", name)).address(name).key is None
    assert config("[endpoints.openai]\nstream = false").address("openai").key == "for-openai"


@pytest.mark.parametrize(
    ("variables", "text", "name"),
    [
        ("", "", "default"),
        ("", LOCAL, "local"),
        ("LLM_BASE_URL OPENAI_API_KEY", LOCAL, "default"),
        ("ANTHROPIC_API_KEY OPENAI_API_KEY", "", "openai"),
        ("GEMINI_API_KEY ANTHROPIC_API_KEY", "", "anthropic"),
        ("GOOGLE_API_KEY", "", "gemini"),
    ],
)
def test_the_endpoint_follows_from_the_environment(monkeypatch, variables, text, name):
    for variable in variables.split():
        monkeypatch.setenv(variable, "set")
    assert config(text).default_endpoint() == name


def test_a_tuned_built_in_endpoint_keeps_its_variables(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "for-gemini")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:1/")
    address = config("[endpoints.gemini]\nstream = false").address("gemini")
    assert (address.key, address.endpoint.base_url) == ("for-gemini", "http://127.0.0.1:1/v1beta")
    elsewhere = config(LOCAL.replace("local", "gemini") + "api_key_env = 'GEMINI_API_KEY'")
    with pytest.raises(UsageError, match="GEMINI_API_KEY is not set"):
        elsewhere.address("gemini")


def test_an_endpoint_has_an_address_for_each_server(monkeypatch):
    loaded = config("[endpoints.a]\nbase_url = ['http://b/v1', 'http://c/v1/']\nbase_url_env = 'U'")
    assert [a.endpoint.base_url for a in loaded.addresses("a")] == ["http://b/v1", "http://c/v1"]
    monkeypatch.setenv("U", "http://d")
    assert [a.endpoint.base_url for a in loaded.addresses("a")] == ["http://d"]


def test_openais_endpoint_also_speaks_responses(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    address = config("[endpoints.openai]\nstream = false").address("openai-responses")
    endpoint = address.endpoint
    assert (address.key, endpoint.protocol, endpoint.stream) == ("for-openai", "responses", False)


def test_a_command_stands_in_for_a_built_in_endpoints_key():
    address = config("[endpoints.openai]\napi_key_command = 'print \"a b\"'").address("openai")
    assert (address.key, address.key_command) == (None, ["print", "a b"])


def test_an_endpoints_model_beats_the_variable():
    loaded = config(LOCAL + "model = 'own'")
    assert (loaded.default_model("local"), loaded.default_model("openai")) == ("own", "m")


def test_the_manual_names_every_key_and_its_example_loads():
    page = PAGE.read_text()
    keys = [
        key for kind in (Endpoint, Price, FunctionEntry, _Caps) for key in kind.__struct_fields__
    ]
    assert [key for key in keys if f"`{key}`" not in page] == []
    assert config(page.split("```toml")[1].split("```")[0]).defaults["endpoint"] == "local"
