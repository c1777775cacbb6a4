"""Answers that a release stored, with no key."""

import pytest

from tests.guards import scenario
from tests.guards.releases import RELEASES, restore


@pytest.fixture
def submit(project, provider, queue):
    restore(project, RELEASES[0])
    scenario.furnish(project, in_stock=35)
    return lambda **how: queue.submit("ended.jsonl", **{"max_tokens": 50, **how})


@pytest.mark.both_databases
def test_they_are_reused_where_their_request_is_certain(submit, queue, provider, ended):
    assert submit(batch="again", reuse=True).reusable == 9
    queue.run("again")

    bought = {seen.prompt for seen in provider.seen}
    assert bought == {"tool", "discarded", "cancelled"}
    old, new = ended("ended"), ended("again")
    assert {id: new[id] for id in old.keys() - bought} == {
        id: old[id] for id in old.keys() - bought
    }


def test_they_are_keyed_before_their_requests_are_replaced(submit, queue, provider):
    submit(model="other", on_conflict="replace")
    submit(on_conflict="replace", reuse=True)
    queue.run("ended")
    assert {seen.prompt for seen in provider.seen} == {"tool", "discarded", "cancelled"}


def test_a_worker_keys_them_if_submit_knew_no_server(submit, queue, provider, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.delenv("LLM_BASE_URL")
        assert submit(batch="again", reuse=True).reusable == 0
    queue.run("again")
    assert {seen.prompt for seen in provider.seen} == {"tool", "discarded", "cancelled"}
