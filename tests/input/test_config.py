from pathlib import Path

import pytest

from batchrunner import UsageError
from batchrunner.config import load_config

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
