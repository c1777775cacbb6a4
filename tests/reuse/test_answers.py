"""What is reused, and what a copy still has to go through."""

import threading

import pytest

from tests.support.provider import Say, error

STORY = " ".join(f"Lamp {n} was lit at dusk." for n in range(1, 21))
DOUBTED = Say("It used every token", output_tokens=50)
TOOL = '[tools.stock]\nfunction = "stockroom:stock"\n'
STOCKROOM = """
from pathlib import Path

def stock(part: str) -> str:
    with Path("runs").open("a") as runs:
        runs.write("x")
    return Path("count").read_text()
"""


def test_a_refusal_is_reused_and_a_fault_is_not(ask, ended, provider):
    provider.script("no", Say("", "refused", refusal="I will not."))
    provider.script("fault", error(500), "Fine.")
    provider.script("odd", Say("Hm", finish_reason="whatever"), "Fine.")
    ask(["no", "fault", "odd", "fine"], "first")

    assert ask(["no", "fault", "odd"], "second", reuse=True) == 2
    assert [status for status, *_ in ended("second").values()] == ["refused", *["succeeded"] * 2]


def test_a_copy_meets_its_own_checks_and_doubts(ask, ended, provider):
    provider.script("doubted", DOUBTED)
    ask(["doubted", "plain"], "first", max_tokens=50, review_on=[])

    checks = [{"pattern": "token"}]
    assert ask(["doubted", "plain"], "second", max_tokens=50, checks=checks, reuse=True) == 0
    assert [reason for _, reason, _ in ended("second").values()] == [
        "stop_at_limit",
        "check_failed",
    ]


def test_a_cut_answer_lends_its_pieces(ask, ended, provider):
    provider.script("story", STORY)
    ask(["story"], "cut", max_tokens=50)
    going_on = {"max_tokens": 50, "on_length": "continue", "reuse": True}

    ask(["story"], "whole", **going_on)
    assert [bool(seen.so_far) for seen in provider.seen][:2] == [False, True]
    assert ask(["story"], "again", **going_on) == 0
    assert ask(["story"], "still cut", max_tokens=50, reuse=True) == 0

    assert ended("whole") == ended("again") == {"story": ("succeeded", "finished", STORY)}
    assert ended("still cut") == ended("cut")


def test_an_answer_that_was_finished_after_a_drop_is_reused(ask, ended, project, provider):
    endpoint = f'[endpoints.default]\nbase_url = "{provider.url}"\ncontinuation = "prefill"\n'
    project.write("batchrunner.toml", endpoint)
    provider.script("story", Say(STORY[:100], drop="reset"), STORY)
    ask(["story"], "first")
    assert provider.seen[-1].so_far

    assert ask(["story"], "second", max_retries=0, reuse=True) == 0
    assert ended("second") == {"story": ("succeeded", "finished", STORY)}


def test_re_asks_and_later_turns_are_reused_too(ask, ended, provider):
    provider.script("a", Say("Hello"), Say("maybe"), Say("yes"))
    row = {"id": "a", "said": ["a", "Well?"]}
    how = {"turns_field": "said", "checks": [{"pattern": "^yes$"}], "on_check_failed": "reask"}

    assert (ask([row], "first", **how), ask([row], "second", reuse=True, **how)) == (3, 0)
    assert ended("second")["a"] == ("succeeded", "finished", "yes")


def test_tools_are_run_and_a_new_result_is_a_new_request(ask, ended, project, provider):
    project.write("batchrunner.toml", TOOL)
    project.write("stockroom.py", STOCKROOM)
    asks = Say("", "tool_use", tool_calls=(("stock", '{"part": "hinge"}'),))
    provider.script("a", asks, lambda seen: Say(seen.body["messages"][-1]["content"]))
    bought = []
    for batch, in_stock in {"first": "35", "same": "35", "changed": "34"}.items():
        project.write("count", in_stock)
        bought.append(ask("a", batch, use_tools=["stock"], reuse=True))
        assert ended(batch)["a"][2] == in_stock

    assert (bought, (project.folder / "runs").read_text()) == ([2, 0, 1], "xxx")


