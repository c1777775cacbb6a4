"""A database that a release wrote opens whole, and its work goes on from where it stopped."""

from typing import get_args

import pytest

from batchrunner.core.job import Status
from tests.guards import scenario
from tests.guards.releases import public_rows
from tests.guards.scenario import STORY

pytestmark = pytest.mark.both_databases


def test_every_released_column_is_unchanged(released, project, queue):
    assert {row["status"] for row in released["results"]} == set(get_args(Status))
    assert {row["kind"] for row in released["calls"]} >= {
        "first",
        "continuation",
        "expansion",
        "turn",
    }

    batches = queue.status().batches

    assert public_rows(project, like=released) == released
    assert sum(batch.usage.calls for batch in batches) == len(released["calls"])
    for row in released["results"]:
        job = queue.job(row["custom_id"], batch=row["batch"], variant=row["variant"])
        assert (job.result["output"], len(job.calls)) == (row["output"], row["call_count"])


def test_the_same_files_are_still_the_same_jobs(released, project, provider, queue):
    for arguments in scenario.furnish(project, in_stock=35):
        queue.submit(**arguments)

    assert public_rows(project, like=released) == released


def test_it_runs_to_its_end_and_buys_no_stored_piece_again(released, project, provider, queue):
    scenario.furnish(project, in_stock=0)  # so that a tool that ran again would show
    chains = ("stopped chain", "crashed chain", "cut")
    for prompt in chains:
        provider.script(prompt, STORY)
    paid_for = {prompt: "".join(queue.job(prompt).pieces) for prompt in chains}

    queue.retry("ended", on_length="continue")
    report = queue.run(max_cost=1)

    assert report.statuses == {"succeeded": 6}
    assert {seen.prompt for seen in provider.seen} == {*chains, "crashed tool", "waiting"}
    for prompt, pieces in zip(chains, (2, 2, 1), strict=True):
        assert len(paid_for[prompt]) > 200 * (pieces - 1)
        assert provider.asked(prompt)[0].so_far == paid_for[prompt].rstrip()
        assert queue.job(prompt).result["output"] == STORY
    [turn] = provider.asked("crashed tool")
    assert turn.body["messages"][-1]["content"] == "35"
    assert ["data:image/gif" in str(seen.body) for seen in provider.asked("waiting")] == [True] * 2

    now = public_rows(project, like=released)
    assert [call for call in released["calls"] if call not in now["calls"]] == []
    changed = {row["custom_id"] for row in released["results"] if row not in now["results"]}
    assert len(changed - {*chains, "crashed tool"}) == 1  # the waiting row, whose id is a hash
