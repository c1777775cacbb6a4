"""A batch that is not moving says why, until when, and what helps."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.provider import Say, error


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
