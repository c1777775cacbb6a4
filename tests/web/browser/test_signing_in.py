from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.web.browser.conftest import press, refresh
from tests.web.conftest import Server


@pytest.fixture(autouse=True)
def one_job(queue, provider):
    queue.submit([{"prompt": "p"}], batch="b")


def sign_in(page, server):
    page.fill("#token", server.token)
    press(page, "Enter")


def test_the_link_leaves_no_token_in_the_address(page, server):
    page.context.clear_cookies()
    page.goto(f"/?token={server.token}")
    expect(page).to_have_url("/")
    assert page.reload().status == 200


def test_after_a_restart_an_open_tab_says_to_sign_in(page, server, queue):
    page.goto("/batch?name=b#jobs")
    server.close()
    with closing(Server(queue, None, server.port)):
        refresh(page)
        page.get_by_role("link", name="Sign in again").click()
        sign_in(page, server)
        expect(page).to_have_url("/batch?name=b#jobs")

        page.context.clear_cookies()
        page.get_by_text("Cancel", exact=True).click()
        page.get_by_role("button", name="Cancel 1 job").click()
        expect(page.get_by_role("alert")).to_contain_text("was not done")
        sign_in(page, server)
        expect(page.locator("#notice")).to_contain_text("was not done. Do it again")
        expect(page.get_by_role("link", name="1 queued")).to_be_visible()


def test_signing_in_for_a_download_leads_on_to_its_batch(page, server):
    page.context.clear_cookies()
    page.goto("/download?batch=b&format=csv")
    page.fill("#token", server.token)
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "b.csv"
    expect(page.locator("h1")).to_have_text("b")
