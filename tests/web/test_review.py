"""Review, as far as it needs no browser."""

import pytest

from batchrunner.api import browse
from tests.support.provider import Say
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
