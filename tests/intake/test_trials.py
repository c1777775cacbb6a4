"""Trying before buying: samples, several providers, and dry runs."""

import json
from pathlib import Path

import pytest

from batchrunner import InputError, UsageError
from batchrunner.intake.trials import spread

both = pytest.mark.both_databases
ROWS = [{"id": n, "prompt": f"p{n}"} for n in range(30)]
PRICED = "[prices.m]\ninput = 0\noutput = 1000\n"


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


@both
def test_after_a_sample_only_the_rest_is_bought_and_the_order_is_the_files(queue, provider, stored):
    assert queue.submit(ROWS, sample=3, repeat=2).added == 6
    assert queue.submit(ROWS, sample=3, repeat=2).added == 0
    assert queue.submit(ROWS, sample=5, repeat=2).added == 4
    assert (ids := stored("custom_id")) == sorted(ids, key=int)
    queue.run()

    assert queue.submit(ROWS, repeat=2).added == 50
    queue.run()

    assert stored("custom_id") == [str(n // 2) for n in range(60)]
    assert len(provider.seen) == 60


def test_a_sample_spans_transactions(queue, stored):
    rows = [{"id": n, "prompt": "p"} for n in range(4100)]
    queue.submit(rows, sample=7)
    assert stored("custom_id") == [str(n) for n in sorted(spread(7, 4100))]
    queue.submit(rows)
    assert stored("custom_id") == [str(n) for n in range(4100)]


@pytest.mark.parametrize("total", [10, 100, 1000, 54_321])
def test_a_sample_is_spread_over_the_whole_input(total):
    chosen = spread(10, total)
    assert len(chosen) == 10
    assert {4 * row // total for row in chosen} == {0, 1, 2, 3}
    assert {row % 2 for row in chosen} == {0, 1}


@pytest.mark.parametrize(
    ("endpoints", "models", "jobs"),
    [
        (["a", "b"], ["x", "y"], [("x", "a", "x"), ("y", "b", "y")]),
        (["a", "b"], ["x", "x"], [("a/x", "a", "x"), ("b/x", "b", "x")]),
        (["a", "b"], "x", [("a", "a", "x"), ("b", "b", "x")]),
        (["a", "a"], ["x", "y"], [("x", "a", "x"), ("y", "a", "y")]),
    ],
)
def test_endpoints_and_models_go_in_pairs(queue, provider, endpoints, models, jobs):
    tables = (f'[endpoints.{name}]\nbase_url = "{provider.url}"\n' for name in "ab")
    Path("batchrunner.toml").write_text("".join(tables))
    queue.submit(ROWS[:1], endpoint=endpoints, model=models)
    assert [(job["variant"], job["endpoint"], job["model"]) for job in queue.results()] == jobs


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"endpoint": ["openai", "gemini"], "model": list("xyz")}, "cannot be paired"),
        ({"endpoint": ["openai", "nowhere"]}, "no endpoint 'nowhere'"),
        ({"sample": 0}, "1 or more"),
    ],
)
def test_a_trial_that_makes_no_sense_is_refused(queue, how, message):
    with pytest.raises(UsageError, match=message):
        queue.submit(ROWS, **how)


@both
def test_a_dry_run_gives_what_each_way_with_conflicts_would_buy(queue, provider):
    Path("batchrunner.toml").write_text(PRICED)
    queue.submit(ROWS[:5], max_tokens=50)
    queue.run(limit=3)

    def bought(on_conflict):
        report = queue.submit(ROWS[:6], max_tokens=100, on_conflict=on_conflict, dry_run=True)
        return report.overwritten, report.max_output_tokens

    assert [*map(bought, ("skip", "update", "replace"))] == [(0, 100), (2, 300), (5, 600)]


def test_a_dry_run_counts_every_turn(queue):
    rows = [{"turns": ["a", "b", "c"]}]
    report = queue.submit(rows, turns_field="turns", max_tokens=10, dry_run=True)
    assert report.max_output_tokens == 30
    assert "turns" not in report.first_request


def test_a_dry_run_shows_both_prices(project, queue, provider):
    project.write("batchrunner.toml", f"{PRICED}[endpoints.default]\nbatch_discount = 0.25\n")
    report = queue.submit(ROWS[:2], max_tokens=1000, via="batch", dry_run=True)
    assert report.max_cost_usd == pytest.approx(1.5)
    assert report.max_cost_usd_by_via == pytest.approx({"live": 2, "batch": 1.5})

    project.write("a.jsonl", ROWS[:2])
    done = project.cli("submit", "a.jsonl", "--max-tokens", 1000, "--dry-run")
    assert "cost at most $2.00 --via batch at most $1.50" in " ".join(done.stderr.split())
    assert json.loads(done.stdout)["model"] == "m"


@both
@pytest.mark.parametrize("more", [{}, {"confidence": {"logprob": True, "min": 0.5}}])
def test_the_order_of_a_schemas_properties_is_a_change(queue, stored, more):
    def submit(*names, **how):
        return queue.submit(ROWS[:1], schema=schema(*names), **more, **how)

    submit("why", "verdict")
    assert submit("why", "verdict", on_conflict="replace").changed == 0
    with pytest.raises(InputError, match="another request"):
        submit("verdict", "why")
    assert submit("verdict", "why", on_conflict="replace").overwritten == 1
    asked = stored("request")[0]["response_format"]["json_schema"]["schema"]
    assert list(asked["properties"]) == ["verdict", "why"]
