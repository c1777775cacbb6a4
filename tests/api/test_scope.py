"""Which jobs a call names."""

import pytest

from batchrunner import UsageError


@pytest.fixture(autouse=True)
def compared(queue):
    queue.submit([{"id": "a", "prompt": "p"}], model=["x", "y"])


def statuses(queue):
    return [result["status"] for result in queue.results()]


@pytest.mark.parametrize("method", ["run", "retry", "cancel", "delete", "approve", "discard"])
def test_an_empty_list_of_batches_never_means_all(queue, method):
    with pytest.raises(UsageError, match="list of batches is empty"):
        getattr(queue, method)(batch=[])
    assert statuses(queue) == ["queued", "queued"]


def test_one_variant_can_be_cancelled_and_retried(queue, project):
    project.cli("cancel", "--id", "a", "--variant", "y")
    assert statuses(queue) == ["queued", "cancelled"]
    queue.cancel()
    project.cli("retry", "--id", "a", "--variant", "x")
    assert statuses(queue) == ["queued", "cancelled"]


def test_a_wrong_variant_is_named(queue):
    with pytest.raises(UsageError, match="no job 'a' with the variant 'z'"):
        queue.job("a", variant="z")
