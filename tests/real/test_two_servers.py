"""Two real servers behind one endpoint."""

import pytest

from scripts import llama
from tests.worker.faults.helpers import ended

pytestmark = pytest.mark.timeout(600)


def test_a_killed_server_costs_only_its_calls_in_flight_and_rejoins(model, project, tmp_path):
    def answered_by_it(at_least):
        calls = f"calls WHERE server = '{other.url}' AND outcome <> 'dropped' AND output_tokens > 0"
        project.wait_for(f"SELECT count(*) >= {at_least} FROM {calls}", [(1,)], timeout=120)

    other = llama.Server(tmp_path / "other.log", key=model.server.key)
    try:
        urls = f'["{model.server.url}", "{other.url}"]'
        table = f'[endpoints.default]\nbase_url = {urls}\napi_key_env = "LLM_API_KEY"\n'
        project.write("batchrunner.toml", table)
        prompts = [{"prompt": f"Answer in one word: what follows {n}?"} for n in range(60)]
        project.cli("submit", project.write("jobs.jsonl", prompts), "--max-tokens", 8)
        run = project.spawn("run", "--concurrency", 2)
        answered_by_it(3)
        other.kill()
        project.wait_for("SELECT count(*) > 0 FROM calls WHERE output_tokens IS NULL", [(1,)])
        other.start()
        answered_by_it(10)
        said = ended(run, 3)  # some answers are cut
    finally:
        other.kill()

    calls = dict(project.sql("SELECT outcome, count(*) FROM calls GROUP BY outcome"))
    assert calls.get("finished", 0) + calls["output_limit"] == 60
    assert calls["dropped"] <= 2
    assert "endpoint is back" in said.lower()
