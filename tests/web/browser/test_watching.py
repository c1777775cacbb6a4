import shlex
import threading
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from batchrunner import Queue
from tests.support.provider import Say, error
from tests.web.browser.conftest import press, refresh
from tests.web.conftest import STORY

MARKUP = "</textarea><img src=x onerror=\"document.title='run'\"><b>`bold`</b> &amp; {{ 7 * 7 }}"


def test_watch_a_run_finish(page, server, queue, provider):
    go = threading.Event()
    provider.default = lambda seen: Say(hold=go)
    queue.submit([{"prompt": str(n)} for n in range(5)], batch="b")
    run = queue.start()
    try:
        provider.wait_until(lambda: provider.in_flight == 5)
        assert len(queue.browse(status="running").results) == 5
        page.goto("/")
        expect(page.locator("#workers tbody tr")).to_have_count(1)
        page.get_by_role("link", name="5 running").click()
        page.get_by_text("Download").click()
        page.get_by_role("link", name="CSV").focus()
    finally:
        go.set()
        run.wait()

    expect(page.get_by_role("link", name="5 succeeded")).to_be_visible()
    expect(page.get_by_text("No jobs match.")).to_be_visible()
    expect(page.locator("#cancel")).to_have_count(0)
    expect(page.get_by_role("link", name="CSV")).to_be_focused()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "b.csv"

    server.close()
    expect(page.get_by_text("stopped updating")).to_be_visible()


