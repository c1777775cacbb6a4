"""Ordinary changes to a batch buy nothing that the database holds."""

import csv
import json
from itertools import count

import pytest

from batchrunner.intake import reuse
from tests.support.provider import Say

PRICES = "[prices.m]\ninput = 1000\noutput = 2000\n"
ROWS = [{"id": n, "text": f"review {n}"} for n in range(6)]


@pytest.fixture(autouse=True)
def never_the_same_answer_twice(provider):
    numbers = count()
    provider.default = lambda seen: f"Answer {next(numbers)}"


def outputs(queue, batch):
    return [result["output"] for result in queue.results(batch)]


@pytest.mark.both_databases
def test_an_edited_template_is_changed_back(ask, queue):
    assert ask(ROWS, "b", template="Rate {{ text }}") == 6
    first = outputs(queue, "b")
    assert ask(ROWS, "b", template="Score {{ text }}", on_conflict="replace") == 6

    assert ask(ROWS, "b", template="Rate {{ text }}", on_conflict="replace", reuse=True) == 0
    assert outputs(queue, "b") == first


@pytest.mark.both_databases
def test_a_column_is_added_to_rows_with_no_ids(ask, queue):
    rows = [{"text": row["text"]} for row in ROWS]
    ask(rows, "b", template="{{ text }}")
    wider = [row | {"shop": "north"} for row in rows]

    assert ask(wider, "b", template="{{ text }}", reuse=True) == 0
    assert outputs(queue, "b")[6:] == outputs(queue, "b")[:6]


@pytest.mark.both_databases
def test_a_second_model_is_added(ask, provider):
    ask(["a", "b"], "b")
    ask(["a", "b"], "b", model=["m", "larger"], reuse=True)
    assert [seen.body["model"] for seen in provider.seen] == ["m", "m", "larger", "larger"]


@pytest.mark.both_databases
def test_a_typo_in_a_check_is_mended(ask, queue):
    ask(["a", "b"], "b", checks=[{"pattern": "^Anwser"}])
    mended = {"checks": [{"pattern": "^Answer"}], "on_conflict": "update"}

    assert ask(["a", "b"], "b", reuse=True, **mended) == 0
    assert queue.status().batches[0].statuses == {"succeeded": 2}


@pytest.mark.both_databases
def test_nightly_files_overlap_and_the_sums_are_the_bill(ask, queue, project, ended):
    project.write("batchrunner.toml", "[defaults]\nreuse = true\n" + PRICES)
    assert [ask(rows, name) for name, rows in {"mon": "ab", "tue": "bc"}.items()] == [2, 1]
    answer = ended("mon")["b"]

    sums = "select sum(input_tokens), sum(output_tokens), sum(cost_usd) from "
    bill = [(30, 6, pytest.approx(0.042))]
    assert project.sql(sums + "results") == project.sql(sums + "calls") == bill
    assert sum(batch.usage.cost_usd for batch in queue.status().batches) == pytest.approx(0.042)

    queue.delete("mon")
    assert ask("bc", "wed") == 0
    assert ended("tue")["b"] == ended("wed")["b"] == answer
    assert [(r["reused_from"], r["cost_usd"]) for r in queue.results("wed")] == [
        ("mon/b", 0),
        ("tue/c", 0),
    ]


def test_it_is_off_until_asked_for_and_submit_says_what_it_would_save(ask, queue):
    ask("ab", "first")
    rows = [{"id": n, "prompt": prompt} for n, prompt in enumerate("abccc")]

    dry = queue.submit(rows, batch="second", dry_run=True)
    report = queue.submit(rows, batch="second")

    assert (dry.reusable, report.reusable) == (4, 4)
    assert dry.notes[0].endswith("add --reuse.")
    assert "--reuse --on-conflict update" in report.notes[0]
    assert ask(rows, "third") == 5
    assert ask(rows, "second", reuse=True, on_conflict="update") == 0


def test_a_large_submit_estimates_its_saving(queue, provider, monkeypatch):
    monkeypatch.setattr(reuse, "COUNTED", 10)
    rows = [{"id": n, "prompt": str(n // 2)} for n in range(6000)]
    report = queue.submit(rows, batch="b", dry_run=True)
    assert report.reusable == pytest.approx(3000, rel=0.4)
    assert report.notes[0].startswith("About ")


def test_samples_stay_distinct(ask, queue):
    ask("a", "once")
    assert ask("a", "thrice", repeat=3, reuse=True) == 2
    assert ask("a", "again", repeat=3, model=["m", "other"], reuse=True) == 3
    samples = outputs(queue, "thrice")
    assert (len(set(samples)), outputs(queue, "again")[:3]) == (3, samples)


def test_the_commands_say_where_an_answer_came_from(ask, project, provider, queue):
    provider.script("a", Say("Stored."))
    ask("a", "first")
    project.write("second.jsonl", [{"id": "x", "prompt": "a"}, {"id": "y", "prompt": "b"}])

    said = project.cli("submit", "second.jsonl", "--reuse", "--run", "-o", "out.csv").stderr

    assert "1 of the jobs can reuse" in said
    assert "Stored replies spared 1 call." in said
    assert "first/a" in project.cli("show", "x").stdout
    header, *rows = csv.reader((project.folder / "out.csv").read_text("utf-8-sig").splitlines())
    assert [header[-1], *(row[-1] for row in rows)] == ["reused_from", "first/a", ""]
    for name in ("first.csv", "first.jsonl"):
        queue.export(name, batch="first")
        assert "reused_from" not in (project.folder / name).read_text("utf-8")
    queue.export("second.out.jsonl", batch="second")
    line = (project.folder / "second.out.jsonl").read_text("utf-8").splitlines()[0]
    assert json.loads(line)["reused_from"] == "first/a"
