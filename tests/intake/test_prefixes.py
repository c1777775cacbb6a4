"""A long start that jobs share is stored once, and every request stays whole."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchrunner.store.prefixes import shared_starts
from tests.support.provider import error

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SADeprecationWarning")

RULES = "".join(f'Rule {n}: say "é\U0001f600".\n' for n in range(2500))
STORED = """
    SELECT (SELECT count(*) FROM batchrunner_prefixes), max(length(request)) FROM batchrunner_jobs
"""


def rows(count, start=0):
    return [{"id": n, "text": f"Review {n}"} for n in range(start, start + count)]


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("how", "prefixes"),
    [
        ({"template": "{{ text }}", "system": RULES}, 1),
        ({"template": RULES + "{{ text }}", "model": ["a", "b"]}, 2),
    ],
    ids=["a system prompt", "a template, for two models"],
)
def test_it_is_stored_once_across_transactions_and_submits(queue, project, how, prefixes):
    queue.submit(rows(90), **how)
    queue.submit(rows(1, 90), **how)

    ((count, longest),) = project.sql(STORED)
    assert (count, longest < 300) == (prefixes, True)
    (request,) = project.sql("SELECT request FROM results WHERE custom_id = '90'")[0]
    messages = (json.loads(request) if isinstance(request, str) else request)["messages"]
    assert "\n".join(m["content"] for m in messages) == RULES + "Review 90"


@pytest.mark.both_databases
def test_requests_stay_whole_through_runs_retries_and_changes(queue, project, provider):
    provider.default = lambda seen: error(400)
    queue.submit(rows(3), template="{{ text }}", system=f"A{RULES}")
    queue.run()
    queue.retry(reason="rejected", temperature=1)
    queue.run()
    queue.submit(rows(3), template="{{ text }}", system=f"B{RULES}", on_conflict="update")
    queue.run()

    sent = [seen.body["messages"][0]["content"] for seen in provider.seen]
    assert sent == [start + RULES[:-1] for start in "AAAAAABBB"]
    ((count, longest),) = project.sql(STORED)
    assert (count, longest < 300) == (1, True)


@settings(max_examples=50)
@given(st.lists(st.lists(st.sampled_from(["a" * 700, "b" * 1100, "c"]), max_size=5), max_size=8))
def test_a_text_is_in_one_group_at_most_and_begins_with_its_start(parts):
    texts = list(dict.fromkeys(map("".join, parts)))
    grouped = [(start, text) for start, group in shared_starts(texts) for text in group]
    assert all(text.startswith(start) for start, text in grouped)
    assert len({text for _, text in grouped}) == len(grouped)
