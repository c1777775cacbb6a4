"""Leaving uploads at a provider, hurrying them, cancelling them and deleting their jobs."""

import asyncio
import signal
import threading
from datetime import timedelta

import pytest

from batchrunner import UsageError
from batchrunner.worker.uploads.source import Uploads
from tests.support.provider import error
from tests.uploads.helpers import (
    SHAPES,
    configure,
    endings,
    leave_at_provider,
    once_each,
    statuses,
    submit,
)


def test_cron_finishes_a_batch_by_the_command(server, project):
    server.running = False
    project.write("reviews.csv", "id,text\n1,good\n2,bad\n")
    project.cli("submit", "reviews.csv", "--template", "Is {{text}} ok?", "--via", "batch")

    assert project.cli("run", "--no-wait", "-q", status=5).stderr == ""

    (batch_id,) = server.batches
    assert project.sql("select status from results") == [("running",)] * 2
    assert batch_id in project.cli("status").stdout
    server.running = True
    server.look(batch_id)
    project.cli("run", "--no-wait", "-q")
    assert project.sql("select output from results where custom_id = '1'") == [
        ("Answer to Is good ok?",)
    ]


def test_no_wait_runs_live_jobs_to_their_end_and_5_lies_between_4_and_3(server, queue):
    server.running = False
    server.script("bad", error(400))
    submit(queue, 2)
    submit(queue, ["good", "bad"], batch="live", via="live")

    report = queue.run(no_wait=True)

    assert (report.exit_status, report.uploaded) == (5, 2)
    assert report.statuses == {"succeeded": 1, "failed": 1}
    server.script("held", error(401))
    submit(queue, ["held"], batch="held", via="live")
    assert queue.run(no_wait=True).exit_status == 4


def test_no_wait_stays_for_jobs_that_another_worker_has_yet_to_upload(server, queue, monkeypatch):
    server.running, claimed, go_on = False, threading.Event(), threading.Event()
    prepare = Uploads.prepare

    async def slowly(*given):
        claimed.set()
        await asyncio.to_thread(go_on.wait, 60)
        return await prepare(*given)

    monkeypatch.setattr(Uploads, "prepare", slowly)
    submit(queue, 1)
    with queue.start(no_wait=True) as first:
        assert claimed.wait(60)
        with queue.start(no_wait=True) as second:
            so_far = second.wait(0.5)
            go_on.set()
            ends = [run.wait().exit_status for run in (first, second)]

    assert (so_far.exit_status, ends) == (None, [5, 5])


def test_ctrl_c_leaves_uploads_running_and_says_so(server, queue, project):
    server.running = False
    submit(queue, 2)
    worker = project.spawn("run")
    server.wait_until(lambda: server.count("get"))

    worker.send_signal(signal.SIGINT)

    assert "Left 2 jobs at a provider's Batch API" in worker.communicate(timeout=100)[1]
    assert (worker.returncode, server.count("cancel")) == (4, 0)


@pytest.mark.parametrize(("name", "warned"), [("openai", False), ("mistral", True)])
def test_status_shows_an_upload(name, warned, server, queue):
    configure(server, name)
    batch = leave_at_provider(queue, server, 3)
    server.run_lines(batch, 2)
    queue.run(no_wait=True)

    (upload,) = queue.status().batches[0].uploads

    assert (upload.id, upload.jobs, upload.done, upload.failed) == (batch.id, 3, 2, 0)
    assert upload.state == ("RUNNING" if warned else "in_progress")
    assert round((upload.deadline - upload.created_at) / timedelta(hours=1)) == 24
    assert ("keeps results for only 24 hours" in (upload.warning or "")) == warned
    assert statuses(queue) == {"running": 3}


