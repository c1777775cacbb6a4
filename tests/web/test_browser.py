import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import missing
from tests.support.provider import Say
from tests.web.conftest import STORY

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"
MARKUP = "</textarea><img src=x onerror=\"document.title='run'\"><b>`bold`</b> &amp; {{ 7 * 7 }}"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """For this module only: Playwright keeps an event loop running while it is open."""
    chromium = shutil.which("chromium") or missing("Chromium")
    with sync_playwright() as playwright:
        arguments = [*QUIET.split(), "--no-first-run"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def page(browser, server):
    """A tab in which no script may fail, and nothing may break the content policy."""
    tab, faults = browser.new_page(base_url=server.url), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda asked: asked.url.startswith(server.url) or faults.append(asked.url))
    yield tab
    tab.close()
    assert faults == []


def press(page, key):
    """Press a key that leads to another page, and wait until that one listens for keys."""
    with page.expect_navigation():
        page.keyboard.press(key)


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


def test_review_from_the_keyboard(page, queue, mixed):
    page.goto("/review")
    expect(page.locator(".callout:visible")).to_contain_text("used its whole output limit")
    for key, shown in [("j", "doubt2"), ("k", "doubt1"), ("j", "doubt2"), ("d", "doubt3")]:
        press(page, key)
        expect(page.locator("#answer")).to_have_text(f"Doubtful {shown}")
    page.keyboard.press("c")
    page.keyboard.type(", and\nadded to")
    press(page, "Control+Enter")
    expect(page.locator("#answer")).to_have_text("Doubtful doubt1")
    press(page, "a")
    expect(page.get_by_text("Nothing to review")).to_be_visible()

    assert [(r["reason"], r["output"]) for r in queue.results()][-3:] == [
        ("approved", "Doubtful doubt1"),
        ("discarded", None),
        ("approved", "Doubtful doubt3, and\nadded to"),
    ]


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
def test_sign_in_and_cancel(page, queue, provider):
    queue.submit([{"prompt": "p"}], batch="b")
    page.goto("/batch?name=b")
    page.fill("#token", "s3cret")
    press(page, "Enter")
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel 1 job").click()
    expect(page.get_by_role("link", name="1 cancelled")).to_be_visible()
