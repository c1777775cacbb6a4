import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import missing

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    """For this folder only: Playwright keeps an event loop running while it is open."""
    chromium = shutil.which("chromium") or missing("Chromium")
    with sync_playwright() as playwright:
        arguments = [*QUIET.split(), "--no-first-run"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def page(browser, server, token):
    """A tab in which no script may fail, and nothing may break the content policy."""
    tab, faults = browser.new_page(base_url=server.url), []
    tab.clock.install()  # time runs as usual, and a test can skip ahead
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda asked: asked.url.startswith(server.url) or faults.append(asked.url))
    if not token:
        tab.request.get(f"/sign-in?token={server.token}", max_redirects=0)
    yield tab
    tab.close()
    assert faults == []


def press(page, key):
    """Press a key that leads to another page, and wait until that one listens for keys."""
    with page.expect_navigation():
        page.keyboard.press(key)


def refresh(page):
    """Skip to the page's next refresh."""
    with page.expect_request(lambda asked: asked.resource_type == "fetch"):
        page.clock.run_for(2000)