@pytest.mark.parametrize("name", SHAPES[:3])
def test_live_after_sends_only_the_rest_live(name, server, queue, project):
    configure(server, name)
    server.run_lines(leave_at_provider(queue, server, 5), 3)
    assert queue.run(no_wait=True, live_after=3600).exit_status == 5

    report = queue.run(live_after=0)

    assert (report.statuses, server.bought) == ({"succeeded": 5}, once_each(3))
    assert sorted(seen.prompt for seen in server.seen) == ["p3", "p4"]
    assert (
        project.sql("select via from calls order by job_id") == [("batch",)] * 3 + [("live",)] * 2
    )


@pytest.mark.both_databases
def test_cancel_keeps_what_was_paid_for(server, queue):
    batch = leave_at_provider(queue, server, 3)
    server.run_lines(batch, 2)

    assert queue.cancel("b") == 3

    assert batch.state == "cancelling"
    assert queue.run().usage.calls == 2
    assert set(endings(queue).values()) == {("cancelled", "cancelled")}
    assert queue.job("p0").result["partial_output"] == "Answer to p0"
    server.running = True
    queue.retry("b", reason="cancelled")
    assert queue.run().statuses == {"succeeded": 3}
    assert (server.bought, server.files) == (once_each(3), {})


def test_a_job_that_is_retried_before_its_line_is_collected_waits_for_it(server, queue):
    server.run_lines(leave_at_provider(queue, server, 3), 2)
    queue.cancel("b")
    queue.retry("b", reason="cancelled")
    server.running = True

    assert queue.run().statuses == {"succeeded": 3}
    assert server.bought == once_each(3)


def test_a_job_that_is_retried_live_is_held_with_the_upload_that_has_its_line(server, queue):
    leave_at_provider(queue, server, 2)
    queue.cancel("b")
    queue.retry("b", reason="cancelled", via="live")
    server.fail("get", error(401))

    assert queue.run().exit_status == 4

    assert (queue.run().statuses, len(server.seen)) == ({"succeeded": 2}, 2)


@pytest.mark.both_databases
def test_replacing_uploaded_jobs_cancels_the_upload(server, queue):
    batch = leave_at_provider(queue, server, 2)
    submit(queue, 2, via="live", system="Be brief.", on_conflict="replace")

    assert queue.run(no_wait=True).statuses == {"succeeded": 2}
    assert (batch.state, len(server.seen)) == ("cancelled", 2)


def test_live_after_also_hurries_jobs_that_wait_for_an_equal_line(server, queue):
    server.running = False
    queue.submit([{"id": name, "prompt": "same"} for name in "ab"], via="batch", reuse=True)
    queue.run(no_wait=True)

    assert queue.run(live_after=0).statuses == {"succeeded": 2}
    assert (server.sizes, len(server.seen)) == ([1], 1)


@pytest.mark.parametrize(("name", "sizes"), [("openai", [4, 1]), ("gemini", [4])])
def test_cancelling_one_job_loses_no_other(name, sizes, server, queue):
    """Gemini gives nothing back of a cancelled batch, so there it is left to run."""
    configure(server, name)
    server.run_lines(leave_at_provider(queue, server, 4), 2)

    queue.cancel("b", id="p3")
    server.running = True

    assert (queue.run().statuses, server.sizes) == ({"succeeded": 3}, sizes)
    assert max(server.bought.values()) == 1
    assert [len(queue.job(f"p{n}").calls) for n in range(3)] == [1, 1, 1]


@pytest.mark.both_databases
def test_delete_cancels_first_and_a_run_clears_up(server, queue, project):
    batch = leave_at_provider(queue, server, 3)
    server.run_lines(batch, 1)

    assert queue.delete("b") == 3

    assert batch.state == "cancelling"
    assert (queue.run().usage.calls, server.files) == (1, {})
    assert project.sql("select count(*) from batchrunner_lines") == [(0,)]


def test_delete_does_nothing_while_an_upload_cannot_be_cancelled(server, queue):
    batch = leave_at_provider(queue, server, 3)
    server.fail("cancel", error(401))

    with pytest.raises(UsageError, match=f"{batch.id} could not be cancelled.*nothing was deleted"):
        queue.delete("b")

    assert statuses(queue) == {"running": 3}
