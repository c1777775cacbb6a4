import inspect
import json
from pathlib import Path

import pytest

from batchrunner import Queue
from batchrunner.core.parameters import ALIASES, SETTINGS

NEW = {"via": "batch", "reuse": True, "cache_prompt": True, "on_check_failed": "reask"}
POLICIES = "select policy from batchrunner_jobs"


@pytest.fixture(autouse=True)
def one_row(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    project.write("a.jsonl", [{"prompt": "a"}])


@pytest.mark.parametrize(
    "flags",
    [
        "--via BATCH --reuse --cache-prompt --set on_check_failed=reask",
        "--set via=batch --set Reuse=true --set cache-prompt=true --set on_check_failed=Reask",
    ],
)
def test_flags_give_the_settings_that_rows_cannot(project, flags):
    project.cli("submit", "a.jsonl", *flags.split())
    assert json.loads(project.sql(POLICIES)[0][0]) == NEW


def test_so_do_the_config_and_python(project, queue):
    Path("batchrunner.toml").write_text('[defaults]\nvia = "batch"\nreuse = true\nmax_reasks = 5\n')
    queue.submit("a.jsonl", cache_prompt=True, on_check_failed="reask", max_reasks=2)
    assert json.loads(project.sql(POLICIES)[0][0]) == NEW


def test_in_a_row_they_and_their_near_misses_are_data(project, queue, stored):
    data = {"via": "post", "reuse": True, "on_check_failed": 1, "max_reasks": "x", "reused": 1}
    queue.submit([{"prompt": "a"} | data])
    assert (stored("metadata"), project.sql(POLICIES)) == ([data], [("{}",)])


@pytest.mark.parametrize("method", [Queue.submit, Queue.retry])
def test_no_argument_takes_a_settings_name(method):
    assert not inspect.signature(method).parameters.keys() & {*SETTINGS, *ALIASES, "schema"}
