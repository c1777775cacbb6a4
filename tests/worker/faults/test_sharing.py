"""Overlapping runs, many workers, and the order in which jobs get their turn."""

from collections import Counter
from contextlib import closing

import pytest

import batchrunner
from tests.conftest import missing
from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.provider import Say
from tests.worker.faults.helpers import STORY, ended, endings, eventually, jobs

DONE = ("succeeded", "finished")


def share_a_batch(project, queue, provider, go, db):
    """Three processes, each sure to hold some jobs, buy every piece once."""
    provider.default = lambda seen: (
        STORY if go.is_set() else Say(STORY[:160], "output_limit", hold=go)
    )
    queue.submit(jobs(90, on_length="continue", max_tokens=40))
    workers = [project.spawn("run", "--db", db, "--concurrency", 5) for _ in range(3)]
    provider.wait_until(lambda: provider.in_flight == 15)
    assert {worker.pid for worker in queue.status().workers} == {w.pid for w in workers}
    go.set()

    for worker in workers:
        ended(worker, 0)
    assert {result["output"] for result in queue.results()} == {STORY}
    assert set(Counter((seen.prompt, seen.so_far) for seen in provider.seen).values()) == {1}


def test_processes_share_a_sqlite_file(project, queue, provider, go, db):
    share_a_batch(project, queue, provider, go, db)


def test_processes_share_a_batch_through_pgbouncer(project, postgres, provider, go):
    if not find_pgbouncer():
        missing("PgBouncer")
    with closing(PgBouncer(postgres)) as bouncer:
        url = bouncer.in_front_of(postgres.new_database())
        with batchrunner.Queue(url) as queue:
            share_a_batch(project, queue, provider, go, url)


@pytest.mark.both_databases
def test_exclusive_yields_only_to_a_worker_that_covers_the_same_jobs(queue, provider, go):
    provider.script("a0", Say(hold=go))
    queue.submit(jobs(1, "a"), batch="a")
    queue.submit(jobs(1, "b"), batch="b")
    runs = [queue.start("a", exclusive=True) for _ in range(3)]
    eventually(lambda: [run.wait(0).stopped_by for run in runs].count("exclusive") == 2)

    assert queue.run("b", exclusive=True).statuses == {"succeeded": 1}
    go.set()
    assert [run.wait().exit_status for run in runs] == [0, 0, 0]
    assert len(provider.seen) == 2


@pytest.mark.both_databases
@pytest.mark.no_tables
def test_watch_creates_the_database_and_takes_jobs_as_they_come(queue, provider):
    with queue.start(watch=True) as run:
        results = iter(run)
        for batch in ("one", "two"):
            queue.submit(jobs(1), batch=batch)
            assert next(results)["batch"] == batch

    assert run.wait().exit_status == 0


def test_a_run_waits_for_jobs_that_are_ready_but_locked_without_spinning(
    project, postgres, provider
):
    project.db = postgres.new_database()
    with batchrunner.Queue(project.db) as queue, project.connect() as other:
        queue.submit(jobs(2))
        other.execute("BEGIN; SELECT 1 FROM batchrunner_queue WHERE job_id = 1 FOR UPDATE")
        run = queue.start()
        eventually(lambda: endings(queue)[DONE] == 1)
        seconds = run.wait(0.5).seconds
        ((commits,),) = project.sql("select commits from batchrunner_workers")
        other.execute("ROLLBACK")

        assert run.wait().statuses == {"succeeded": 2}
        assert commits < 10 + 20 * seconds


def test_higher_priorities_go_first(queue, provider):
    queue.submit(jobs(3, "low", priority=-1) + jobs(3, "usual") + jobs(3, "high", priority=5))

    queue.run(concurrency=1)

    assert [seen.prompt for seen in provider.seen] == [
        f"{name}{n}" for name in ("high", "usual", "low") for n in range(3)
    ]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_small_new_batch_is_not_starved_by_a_huge_old_one(queue, provider, concurrency):
    provider.default = lambda seen: Say(delay=0.05)
    queue.submit(jobs(3000, "old"), batch="old")
    with queue.start(concurrency=concurrency):
        provider.wait_until(lambda: provider.seen)
        queue.submit(jobs(5, "new"), batch="new")
        provider.wait_until(lambda: provider.asked("new4"))

    assert endings(queue)["queued", None] > 0


@pytest.mark.both_databases
def test_many_priorities_run_in_order_and_fill_the_slots_together(queue, provider, go):
    provider.default = Say(hold=go)
    queue.submit([job | {"priority": n // 2} for n, job in enumerate(jobs(40))])

    with queue.start(concurrency=9) as run:
        provider.wait_until(lambda: provider.in_flight == 9)
        first = {seen.prompt for seen in provider.seen}
        go.set()
        assert run.wait().statuses == {"succeeded": 40}

    assert first == {"p30", *(f"p{n}" for n in range(32, 40))}
