"""What `status` says of money. A token of output costs a dollar from `m`, and ten from `dear`."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.provider import Provider, Raw, Say

PRICES = "[prices.m]\ninput = 0\noutput = 1e6\n[prices.dear]\ninput = 0\noutput = 1e7\n"
both = pytest.mark.both_databases


@pytest.fixture(autouse=True)
def priced(project, provider):
    project.write("batchrunner.toml", PRICES)
    provider.default = lambda seen: Say(output_tokens=1)


def rows(count, prompt="job"):
    return [{"id": f"r{n}", "prompt": f"{prompt} {n}"} for n in range(count)]


def money(queue):
    (batch,) = queue.status().batches
    return batch.usage.cost_usd, batch.forecast_usd


def row_of(label, output):
    (line,) = (line for line in output.splitlines() if line.strip().startswith(label + " "))
    return line.strip().removeprefix(label).split()


@both
def test_the_forecast_after_a_replace_is_from_the_new_attempts(provider, queue):
    queue.submit(rows(100), batch="b")
    queue.run()
    queue.submit(rows(100, "new"), batch="b", on_conflict="replace")
    assert money(queue) == (100, None)
    provider.default = lambda seen: Say(output_tokens=3)
    queue.run(limit=2)
    assert money(queue) == (106, 400)


def test_deleted_jobs_stay_in_the_cost_and_out_of_the_forecast(queue):
    queue.submit(rows(100), batch="b")
    queue.run(limit=50)
    queue.delete(before=datetime.now(UTC) + timedelta(seconds=1))
    queue.run(limit=1)
    assert money(queue) == (51, 100)


@both
def test_each_model_is_forecast_at_its_own_cost(queue):
    queue.submit(rows(10), batch="b", model="m")
    queue.run()
    queue.submit([{"id": f"d{n}", "prompt": "job"} for n in range(10)], batch="b", model="dear")
    assert money(queue) == (10, None)
    queue.run(limit=1)
    assert money(queue) == (20, 110)


def test_usage_by_model_with_the_share_that_was_cached(project, provider, queue):
    choice = {"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}

    def reply(seen):
        cached = {"cached_tokens": 80 * (seen.body["model"] == "dear")}
        usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": cached}
        return Raw(200, {"choices": [choice], "usage": usage})

    provider.default = reply
    queue.submit(rows(3), batch="b", model=["m", "dear"])
    queue.run()

    output = project.cli("status").stdout

    assert row_of("all", output) == ["6", "600", "40%", "6", "$33.00"]
    assert row_of("model dear", output) == ["3", "300", "80%", "3", "$30.00"]
    assert row_of("model m", output) == ["3", "300", "3", "$3.00"]
    assert "server" not in output
    (batch,) = json.loads(project.cli("status", "--json").stdout)["batches"]
    assert batch["usage_by_model"]["dear"]["cached_tokens"] == 240


def test_usage_by_server(project, provider, queue):
    with closing(Provider()) as other:
        urls = [provider.url, other.url]
        for server in (provider, other):
            server.default = lambda seen: Say(output_tokens=1, delay=0.02)
        project.write("batchrunner.toml", f"{PRICES}[endpoints.two]\nbase_url = {json.dumps(urls)}")
        queue.submit(rows(200), batch="b", endpoint="two", model="m")
        queue.run()

    output = project.cli("status").stdout

    for server in (provider, other):
        assert row_of(f"server {server.url}", output)[0] == str(len(server.seen))


def test_a_batch_says_when_its_own_pace_lets_the_next_call_go(project, provider, queue):
    table = f'[endpoints.default]\nbase_url = "{provider.url}"\nrequests_per_minute = 0.01'
    project.write("batchrunner.toml", table)
    queue.submit(rows(2), batch="b")
    with queue.start() as run:
        while not (waits := queue.status().batches[0].waits):
            run.wait(0.05)
    assert waits[0].kind == "rate_limit"
    assert (waits[0].until - datetime.now(UTC)).total_seconds() == pytest.approx(6000, abs=120)


def test_a_budget_given_at_submit_is_shown_binds_and_is_lifted(project, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 1e6\n")
    project.write("b.jsonl", [{"prompt": f"p{n}"} for n in range(5)])
    project.cli("submit", "b.jsonl", "--max-tokens", 10, "--max-cost", 12)

    project.cli("run", status=4)
    assert len(provider.seen) == 3  # each costs $1, and could cost $10
    assert "of $12" in project.cli("status", "b").stdout

    project.cli("run", "b", "--max-cost", "none")
    assert len(provider.seen) == 5


def test_a_withdrawn_job_is_counted_apart_and_is_no_failure(project, provider, queue):
    provider.script("bad", Raw(400))
    queue.submit([{"prompt": "good"}, {"prompt": "bad"}], batch="b")
    assert queue.run("b").exit_status == 3
    queue.submit([{"prompt": "good"}], batch="b", sync=True)

    assert queue.run("b").exit_status == 0
    shown = project.cli("status", "b").stdout
    assert "1 more job is withdrawn" in shown
    assert "retry" not in shown
