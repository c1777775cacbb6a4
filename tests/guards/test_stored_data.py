"""A database that a release wrote opens whole, and its work goes on from where it stopped."""

from contextlib import closing
from itertools import count
from typing import get_args

import pytest

from batchrunner.core.job import Status
from batchrunner.store import history
from tests.guards import scenario
from tests.guards.releases import FIXTURES, public_rows, restore, restore_uploads
from tests.guards.scenario import STORY
from tests.support.batch_provider import BatchProvider

pytestmark = [pytest.mark.both_databases, pytest.mark.no_tables]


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
    assert sum(batch.usage.calls for batch in batches) == sum(
        call.get("via") != "reused" for call in released["calls"]
    )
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
    report = queue.run(["ended", "stopped", "crashed", "waiting"], max_cost=1)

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


def endings(queue):
    shown = ("status", "reason", "output", "partial_output", "doubts")
    ended = (result for result in queue.results() if result["reason"])
    return {(r["batch"], r["custom_id"]): [r[name] for name in shown] for r in ended}


def test_its_verdicts_can_be_undone_and_passed_again(released, project, queue):
    before = endings(queue)
    decided = {
        job: ending for job, ending in before.items() if ending[1] in ("approved", "discarded")
    }
    for (batch, id), (_, reason, output, *_) in decided.items():
        assert queue.undo(id, batch=batch) == 1
        job = queue.job(id, batch=batch)
        assert job.result["reason"] == ("check_failed" if id == "overruled" else "stop_at_limit")
        assert job.result["partial_output"] == job.calls[-1].text
        if reason == "approved":
            queue.approve(id, batch=batch, text=output if id == "corrected" else None)
        else:
            queue.discard(id, batch=batch)
    assert len(decided) >= 2
    assert endings(queue) == before


def test_every_ending_follows_from_its_history(released, project, provider, queue):
    scenario.furnish(project, in_stock=0)
    before = endings(queue)
    ended = [row["job_id"] for row in released["results"] if row["reason"]]
    with queue._database.write() as connection:
        assert history.withdraw(connection, ended) == history.restore(connection, ended)
    queue.run("ended")  # the first format stored no judgements

    assert endings(queue) == before
    assert provider.seen == []


def test_an_open_upload_is_collected_and_a_pause_stands(project, queue, monkeypatch):
    restore(project, release := FIXTURES / "c021033")
    scenario.furnish(project, in_stock=0)
    with closing(BatchProvider()) as provider:
        monkeypatch.setenv("LLM_BASE_URL", provider.url)
        provider._ids = count(100)
        restore_uploads(project, release, provider)
        provider.script("line 2", STORY)

        assert [wait.kind for wait in queue.status("paused").batches[0].waits] == ["paused"]
        queue.retry("uploaded", reason="cancelled")
        assert queue.run("uploaded", max_cost=1).exit_status == 0

    assert [r["output"] for r in queue.results("uploaded")] == [
        "Answer to line 1",
        STORY,
        "Answer to cancelled line",
    ]
    assert [seen.prompt for seen in provider.sold if not seen.so_far] == []
    assert queue.job("scored").result["confidence"] == 0.75
