"""The examples in docs/providers.md work as they are printed."""

import json
import re
import typing
from pathlib import Path

from batchrunner.config import load_config
from batchrunner.core.dialects import Dialect
from batchrunner.core.endpoint import Listing, dialect_of
from batchrunner.core.parameters import PARAMETERS

PAGE = (Path(__file__).parents[2] / "docs" / "providers.md").read_text("utf-8")


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_each_endpoint_loads_and_has_its_dialect(tmp_path, monkeypatch):
    (tmp_path / "batchrunner.toml").write_text(blocks("toml"))
    config = load_config()
    for name in config.endpoints:
        if variable := config.endpoint(name).api_key_env:
            monkeypatch.setenv(variable, "key")
        assert config.address(name).endpoint.base_url.startswith("http")
    for name in ("azure", "vertex", "openrouter", "deepseek", "mistral", "groq"):
        assert dialect_of(config.endpoint(name), Listing()) == name
    assert config.base_url("anthropic") == "https://api.anthropic.com/v1"


def test_each_job_can_be_submitted(tmp_path, queue):
    (tmp_path / "batchrunner.toml").write_text(blocks("toml"))
    rows = [json.loads(line) for line in blocks("json").splitlines()]
    assert queue.submit(rows, model="m", endpoint="anthropic").added == len(rows) == 5


def test_each_parameter_and_dialect_is_listed():
    words = {*PARAMETERS, *typing.get_args(Dialect)} - {"model", "messages"}
    assert {word for word in words if f"`{word}`" not in PAGE} == set()