@pytest.mark.both_databases
def test_a_persons_verdict_goes_with_the_answer(ask, ended, provider, queue):
    provider.default = lambda seen: DOUBTED
    names = ["approved", "corrected", "discarded", "undone"]
    ask(names, "first", max_tokens=50)
    ask(["discarded"], "copy", max_tokens=50, reuse=True)
    queue.approve(["approved", "undone"], batch="first")
    queue.approve("corrected", batch="first", text="Mine.")
    queue.discard("discarded", batch="copy")
    queue.undo("undone", batch="first")
    provider.default = lambda seen: "New."
    ask(names, "first", max_tokens=60, on_conflict="replace")  # which removes the endings

    assert ask(names, "second", max_tokens=50, reuse=True) == 1
    assert ended("second") == {
        "approved": ("succeeded", "approved", DOUBTED.text),
        "corrected": ("succeeded", "approved", "Mine."),
        "discarded": ("succeeded", "finished", "New."),
        "undone": ("review", "stop_at_limit", DOUBTED.text),
    }
    assert queue.job("corrected", batch="second").corrected_from == DOUBTED.text

    queue.delete("first")
    assert ask(["corrected"], "third", max_tokens=50, reuse=True) == 0
    assert ended("third")["corrected"][2] == "Mine."
    assert queue.undo("corrected", batch="third") == 1
    assert ended("third")["corrected"] == ("review", "stop_at_limit", DOUBTED.text)


def test_a_verdict_excuses_only_the_miss_that_the_person_saw(ask, ended, provider, queue):
    provider.script("rejected", error(400))
    seen, unseen = [{"pattern": "^yes"}], [{"pattern": "^no"}]
    ask(["missed", "rejected"], "first", checks=seen)
    queue.approve("missed")
    queue.approve("rejected", text="yes, mine")

    assert ask(["missed", "rejected"], "same", checks=seen, reuse=True) == 0
    assert ask(["missed", "rejected"], "other", checks=unseen, reuse=True) == 0
    assert ended("same") == ended("first")
    assert {reason for _, reason, _ in ended("other").values()} == {"check_failed"}


def test_a_retry_asks_afresh_unless_its_checks_have_changed(ask, ended, provider, queue):
    provider.script("a", Say("one"), Say("two"))
    ask("a", "b", checks=[{"pattern": "zero"}], reuse=True)
    for settings in ({"checks": [{"pattern": "two"}]}, {}):
        queue.retry("b", reason="check_failed", **settings)
        queue.run()
        assert len(provider.seen) == (1 if settings else 2)
    assert ended("b")["a"][2] == "two"


@pytest.mark.both_databases
def test_equal_requests_are_bought_once_even_by_two_workers(project, provider, queue):
    release = threading.Event()
    provider.default = lambda seen: Say(seen.prompt, hold=release)
    queue.submit([{"id": n, "prompt": "ab"[n % 2]} for n in range(20)], batch="b", reuse=True)

    runs = [queue.start(concurrency=4) for _ in range(2)]
    project.wait_for("select count(*) from results where status = 'running'", [(8,)])
    release.set()

    assert sum(run.wait().reused for run in runs) == 18
    assert sorted(seen.prompt for seen in provider.seen) == ["a", "b"]
    assert [result["output"] for result in queue.results()] == ["a", "b"] * 10


def test_an_equal_job_buys_the_answer_once_the_first_is_cancelled(project, provider, queue):
    provider.script("a", Say("", hold=threading.Event()), "Second.")
    queue.submit([{"id": "first", "prompt": "a"}], batch="b", reuse=True)
    run = queue.start(concurrency=2)
    provider.wait_until(lambda: provider.seen)
    queue.submit([{"id": "second", "prompt": "a"}], batch="b", reuse=True)
    project.wait_for("select count(*) from results where status = 'running'", [(2,)])

    queue.cancel(id="first")
    run.wait()

    assert queue.job("second").result["output"] == "Second."
