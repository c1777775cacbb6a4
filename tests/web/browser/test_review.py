import pytest
from playwright.sync_api import expect

from tests.web.browser.conftest import press

pytestmark = pytest.mark.usefixtures("mixed")


def shows(page, name):
    expect(page.locator("#answer")).to_have_text(f"Doubtful {name}")


def decide(page, key):
    """Pass a verdict as a person would, who has taken a moment to read."""
    page.clock.run_for(1000)
    press(page, key)


def correct(page, words):
    page.keyboard.press("c")
    page.keyboard.type(words)


def outputs(queue):
    return [r["output"] or r["reason"] for r in queue.results()][-3:]


def test_review_from_the_keyboard(page, queue):
    page.goto("/review")
    expect(page.locator(".callout:visible")).to_contain_text("used its whole output limit")
    for key, shown in [("j", "doubt2"), ("k", "doubt1"), ("j", "doubt2"), ("d", "doubt3")]:
        decide(page, key)
        shows(page, shown)
    page.keyboard.press("c")
    page.keyboard.type(", and\nadded to")
    decide(page, "Control+Enter")
    expect(page.locator("#answer")).to_have_text("Doubtful doubt1")
    decide(page, "a")
    expect(page.get_by_text("Nothing to review")).to_be_visible()

    assert [(r["reason"], r["output"]) for r in queue.results()][-3:] == [
        ("approved", "Doubtful doubt1"),
        ("discarded", None),
        ("approved", "Doubtful doubt3, and\nadded to"),
    ]


def test_a_text_belongs_to_one_job(page, queue):
    page.goto("/review")
    correct(page, " mended")
    decide(page, "Control+Enter")
    page.go_back()
    expect(page.locator("#ending")).to_contain_text("Succeeded: corrected")
    expect(page.locator("#answer")).to_have_text("Doubtful doubt1 mended")
    page.go_forward()
    correct(page, " too")
    decide(page, "Control+Enter")
    assert outputs(queue) == ["Doubtful doubt1 mended", "Doubtful doubt2 too", "stop_at_limit"]


def test_a_second_press_passes_no_second_verdict(page, queue):
    page.goto("/review")
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    press(page, "a")
    for _ in range(3):
        page.clock.run_for(400)
        page.keyboard.press("a")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    decide(page, "d")
    assert outputs(queue) == ["Doubtful doubt1", "discarded", "stop_at_limit"]


def test_u_undoes_the_last_verdict(page, queue):
    page.goto("/review")
    press(page, "d")
    press(page, "j")
    press(page, "u")
    shows(page, "doubt1")
    correct(page, " mended")
    decide(page, "Control+Enter")
    press(page, "u")
    assert outputs(queue) == ["stop_at_limit"] * 3
    expect(page.locator("textarea")).to_have_value("Doubtful doubt1 mended")

    queue.approve(["doubt1", "doubt2"])
    page.goto("/review")
    press(page, "a")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    press(page, "u")
    shows(page, "doubt3")


@pytest.mark.parametrize("token", ["s3cret"])
def test_a_correction_outlasts_a_reload_a_skip_and_being_signed_out(page, queue):
    def sign_in():
        page.fill("#token", "s3cret")
        press(page, "Enter")

    page.goto("/review?id=doubt2")
    sign_in()
    correct(page, " mended")
    page.reload()
    press(page, "j")
    expect(page.locator("textarea")).to_have_value("Doubtful doubt3")
    press(page, "k")
    page.keyboard.press("a")  # the original is out of sight, so this must not approve it
    page.context.clear_cookies()
    decide(page, "Control+Enter")
    sign_in()
    decide(page, "Control+Enter")
    assert outputs(queue) == ["stop_at_limit", "Doubtful doubt2 mended", "stop_at_limit"]


def test_a_correction_can_be_dropped(page):
    page.goto("/review")
    correct(page, " mended")
    page.get_by_role("button", name="Drop my changes").click()
    page.reload()
    expect(page.locator("#answer")).to_be_visible()


def test_after_going_back_review_goes_on_from_there(page):
    page.goto("/review")
    for key in "jjka":
        decide(page, key)
    shows(page, "doubt3")


def test_the_end_of_a_long_correction_stays_above_the_save_bar(page):
    page.set_viewport_size({"width": 375, "height": 600})
    page.goto("/review")
    page.keyboard.press("c")
    page.keyboard.insert_text("A line.\n" * 100)
    page.keyboard.type("\n\nx")
    text, bar = page.locator("textarea"), page.locator("#correction .strip")
    expect(text).to_be_in_viewport(ratio=0.99)
    expect(bar).to_be_in_viewport(ratio=0.99)
    box = text.bounding_box()
    assert box["y"] + box["height"] <= bar.bounding_box()["y"] + 1
    assert text.evaluate("t => t.scrollHeight - t.scrollTop - t.clientHeight") < 20  # its padding


def test_a_person_answers_for_a_failed_job_and_the_job_says_so(page, queue):
    cut = queue.job("cut").result["partial_output"]
    page.goto("/job?id=cut")
    with page.expect_navigation():
        page.get_by_role("link", name="Answer it yourself").click()
    expect(page.locator("#verdicts button")).to_have_text(["Correct c"])
    correct(page, " The end.")
    decide(page, "Control+Enter")
    expect(page.locator("#ending")).to_contain_text("Succeeded: corrected")
    expect(page.locator("#answer")).to_have_text(f"{cut} The end.")
    expect(page.locator(".own .text")).to_have_text(cut)
    page.evaluate("sessionStorage.clear()")  # as in somebody else's browser
    press(page, "u")
    expect(page.locator("textarea")).to_have_value(f"{cut} The end.")
    assert queue.job("cut").result["reason"] == "output_limit"


def test_an_answer_that_failed_a_check_is_approved_as_it_is(page, queue, provider):
    provider.script("checked", "No digits.")
    queue.submit([{"id": "checked", "prompt": "checked"}], batch="b", checks=[{"pattern": r"\d"}])
    queue.run()
    page.goto("/job?id=checked")
    with page.expect_navigation():
        page.click("#review")
    decide(page, "a")
    expect(page.locator("#ending")).to_contain_text("Succeeded: approved")
    assert queue.job("checked").result["output"] == "No digits."


def test_the_second_of_two_reviewers_is_told_and_keeps_their_text(page, queue):
    page.goto("/review")
    correct(page, " mine")
    queue.approve("doubt1", text="Theirs.")
    decide(page, "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("Somebody else decided on doubt1 first")
    expect(page.locator("textarea")).to_have_value("Doubtful doubt1 mine")
    expect(page.locator("#answer")).to_be_visible()
    assert outputs(queue)[0] == "Theirs."
    decide(page, "Control+Enter")
    assert outputs(queue)[0] == "Doubtful doubt1 mine"


def test_typed_text_outlasts_another_tabs_correction_and_an_undo(page, queue):
    page.goto("/review")
    correct(page, " mine")
    queue.approve("doubt1", text="Theirs.")
    page.reload()
    expect(page.locator("#answer")).to_be_visible()
    expect(page.locator("#answer")).to_have_text("Theirs.")
    expect(page.get_by_role("alert")).to_contain_text("changed since you typed")
    press(page, "u")
    expect(page.locator("textarea")).to_have_value("Doubtful doubt1 mine")
    page.get_by_role("button", name="Use this text").click()
    expect(page.locator("textarea")).to_have_value("Theirs.")
    page.keyboard.press("Control+z")
    decide(page, "Control+Enter")
    assert outputs(queue)[0] == "Doubtful doubt1 mine"
