"""The reference is current and whole, and the manual's links lead somewhere."""

import re
from contextlib import closing
from typing import get_args

import pytest

from batchrunner import Queue
from batchrunner.answer.reasons import REASONS
from batchrunner.core.job import Status
from scripts import reference
from tests.manual.reader import ROOT
from tests.support.provider import Say, error

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def text(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def missing(names, page):
    return [name for name in names if not re.search(rf"[`.]{name}[`(]", text(page))]


def test_the_page_of_commands_is_their_help():
    assert text("commands.md") == reference.page(), "Run `python -m scripts.reference`."


def test_every_method_and_reason_is_described():
    assert missing([name for name in dir(Queue) if not name.startswith("_")], "python.md") == []
    assert missing(REASONS, "outcomes.md") == []


@pytest.mark.both_databases
def test_every_column_is_described_and_every_query_finds_rows(queue, provider, project):
    provider.script("long", "A long answer. " * 10)
    provider.script("bad", error(400))
    provider.script("doubted", Say("At the limit", output_tokens=20))
    rows = [{"prompt": prompt, "topic": "t"} for prompt in ("long", "bad", "doubted")]
    queue.submit(rows, batch="examples", max_tokens=20, on_length="continue", review_on=[])
    queue.run()

    *queries, _ = re.search(r"```sql\n(.*?)```", text("tables.md"), re.DOTALL)[1].split(";")
    assert len(queries) > 1
    assert [query for query in queries if not project.sql(query)] == []

    with closing(project.connect()) as connection:
        views = (connection.execute(f"select * from {view}") for view in ("results", "calls"))
        columns = [column[0] for view in views for column in view.description]
    assert missing([*columns, *get_args(Status)], "tables.md") == []


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def works(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8"))
    ]
    assert len(links) > len(PAGES)
    assert [(page.name, link) for page, link in links if not works(page, link)] == []
