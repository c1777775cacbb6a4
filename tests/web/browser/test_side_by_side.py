import re

from playwright.sync_api import expect

from tests.web.browser.conftest import press


def test_variants_side_by_side(page, queue, provider):
    provider.default = lambda seen: seen.body["model"] if seen.prompt == "differ" else "Same."
    labels = {"agree": "Same.", "differ": "small"}
    rows = [{"id": name, "prompt": name, "label": label} for name, label in labels.items()]
    queue.submit(rows, batch="b", model=["small", "large"])
    queue.run()
    page.goto("/batch?name=b")
    expect(page.locator("#list small")).to_have_text(["small", "large"] * 2)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("#agreement")).to_contain_text("1 of 2 rows")
    expect(page.locator(".compared")).to_have_count(2)

    page.get_by_label("Only those that differ").check()
    page.get_by_label("Column of right answers").fill("label")
    press(page, "Enter")
    expect(page.locator("#sides tbody tr")).to_contain_text(["2 of 2", "1 of 2"])
    answers = page.locator(".answers section")
    expect(answers).to_have_text([re.compile(r"right\s+small"), re.compile(r"wrong\s+large")])
    left, right = (one.bounding_box() for one in answers.all())
    assert left["y"] == right["y"]


def test_two_batches_side_by_side(page, queue, provider):
    provider.default = lambda seen: seen.prompt
    queue.submit([{"id": "a", "prompt": "One"}, {"id": "b", "prompt": "Alone"}], batch="first")
    queue.submit([{"id": "a", "prompt": "Two"}], batch="second")
    queue.run()
    page.goto("/compare?a=first")
    page.get_by_label("Compare with").select_option("second")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".answers section")).to_contain_text(["One", "Two", "Alone", "No job"])
