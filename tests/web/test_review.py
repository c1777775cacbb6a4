"""Review, as far as it needs no browser."""

import re

import pytest

from batchrunner.api import browse
from tests.support.provider import Say, error
from tests.web.conftest import link, words


def decide(server, page, verdict, **form):
    return server.post(link(page, 'id="correction" method="post" action'), verdict=verdict, **form)


def on_view(page):
    return link(page, "data-address").split("id=")[1].split("&")[0]


@pytest.mark.both_databases
@pytest.mark.parametrize("filter", [{"reason": "check_failed"}, {"search": "no digit"}])
def test_review_walks_a_filtered_list_with_the_inputs_fields(server, queue, provider, filter):
    provider.default = lambda seen: "7" if seen.prompt == "good" else "No digits."
    rows = [{"id": name, "prompt": name, "city": f"{name}ville"} for name in ("a", "good", *"bcd")]
    queue.submit(rows, batch="b", checks=[{"pattern": r"\d"}])
    queue.run()
    listed = server.get("/batch", name="b", **filter)
    through_a_job = server.get(link(listed, "<td><a href"))
    start = link(listed, 'id="walk" class="button" href')
    assert link(through_a_job, 'id="review" class="[^"]*" href').count(next(iter(filter))) == 1

    page = server.get(start)
    for name in "abcd":
        assert on_view(page) == name
        assert f"city{name}ville" in words(page)
        page = server.follow(decide(server, page, "correct", text="1"))
    assert "The end of the list" in words(page)
    assert next(iter(filter)) in link(page, 'class="button" href')
    assert [result["output"] for result in queue.results()] == list("17111")


def test_review_goes_on_with_a_search_that_paused(server, queue, provider, monkeypatch):
    monkeypatch.setattr(browse, "SEARCH_SECONDS", -1)
    monkeypatch.setattr(browse, "SEARCH_STEP", 2)
    queue.submit([{"id": n, "prompt": "hay" if n % 5 else "pin"} for n in range(6)], batch="b")
    page = server.get("/review", id=0, search="pin")
    page = server.get(link(page, '<a class="button" href'))
    assert "No match so far" in words(page)
    assert on_view(server.get(link(page, "paused. <a href"))) == "5"


def test_a_notice_names_the_variant(server, queue, provider):
    provider.default = lambda seen: Say(output_tokens=20)
    queue.submit([{"id": "a", "prompt": "p"}], model=["x", "y"], max_tokens=20)
    queue.run()
    page = server.follow(decide(server, server.get("/review"), "discard"))
    assert "Discarded a (x)." in words(page)


def test_a_correction_of_spaces_stays_in_its_editor(server, mixed):
    page = decide(server, server.get("/review"), "correct", text="  ")
    assert (page.status, on_view(page), link(page, "data-unsaved")) == (400, "doubt1", "  ")
    assert "is empty" in words(page)


def test_a_retried_job_is_not_said_to_be_decided(server, queue, mixed):
    page = server.get("/review", id="broken")
    queue.retry(id="broken")
    page = decide(server, page, "correct", text="Mine.")
    assert "has changed since you read it, and is now queued" in words(page)
    assert link(page, "data-unsaved") == "Mine."


def converse(queue, provider, *answers, **settings):
    provider.script("One?", *answers)
    rows = [{"id": "a", "asks": ["One?", "Two?", "Three?"]}]
    queue.submit(rows, batch="b", turns_field="asks", max_tokens=20, **settings)
    queue.run()


def answers(queue):
    return [turn.answer for turn in queue.job("a").turns]


