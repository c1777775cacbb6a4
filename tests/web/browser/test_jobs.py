"""Where a job's answer came from, as its page and its batch's tell it."""

from contextlib import closing

from playwright.sync_api import expect

from tests.support.provider import Provider


def test_later_turns_and_a_reask_are_part_of_the_conversation(page, queue, provider):
    provider.script("Count.", "One.", "Two.")
    provider.script("In digits.", "None.", "42")
    queue.submit([{"id": "turns", "asks": ["Count.", "Go on."]}], batch="b", turns_field="asks")
    checked = {"checks": [{"pattern": r"\d"}], "on_check_failed": "reask"}
    queue.submit([{"id": "reask", "prompt": "In digits."}], batch="c", **checked)
    queue.run()

    page.goto("/job?id=turns")
    expect(page.locator(".turn .text:visible")).to_have_text(["Count.", "One.", "Go on.", "Two."])
    expect(page.locator("#answer")).to_have_text("Two.")
    page.goto("/job?id=reask")
    expect(page.locator(".messages h3")).to_have_text(["user", "assistant", "user"])
    expect(page.locator(".call")).to_contain_text(["Failed a check:", "re-ask"])
    expect(page.locator("#answer")).to_have_text("42")


def test_a_reused_answer_names_its_source(page, queue, provider):
    for batch in ("first", "second"):
        queue.submit([{"id": "a", "prompt": "p"}], batch=batch, reuse=True)
        queue.run()
    page.goto("/batch?name=first")
    expect(page.locator("#usage")).to_have_count(0)
    page.goto("/batch?name=second")
    expect(page.locator("#usage td")).to_contain_text(["reused", "1"])
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.locator("#ending")).to_contain_text("Reused from first/a")
    expect(page.locator(".call")).to_contain_text("reused from first/a")


def test_usage_is_divided_by_model_and_server(page, project, queue, provider):
    with closing(Provider()) as other:
        urls = {"here": provider.url, "there": other.url}
        tables = (f'[endpoints.{name}]\nbase_url = "{url}"\n' for name, url in urls.items())
        project.write("batchrunner.toml", "".join(tables))
        rows = [{"id": name, "prompt": "p", "endpoint": name, "model": name} for name in urls]
        queue.submit(rows, batch="b")
        queue.run()
    page.goto("/batch?name=b")
    assert {*page.locator("#usage td:first-child").all_inner_texts()} == {*urls, *urls.values()}
    page.goto("/job?id=there")
    expect(page.locator(".call")).to_contain_text(other.url)
