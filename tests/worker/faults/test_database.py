"""A database that restarts, is locked, is full, or is not what it should be."""

import resource
import sqlite3
import sys
from contextlib import closing

import pytest
from sqlalchemy.engine.default import DefaultDialect

import batchrunner
from tests.support.provider import Say
from tests.worker.faults.helpers import await_line, ended, endings, eventually, jobs

DONE = ("succeeded", "finished")
needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


def said(caplog, words):
    return any(words in str(record.msg) for record in caplog.records)


def lock(project):
    """Another program's open transaction."""
    connection = project.connect()
    on_postgres = "://" in project.db
    connection.execute("BEGIN; LOCK batchrunner_queue" if on_postgres else "BEGIN IMMEDIATE")
    return closing(connection)


def hold_calls(queue, provider, go, count=4):
    provider.default = lambda seen: Say(f"Answer to {seen.prompt}", hold=go)
    queue.submit(jobs(count))


def test_a_postgres_restart_repeats_no_call_and_takes_no_job(own_postgres, provider, go, caplog):
    with batchrunner.Queue(own_postgres.new_database()) as queue:
        hold_calls(queue, provider, go, 20)
        runs = [queue.start(concurrency=4, lease=2) for _ in range(2)]
        provider.wait_until(lambda: provider.in_flight == 8)

        own_postgres.stop("immediate")
        go.set()
        eventually(lambda: said(caplog, "waiting for the database"))
        runs[0].wait(1)  # so that both leases lapse
        own_postgres.start()

        assert [run.wait().exit_status for run in runs] == [0, 0]
        assert endings(queue) == {DONE: 20}
        assert len(provider.seen) == queue.status().batches[0].usage.calls == 20


def test_replies_wait_for_a_locked_sqlite_file(project, queue, provider, go, caplog):
    hold_calls(queue, provider, go, 20)
    runs = [queue.start(concurrency=4, lease=2) for _ in range(2)]
    provider.wait_until(lambda: provider.in_flight == 8)

    with lock(project):
        go.set()
        eventually(lambda: said(caplog, "database is locked"))

    assert [run.wait().exit_status for run in runs] == [0, 0]
    assert len(provider.seen) == queue.status().batches[0].usage.calls == 20


@pytest.mark.both_databases
def test_a_commit_whose_answer_is_lost_is_not_applied_twice(project, queue, provider):
    commits = []

    def commit_and_break(dialect, connection):
        connection.commit()
        commits.append(connection)
        if len(commits) % 2:
            raise dialect.loaded_dbapi.OperationalError("the connection was lost")

    queue.submit(jobs(12))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DefaultDialect, "do_commit", commit_and_break)
        report = queue.run(concurrency=3)

    assert report.statuses == {"succeeded": 12}
    assert len(commits) > 8
    assert len(provider.seen) == 12
    assert project.sql("select count(*), count(distinct job_id) from calls") == [(12, 12)]


def test_a_lock_that_outlasts_patience_ends_the_run_with_its_cause(project, queue, provider, go):
    hold_calls(queue, provider, go)
    worker = project.spawn("run", "--patience", 1)
    provider.wait_until(lambda: provider.in_flight == 4)

    with lock(project):
        go.set()
        assert "end the transaction that another program holds" in ended(worker, 1)

    assert queue.run().statuses == {"succeeded": 4}


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_statement_that_hangs_does_not_outlast_a_stop(project, queue, provider, go):
    hold_calls(queue, provider, go)
    run = queue.start(grace=0, lease=3600)
    provider.wait_until(lambda: provider.in_flight == 4)

    with lock(project):
        run.stop()
        with pytest.raises(batchrunner.DatabaseError, match="does not answer"):
            run.wait()


@needs_prlimit
def test_replies_wait_for_room_on_a_full_disk(project, queue, provider, go):
    hold_calls(queue, provider, go)
    worker = project.spawn("run")
    provider.wait_until(lambda: provider.in_flight == 4)

    usual = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    go.set()
    await_line(worker, "free space")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, usual)

    ended(worker, 0)
    assert endings(queue) == {DONE: 4}
    assert len(provider.seen) == 4


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_reply_that_can_never_be_stored_does_not_stop_its_batch_for_good(
    project, queue, provider
):
    queue.submit(jobs(3))
    project.sql(
        "alter table batchrunner_calls add check "
        "(1 / (text is distinct from 'Answer to p0')::int = 1)"
    )
    for _ in range(5):
        with pytest.raises(batchrunner.DatabaseError, match="division by zero"):
            queue.run(concurrency=1)

    queue.run()

    assert endings(queue) == {DONE: 2, ("failed", "worker_lost"): 1}


@pytest.mark.both_databases
@pytest.mark.no_tables
def test_workers_that_start_together_migrate_once(project, provider):
    upgrades = [project.spawn("db", "upgrade") for _ in range(3)]

    for upgrade in upgrades:
        ended(upgrade, 0)
    assert project.sql("select count(*) from batchrunner_version") == [(1,)]


@pytest.mark.both_databases
def test_a_newer_schema_stops_a_running_worker_and_keeps_out_the_next(project, queue, provider):
    run = queue.start(watch=True)
    eventually(lambda: queue.status().workers)

    project.sql("update batchrunner_version set version_num = '9999'")

    for attempt in (run.wait, queue.run, queue.upgrade):
        with pytest.raises(batchrunner.DatabaseError, match="upgrade batchrunner"):
            attempt()


@pytest.mark.both_databases
@pytest.mark.parametrize("name", ["results", "calls"])
@pytest.mark.no_tables
def test_someone_elses_table_is_left_alone(project, queue, provider, name):
    project.sql(f"create table {name} as select 7 as mine")

    with pytest.raises(batchrunner.UsageError, match=f"already has a '{name}'"):
        queue.submit(jobs(1))

    assert project.sql(f"select * from {name}") == [(7,)]


def test_a_backup_runs_where_the_original_left_off(project, queue, provider):
    queue.submit(jobs(5))
    queue.run(limit=2)
    project.sql("VACUUM INTO 'backup.db'")

    with batchrunner.Queue("backup.db") as restored:
        assert restored.run().statuses == {"succeeded": 3}
    with closing(sqlite3.connect("backup.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
