"""A batch that is not moving says why, until when, and what helps."""

import re
import shlex
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from batchrunner.web.wording import UNKNOWN
from tests.support.batch_provider import BatchProvider
from tests.support.provider import Say, error
from tests.uploads.helpers import configure
from tests.web.browser.conftest import refresh
from tests.web.conftest import metrics_of


def submit(queue, count, **settings):
    rows = [{"id": str(n), "prompt": str(n)} for n in range(count)]
    queue.submit(rows, batch="a b", **settings)


def until(page):
    return datetime.fromisoformat(page.locator(".wait time").get_attribute("datetime"))


@pytest.mark.parametrize(
    ("reply", "jobs", "said"),
    [
        (error(401), 1, "Blocked. Endpoint 'default' did not accept the key"),
        (error(429, retry_after="86400"), 1, "Waiting on a rate limit until"),
        (Say(""), 60, "gave nothing usable, all as empty"),
    ],
    ids=["blocked", "rate limit", "paused"],
)
def test_retry_resumes_a_held_batch_under_a_running_worker(
    page, queue, provider, reply, jobs, said
):
    provider.default = lambda seen: reply
    submit(queue, jobs)
    run = queue.start(watch=True)
    try:
        page.goto("/batch?name=a+b")
        expect(page.locator(".wait")).to_contain_text(said)
        provider.default = lambda seen: "Mended."
        page.get_by_role("button", name="Retry now").click()
        expect(page.get_by_role("status")).to_contain_text("no longer held back")
        expect(page.locator("#progress")).to_contain_text("100%")
        expect(page.locator(".wait")).to_have_count(0)
    finally:
        run.stop()
        run.wait()
    assert queue.status().batches[0].statuses["succeeded"] > 0


def test_a_wait_outlasts_its_run_and_shows_on_every_page(page, queue, provider):
    provider.default = lambda seen: error(429, retry_after="86400")
    submit(queue, 1)
    queue.run()
    for address in ("/", "/batch?name=a+b", "/job?id=0"):
        page.goto(address)
        assert timedelta(hours=23) < until(page) - datetime.now(UTC) < timedelta(hours=27)


def test_a_copied_way_out_mends_its_own_batch(page, project, queue, provider):
    unknown = error(404, "The model `m` does not exist", "model_not_found")
    provider.default = lambda seen: unknown
    submit(queue, 1)
    queue.submit([{"prompt": "p"}], batch="other")
    queue.run()
    page.goto("/batch?name=a+b")
    command = page.locator(".wait code", has_text="batchrunner retry").inner_text()
    _, *words = shlex.split(command.replace("NAME", "right"))
    project.cli(*words, env={"BATCHRUNNER_DB": "elsewhere.db"})
    assert [result["model"] for result in queue.results()] == ["right", "m"]


def test_a_budget_says_when_it_renews(page, project, queue, provider):
    prices = "[prices.m]\ninput = 0\noutput = 100000\n"
    project.write("batchrunner.toml", f"{prices}[budget]\nmax_cost_per_day = 1.5")
    provider.default = lambda seen: Say(output_tokens=9)
    submit(queue, 2, max_tokens=10)
    queue.run()
    page.goto("/batch?name=a+b")
    expect(page.locator(".wait")).to_contain_text("Waiting on a budget until")
    expect(page.locator(".wait")).to_contain_text("max_cost_per_day")
    expect(page.locator(".wait button")).to_have_count(0)
    assert until(page).time() == datetime.min.time()


def test_a_burst_of_first_answers_is_not_taken_for_the_rate(page, queue, provider):
    go = threading.Event()
    provider.default = lambda seen: Say(hold=go if int(seen.prompt) >= 3 else None)
    submit(queue, 6)
    run = queue.start()
    try:
        page.goto("/batch?name=a+b")
        expect(page.get_by_role("link", name="3 succeeded")).to_be_visible()
        refresh(page)
        expect(page.locator("#progress dd")).to_contain_text(["50%", UNKNOWN, UNKNOWN, UNKNOWN])
    finally:
        go.set()
        run.wait()


@pytest.fixture
def uploaded(queue, monkeypatch):
    """Three jobs that stay at a provider which is shaped like Mistral."""
    monkeypatch.setenv("KEY", "test-key-123")
    with closing(BatchProvider()) as provider:
        configure(provider, "mistral")
        provider.running = False
        submit(queue, 3, via="batch")
        queue.run(no_wait=True)
        yield provider


def test_an_upload_is_shown_with_a_way_to_stop_waiting(page, server, project, queue, uploaded):
    (upload,) = queue.status().batches[0].uploads
    assert [upload.id] == list(uploaded.batches)
    page.goto("/")
    expect(page.locator("main")).to_contain_text(upload.warning.split("`")[0])
    page.get_by_role("link", name="1 upload").click()
    cells = [upload.id, upload.state, "m on default", "3", "0", "0", re.compile(r"\d"), "UTC"]
    expect(page.locator("#uploads td")).to_contain_text(cells)
    page.set_viewport_size({"width": 375, "height": 1400})
    expect(page.locator("#uploads time")).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_text("No worker is on this batch, to collect")).to_be_visible()

    figures = metrics_of(server)

    def figure(name, *more):
        return figures[(name, *sorted(["a b", upload.id, "default", "m", *more]))]

    assert figure("upload_info", upload.state) == 1
    assert figures[("uploads", *sorted(["a b", upload.state]))] == 1
    assert [figure("upload_jobs", part) for part in ("waiting", "done", "failed")] == [3, 0, 0]
    assert figure("upload_deadline_timestamp_seconds") == upload.deadline.timestamp()
    assert figure("upload_age_seconds") > 0

    project.cli(*shlex.split(page.locator(".uploaded code").inner_text())[1:])
    expect(page.get_by_role("link", name="3 succeeded")).to_be_visible()
    expect(page.locator("#uploads")).to_have_count(0)


def test_cancel_reaches_the_provider(page, uploaded):
    page.goto("/batch?name=a+b")
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel 3 jobs").click()
    expect(page.get_by_role("link", name="3 cancelled")).to_be_visible()
    expect(page.get_by_text("No worker is on this batch, to collect")).to_be_visible()
    assert [batch.state for batch in uploaded.batches.values()] == ["cancelling"]


@pytest.mark.both_databases
def test_a_budget_binds_a_watching_worker_until_the_page_raises_it(page, project, queue, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 100000\n")
    provider.default = lambda seen: Say(output_tokens=9)
    submit(queue, 3, max_tokens=10)
    queue.run("a b", max_cost=1.5)
    watching = queue.start(watch=True)
    try:
        page.goto("/")
        page.get_by_role("link", name="Raise the budget").click()
        expect(page.locator("#budget")).to_contain_text("$0.90 of $1.50 spent")
        page.get_by_label("Dollars in all").fill("5")
        refresh(page)
        assert len(provider.seen) == 1
        page.get_by_role("button", name="Set the budget").click()
        project.wait_for("select count(output) from results", [(3,)])
        refresh(page)
        expect(page.locator("#budget")).to_contain_text("$2.70 of $5.00 spent")
        expect(page.locator(".wait")).to_have_count(0)
    finally:
        watching.stop()
        watching.wait()
