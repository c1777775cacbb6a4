"""`recheck` judges stored answers again, and never calls."""

import asyncio
import json

import pytest

from batchrunner import UsageError
from tests.support.provider import Say

CHECK = '[checks.short]\nfunction = "rules:short"\n'
SCORES = {"low": 0.3, "middle": 0.6, "high": 0.9}


def at_least(score):
    return {"field": "score", "min": score}


def schema_up_to(score):
    return {"type": "object", "properties": {"score": {"type": "number", "maximum": score}}}


def statuses(queue):
    return [result["status"] for result in queue.results()]


def moves(report):
    return {(move.before, move.after): move.count for move in report.moves}


@pytest.fixture
def scored(provider):
    provider.default = lambda seen: json.dumps({"score": SCORES[seen.prompt]})


@pytest.mark.both_databases
def test_jobs_move_both_ways(scored, ask, queue, provider):
    ask(SCORES, "b", confidence=at_least(0.5), on_check_failed="reask")
    for settings, expected in (
        ({"confidence": at_least(0.8)}, ["review", "review", "succeeded"]),
        ({"checks": [{"pattern": "3|6"}]}, ["review", "review", "failed"]),
        ({"confidence": None}, ["succeeded", "succeeded", "failed"]),
        ({}, ["succeeded", "succeeded", "failed"]),
        ({"checks": [], "confidence": at_least(1)}, ["review", "review", "review"]),
        ({"review_on": []}, ["succeeded", "succeeded", "succeeded"]),
    ):
        queue.recheck("b", **settings)
        assert statuses(queue) == expected, settings
        assert all(bool(r["output"]) != bool(r["partial_output"]) for r in queue.results())
    assert len(provider.seen) == 3
    assert queue.job("low").calls[-1].score == 0.3


def test_a_schema_replaces_the_one_that_was_sent_and_a_retry_keeps_it(scored, ask, queue):
    ask(SCORES, "b", schema=schema_up_to(0.5))
    sent = queue.job("low").result["request"]

    assert moves(queue.recheck(schema=schema_up_to(0.7))) == {("failed", "succeeded"): 1}
    assert queue.job("low").result["request"] == sent
    queue.retry(reason="check_failed")
    queue.run()
    assert "maximum of 0.7" in queue.job("high").result["detail"]


def test_a_dry_run_counts_and_only_what_changes_gets_a_new_time(scored, ask, queue):
    ask(SCORES, "b", confidence={"field": "score"})
    before = list(queue.results())

    rehearsal = queue.recheck(confidence=at_least(0.5), dry_run=True)
    assert list(queue.results()) == before
    assert queue.recheck(confidence=at_least(0.5)) == rehearsal

    assert (rehearsal.checked, moves(rehearsal)) == (3, {("succeeded", "review"): 1})
    assert list(queue.results())[1:] == before[1:]
    assert queue.job("low").result["finished_at"] > before[0]["finished_at"]


def test_verdicts_cuts_refusals_and_doubts_stand(ask, ended, queue, provider):
    provider.script("cut", Say("yes, and", "output_limit"))
    provider.script("refused", Say("yes", "refused"))
    provider.default = lambda seen: Say("yes", output_tokens=50)
    ask(["cut", "refused", "doubted", "approved", "discarded"], "b", max_tokens=50)
    queue.approve("approved")
    queue.discard("discarded")
    before = ended("b")

    for pattern in ("no", "yes"):
        report = queue.recheck(checks=[{"pattern": pattern}])
        assert (ended("b"), report.checked, report.verdicts) == (before, 1, 2)


def test_a_verdict_that_comes_while_a_check_runs_stands(scored, ask, project, queue):
    project.write("batchrunner.toml", CHECK)
    project.write(
        "rules.py",
        "import batchrunner\n\ndef short(text):\n"
        "    with batchrunner.Queue() as queue:\n        return queue.discard('low')\n",
    )
    ask(["low"], "b", confidence=at_least(0.5))

    assert queue.recheck(checks=[{"function": "short"}], confidence=None).skipped == 1
    assert queue.job("low").result["reason"] == "discarded"


def test_the_command_uses_a_mended_function(ask, project, queue, provider):
    project.write("batchrunner.toml", CHECK)
    project.write("rules.py", "def short(text, row):\n    return lne(text) < row['most']\n")
    rows = [{"id": most, "prompt": "a", "most": most} for most in (5, 50)]
    ask(rows, "b", checks=[{"function": "short"}])
    assert "not a setting" in project.cli("recheck", "--set", "self=1", status=2).stderr
    project.write("rules.py", "def short(text, row):\n    return len(text) < row['most']  # ok\n")

    said = project.cli("recheck", "b").stderr

    assert "Checked 2 answers" in said
    assert "1  failed to succeeded" in said
    assert (statuses(queue), len(provider.seen)) == (["failed", "succeeded"], 2)


def test_new_checks_reach_the_queued_jobs_of_a_paused_batch(ask, queue, provider):
    ask([f"p{n}" for n in range(200)], "b", checks=[{"pattern": "^Anwser"}])
    assert queue.status().batches[0].holds

    report = queue.recheck(checks=[{"pattern": "^Answer"}])

    assert report.checked + report.queued == 200
    assert queue.run("b").exit_status == 0
    assert len(provider.seen) == 200


def test_it_works_inside_a_running_loop(scored, ask, queue):
    async def in_a_notebook():
        return queue.recheck(id="high", schema=schema_up_to(0.5))

    ask(SCORES, "b")
    assert asyncio.run(in_a_notebook()).statuses == {"failed": 1}


def test_bad_settings_change_nothing(ask, queue):
    ask("a", "b")
    before = list(queue.results())
    for settings, said in (
        ({"temperature": 0}, "batchrunner retry"),
        ({"checks": [{"function": "nowhere"}]}, "unknown check"),
        ({"checks": [{"pattern": "("}]}, "pattern"),
        ({"checks": "short"}, "bad checks"),
        ({"schema": {"type": "nothing"}}, "bad JSON schema"),
        ({"batch": "other"}, "no batch"),
    ):
        with pytest.raises(UsageError, match=said):
            queue.recheck(**settings)
    assert list(queue.results()) == before
