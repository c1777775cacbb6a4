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
def test_flags_give_the_settings_of_a_whole_submission(project, flags):
    project.cli("submit", "a.jsonl", *flags.split())
    assert json.loads(project.sql(POLICIES)[0][0]) == NEW


def test_so_do_the_config_and_python(project, queue):
    Path("batchrunner.toml").write_text('[defaults]\nvia = "batch"\nreuse = true\nmax_reasks = 5\n')
    queue.submit("a.jsonl", cache_prompt=True, on_check_failed="reask", max_reasks=2)
    assert json.loads(project.sql(POLICIES)[0][0]) == NEW


def test_a_row_sets_all_but_those_that_are_for_a_whole_submission(project, queue, stored):
    data = {"via": "post", "reuse": True, "reused": 1}
    policy = {"on_check_failed": "reask", "max_reasks": 5, "cache_prompt": True}
    queue.submit([{"prompt": "a"} | data | policy])
    assert (stored("metadata"), json.loads(project.sql(POLICIES)[0][0])) == ([data], policy)


@pytest.mark.parametrize("method", [Queue.submit, Queue.retry])
def test_no_argument_takes_a_settings_name(method):
    assert not inspect.signature(method).parameters.keys() & {*SETTINGS, *ALIASES, "schema"}