def test_continue_a_cut_job(page, queue, mixed):
    page.goto("/batch?name=b")
    expect(page.locator("#tokens")).to_contain_text("limit 20")
    page.keyboard.press("/")
    page.keyboard.type("sentence 1")
    press(page, "Enter")
    expect(page.locator("#list tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Continue 1 cut job").click()
    expect(page.get_by_text("Queued 1 job.")).to_be_visible()
    page.get_by_role("link", name="cut", exact=True).click()
    expect(page.locator("#ending")).to_contain_text("Queued")

    queue.run()
    expect(page.locator("#ending")).to_contain_text("Succeeded")
    assert page.locator("#answer").text_content() == STORY
    expect(page.locator(".seam")).to_have_count(len(queue.job("cut").calls) - 1)


def test_markup_stays_text_on_a_narrow_screen(page, queue, provider):
    answer = f"\n{MARKUP}{'w' * 300}"
    provider.default = lambda seen: Say(answer, reasoning=MARKUP, output_tokens=20)
    row = {"id": f"../{MARKUP}#?", "prompt": MARKUP, "note": MARKUP}
    queue.submit([row], batch="<img src=x>/..", max_tokens=20)
    queue.run()
    page.set_viewport_size({"width": 360, "height": 700})

    page.goto("/")
    for link, text in [("h2 a", "<img src=x>"), ("#list a", MARKUP), ("#review", MARKUP)]:
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        with page.expect_navigation():
            page.click(link)
    assert page.locator("#answer").text_content() == page.input_value("textarea") == answer
    press(page, "a")
    expect(page.locator(".callout.running")).to_contain_text("Approved ../</textarea><img")
    assert [result["output"] for result in queue.results()] == [answer]


@pytest.mark.parametrize("token", ["s3cret"])
def test_sign_in_then_cancel_and_resume(page, queue, provider):
    queue.submit([{"prompt": "p"}], batch="b")
    page.goto("/batch?name=b")
    page.fill("#token", "wrong")
    press(page, "Enter")
    expect(page.get_by_text("That is not the token.")).to_be_visible()
    assert page.reload().status == page.goto(page.url).status == 401
    page.fill("#token", "s3cret")
    press(page, "Enter")
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel 1 job").click()
    expect(page.get_by_role("link", name="1 cancelled")).to_be_visible()
    page.get_by_role("button", name="Resume 1 cancelled job").click()
    expect(page.get_by_role("link", name="1 queued")).to_be_visible()


def test_a_copied_fix_acts_on_its_own_job_in_this_database(page, project, queue, provider):
    provider.default = lambda seen: STORY
    rows = [{"id": "-it's", "prompt": "p"}, {"id": "other", "prompt": "p"}]
    for batch in ("a b", "c"):
        queue.submit(rows, batch=batch, model=["x", "y"], max_tokens=20)
    queue.run()
    page.goto("/job?batch=a+b&id=-it's&variant=y")
    _, *words = shlex.split(page.locator("#ending code").first.inner_text())
    project.cli(*words, env={"BATCHRUNNER_DB": "elsewhere.db"})
    queued = [(r["batch"], r["custom_id"], r["variant"]) for r in queue.results(status="queued")]
    assert queued == [("a b", "-it's", "y")]


def test_a_refusal_names_the_signal_that_marked_it(page, queue, provider):
    signals = {
        "(the reply is marked as a refusal)": Say("", refusal="I will not."),
        "(finish reason content_filter)": Say("Well", finish_reason="content_filter"),
        "(HTTP 400: Flagged.)": error(400, "Flagged.", "content_policy_violation"),
    }
    provider.default = lambda seen: signals[seen.prompt]
    queue.submit([{"id": signal, "prompt": signal} for signal in signals], batch="b")
    queue.run()
    for signal in signals:
        page.goto(f"/job?{urlencode({'id': signal})}")
        expect(page.locator("#ending")).to_contain_text(f"refused {signal}.")


def test_a_server_that_hangs_is_not_taken_for_live(page, mixed):
    page.goto("/batch?name=b#jobs")
    unanswered = []
    page.route("**/batch?*", lambda route: unanswered.append(route))
    refresh(page)
    page.clock.run_for(4000)
    expect(page.get_by_text("The server is not answering.")).to_be_in_viewport()
    unanswered[0].continue_()
    expect(page.locator("#stale")).to_be_hidden()


def test_a_deleted_or_replaced_database_is_not_taken_for_live(page, db, mixed):
    def replace(*batches):
        for file in Path(db).parent.glob("batchrunner.db*"):
            file.unlink()
        for batch in batches:
            with Queue() as other:
                other.submit([{"prompt": "p"}], batch=batch)
        refresh(page)

    page.goto("/")
    replace("new")
    expect(page.locator("#batches h2")).to_have_text("new")
    replace()
    expect(page.locator("#stale")).to_contain_text("There is no batchrunner database")


def test_an_error_is_found_by_its_words_and_the_filters_outlast_a_visit(page, queue, provider):
    provider.script("bad", error(400, "Unknown parameter: flavour"))
    queue.submit([{"id": name, "prompt": name} for name in ("good", "bad")], batch="b")
    queue.run()
    page.goto("/batch?name=b&status=failed&search=FLAVOUR")
    page.get_by_role("link", name="bad", exact=True).click()
    page.get_by_role("link", name="b", exact=True).click()
    expect(page.get_by_label("Status")).to_have_value("failed")
    expect(page.get_by_label("Search")).to_have_value("FLAVOUR")
    expect(page.locator("#list tbody tr")).to_have_count(1)


def test_after_back_the_filters_agree_with_the_list(page, mixed):
    page.goto("/batch?name=b")
    page.get_by_label("Status").select_option("refused")
    page.get_by_label("Search").fill("refused")
    press(page, "Enter")
    page.go_back()
    expect(page.locator("#list tbody tr")).to_have_count(8)
    expect(page.get_by_label("Status")).to_have_value("")
    expect(page.get_by_label("Search")).to_have_value("")


@pytest.mark.parametrize("length", [1, 90])
def test_menus_open_on_the_screen(page, queue, provider, length):
    queue.submit([{"prompt": "p"}], batch="n" * length)
    page.goto(f"/batch?name={'n' * length}")
    for width in (375, 641, 768):
        page.set_viewport_size({"width": width, "height": 800})
        for menu in ("#download", "#cancel"):
            page.click(f"{menu} summary")
            expect(page.locator(f"{menu} > div")).to_be_in_viewport(ratio=0.99)
            page.keyboard.press("Tab")
            page.keyboard.press("Escape")
            expect(page.locator(f"{menu} summary")).to_be_focused()


def test_a_downloads_warning_goes_with_the_next_download(page, queue, provider):
    provider.default = lambda seen: "x" * 40_000
    queue.submit([{"prompt": "p"}], batch="b")
    queue.run()
    page.goto("/batch?name=b")
    for label, warnings in [("Excel", 1), ("JSON Lines", 0)]:
        page.click("#download summary")
        with page.expect_download():
            page.get_by_role("link", name=label).click()
        assert label == "Excel" or not page.get_by_text("At the last download").count()
        page.reload()
        expect(page.get_by_text("At the last download")).to_have_count(warnings)