@pytest.mark.parametrize(("later", "then"), [("ask", ["B2", "C2"]), ("keep", ["B", "C"])])
def test_the_doubted_turn_is_marked_and_corrected(server, queue, provider, later, then):
    converse(queue, provider, Say("A", output_tokens=20), "B", "C", "B2", "C2")
    page = server.get("/review")
    assert "stop_at_limit turn 1 of 3One? A " in words(server.get("/batch", name="b"))
    assert re.search(r"Turn 1 of 3.*Doubt: stop_at_limit.*Turn 2 of 3", words(page))
    assert words(page).count("Doubt:") == 1
    server.follow(decide(server, page, "correct", text="Mine", later=later))
    queue.run()
    assert answers(queue) == ["Mine", *then]
    assert "Succeeded: corrected" in words(server.get("/job", id="a"))


def test_a_job_with_another_doubted_turn_stays_on_view(server, queue, provider):
    converse(queue, provider, Say("A", output_tokens=20), Say("B", output_tokens=20), "C")
    page = server.get("/review")
    for text in ("My A", "My B"):
        page = server.follow(decide(server, page, "correct", text=text, later="keep"))
    assert "Nothing to review" in words(page)
    assert answers(queue) == ["My A", "My B", "C"]


@pytest.mark.both_databases
@pytest.mark.parametrize("first", [Say("Cu", "output_limit"), Say("", refusal="No."), error(400)])
def test_a_conversation_goes_on_from_a_persons_answer(server, queue, provider, first):
    converse(queue, provider, first, "B", "C")
    assert "turn 1 of 3One?" in words(server.get("/batch", name="b"))
    page = server.get("/job", id="a")
    assert ", at turn 1 of 3." in words(page)
    assert words(page).count("Not asked yet.") == 2
    page = server.get(link(page, 'id="review" class="[^"]*" href'))
    assert "It was queued" in words(server.follow(decide(server, page, "correct", text="Mine")))
    queue.run()
    assert answers(queue) == ["Mine", "B", "C"]


def test_a_doubted_answer_is_marked_as_a_refusal(server, queue, provider):
    provider.script("p", "I'm sorry, but I can't help with that.")
    queue.submit([{"id": "a", "prompt": "p"}], batch="b")
    queue.run()
    page = server.get("/review")
    assert "reads like a refusal" in words(page)
    assert "Mark as a refusal" in words(page)
    server.follow(decide(server, page, "refuse"))
    page = words(server.get("/job", id="a"))
    assert ("Refused: marked_refused" in page, "Retry" in page) == (True, False)


def test_a_correction_that_fails_a_check_takes_a_second_step(server, queue, provider):
    provider.script("p", "No JSON.")
    queue.submit([{"id": "a", "prompt": "p"}], schema={"type": "object"})
    queue.run()
    page = server.get("/review", id="a")
    assert "Overrule" not in words(page)
    page = decide(server, page, "correct", text='{"a": 1')
    assert (page.status, link(page, "data-unsaved")) == (422, '{"a": 1')
    assert re.search("Not saved, since it fails a check: .*JSON", words(page))
    assert queue.job("a").result["output"] is None

    page = server.follow(server.post(link(page, "formaction"), verdict="correct", text='{"a": 1'))
    assert "Overruled a check:" in words(page)
    assert queue.job("a").result["output"] == '{"a": 1'


def test_an_undone_correction_stays_in_the_jobs_history(server, queue, mixed):
    queue.approve("doubt1", text="A day's work.")
    decide(server, server.get("/review", id="doubt1"), "undo")
    for path in ("/job", "/review"):
        page = words(server.get(path, id="doubt1"))
        assert re.search("Corrected, and undone .* UTC A day's work.", page)


def test_confidence_is_shown_where_there_is_one(server, queue, provider):
    provider.script("p", '{"sure": 0.35}')
    queue.submit([{"id": "a", "prompt": "p"}], batch="b", confidence={"field": "sure", "min": 0.8})
    queue.run()
    for path in ("/review", "/job?id=a"):
        assert re.search("(tokens|job 1) · confidence 0.35", words(server.get(path)))
    assert re.search("ConfidenceTokens .*} 0.35", words(server.get("/batch", name="b")))
