"""Parts of a document, later steps, and withdrawn and escalated jobs, shown as what they are."""

import json
import re

import pytest

from tests.support.provider import Say
from tests.web.conftest import link, words


@pytest.mark.both_databases
def test_a_part_names_its_document_and_what_that_lacks(server, queue, provider):
    provider.default = lambda seen: Say("", refusal="No.") if "Third" in seen.prompt else "Done."
    rows = [{"id": "guide", "text": "First words.\n\nSecond words.\n\nThird words."}]
    queue.submit(rows, batch="b", template="{{ text }}", split=20)
    queue.run()
    assert "guide/2 finished part 2 of 3Second words." in words(server.get("/batch", name="b"))
    page = server.get("/job", id="guide/1")
    assert "Part 1 of 3 of guide. That has no whole answer while part 3 has none." in words(page)
    parts = server.get(link(server.get("/batch", name="b"), r"</a>\s*<a href(?=[^>]*parts=)"))
    assert server.get("/download", batch="b").text.count("\n") == 1
    assert all(f"guide/{n}" in parts.text for n in (1, 2, 3))
    assert "Part 2 of 3" in words(server.get(link(page, r"</p>\s*<a href")))


def test_a_later_step_leads_to_its_source(server, project, queue, provider):
    queue.submit([{"id": "a", "prompt": "p"}], batch="first")
    queue.run()
    queue.submit(from_batch="first", batch="second", template="Check {{ output }}")
    page = server.get("/job", batch="second", id="a")
    assert "Made from the answer of first / a." in words(page)
    queue.delete("first")
    assert "Made from" not in words(server.get("/job", batch="second", id="a"))


@pytest.mark.both_databases
def test_a_withdrawn_job_is_counted_apart_and_cannot_be_resumed(server, queue, provider):
    rows = [{"id": name, "prompt": name} for name in ("kept", "gone")]
    queue.submit(rows, batch="b")
    queue.run()
    queue.submit(rows[:1], batch="b", sync=True)
    page = words(server.get("/batch", name="b"))
    assert "1 succeeded 1 withdrawn" in page
    assert "gone withdrawn gone Answer to gone" in page
    assert "Resume" not in page
    assert sum(one.whole + one.other for one in queue.charts("b").tokens) == 1
    page = words(server.get("/job", id="gone"))
    assert "Withdrawn. The input no longer has" in page
    assert not any(label in page for label in ("Retry", "Answer it yourself", "Text so far"))


def test_an_escalation_is_drawn_and_its_jobs_say_why(server, queue, provider):
    def answer(seen):
        number, is_large = int(seen.prompt), seen.body["model"] == "large"
        return json.dumps({"team": "a" if is_large or number > 30 else "b", "sure": number / 100})

    provider.default = answer
    rows = [{"id": n, "prompt": str(n)} for n in range(100)]
    queue.submit(rows, batch="b", confidence={"field": "sure"})
    queue.run()
    report = queue.escalate("b", model="large", field="team", agreement=0.8, sample=40)
    (found,) = report.escalations

    page = server.get("/batch", name="b")
    bars = re.findall(r"Confidence \S+ to \S+ (\d+) of (\d+) agree", words(page))
    assert [sum(map(int, column)) for column in zip(*bars, strict=True)] == [
        40 - found.disagreed,
        40,
    ]
    assert f"threshold {found.threshold:g}" in words(page)
    assert "not with the truth" in words(page)
    assert " 0 finished escalated0 " in words(page)
    assert "Escalated from m, whose confidence was 0:" in words(server.get("/job", id=0))
