"""Verdicts through Python and the command. The page's are in `test_review.py`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchrunner import Queue, UsageError
from tests.support.provider import Say

ENDING = ("status", "reason", "detail", "doubts", "output", "partial_output")


def ending(queue, id, **which):
    result = queue.job(id, **which).result
    return {name: result[name] for name in ENDING}


@pytest.fixture
def checked(queue, provider, mixed):
    provider.script("checked", "No digits.")
    queue.submit([{"id": "checked", "prompt": "checked"}], batch="b", checks=[{"pattern": r"\d"}])
    queue.run()


@pytest.mark.both_databases
def test_each_verdict_takes_the_jobs_that_it_should_and_is_undone_whole(queue, checked):
    failed = {"checked", "cut", "broken", "rejected"}
    for decide, taken in [
        (queue.approve, {"doubt1", "checked"}),
        (lambda id: queue.approve(id, text="My 1."), {"doubt1", *failed}),
        (queue.discard, {"doubt1"}),
    ]:
        for id in ["whole", "refused", "doubt1", *failed]:
            before = ending(queue, id)
            assert decide(id) == (ending(queue, id) != before) == (id in taken), id
            assert queue.undo(id) == (id in taken)
            assert ending(queue, id) == before


def test_all_takes_no_failed_job_and_undoes_no_correction(queue, checked):
    assert queue.discard("doubt1") == queue.approve("doubt2", text="Mine.") == 1
    assert queue.approve("doubt1", text="Too late.") == 0
    assert queue.approve(batch="b") == 1
    assert queue.undo(batch="b") == 2
    assert [r["custom_id"] for r in queue.results(status="review")] == ["doubt1", "doubt3"]
    assert queue.job("doubt2").result["output"] == "Mine."


def test_a_failed_variant_is_approved_only_by_name(queue, provider):
    provider.default = lambda seen: Say("1", output_tokens=20) if seen.body["model"] == "x" else "a"
    row = {"id": "a", "prompt": "p", "checks": [{"pattern": r"\d"}]}
    queue.submit([row], model=["x", "y"], max_tokens=20)
    queue.run()
    assert [queue.approve("a"), queue.approve("a"), queue.approve("a", variant="y")] == [1, 0, 1]


def test_a_correction_is_for_one_job(queue, mixed):
    for ids in (None, ["doubt1", "cut"]):
        with pytest.raises(UsageError, match="for one job"):
            queue.approve(ids, text="Mine.")


def test_a_verdict_on_what_was_read_does_not_reach_a_later_answer(queue, mixed):
    seen = queue.job("doubt1").result
    assert queue.discard("doubt1", seen=seen) == 1
    queue.retry(id="doubt1")
    queue.run()
    assert queue.approve("doubt1", seen=seen) == 0
    assert queue.approve("doubt1", seen=queue.job("doubt1").result) == 1


@pytest.mark.both_databases
def test_of_verdicts_at_once_the_first_stands(queue, mixed):
    together = threading.Barrier(4)

    def decide(id, text):
        with Queue() as own:
            own.job(id)  # connected before the start
            together.wait()
            return own.approve(id, text=text) if text else own.discard(id)

    texts = ["One.", None, "Two.", "Three."]
    with ThreadPoolExecutor(4) as pool:
        for id in ("doubt1", "doubt2", "doubt3"):
            before = ending(queue, id)
            counts = list(pool.map(decide, [id] * 4, texts))
            assert sum(counts) == 1
            assert queue.job(id).result["output"] == texts[counts.index(1)]
            queue.undo(id)
            assert ending(queue, id) == before


def test_the_command_undoes_and_says_why_a_job_takes_no_verdict(queue, project, mixed):
    queue.discard("doubt1")
    assert "Undid 1 verdict." in project.cli("review", "undo", "doubt1").stderr
    refusal = project.cli("review", "approve", "cut", status=2).stderr
    assert "supply one with --text" in " ".join(refusal.split())
