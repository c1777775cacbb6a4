"""Answers that a release stored, with no key."""

import pytest

from tests.guards import scenario
from tests.guards.releases import FIXTURES, restore

pytestmark = pytest.mark.no_tables

# The first piece of `chained` is reused. The attempt of `retried` that passed is its own request.
BOUGHT = {"tool", "discarded", "cancelled", "chained"}


@pytest.fixture
def submit(project, provider, queue):
    restore(project, FIXTURES / "2baf3b0")
    scenario.furnish(project, in_stock=35)
    return lambda **how: queue.submit("ended.jsonl", **{"max_tokens": 50, **how})


@pytest.mark.both_databases
def test_they_are_reused_where_their_request_is_certain(submit, queue, provider, ended):
    assert submit(batch="again", reuse=True).reusable == 9
    queue.run("again")

    bought = {seen.prompt for seen in provider.seen}
    assert bought == BOUGHT
    old, new = ended("ended"), ended("again")
    assert {id: new[id] for id in old.keys() - bought} == {
        id: old[id] for id in old.keys() - bought
    }


def test_they_are_keyed_before_their_requests_are_replaced(submit, queue, provider):
    submit(model="other", on_conflict="replace")
    submit(on_conflict="replace", reuse=True)
    queue.run("ended")
    assert {seen.prompt for seen in provider.seen} == BOUGHT
