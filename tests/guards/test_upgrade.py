"""The upgrade is all or nothing, waits for earlier workers, and leaves what is not ours alone."""

import json
import signal
import subprocess
import sys
import time

import msgspec
import pytest

from batchrunner import DatabaseError
from batchrunner.core.process import Process
from batchrunner.store.schema import REVISION
from batchrunner.store.workers import this_process
from tests.guards.releases import public_rows

pytestmark = [pytest.mark.both_databases, pytest.mark.no_tables]

VERSION = "SELECT version_num FROM batchrunner_version"
KILLED_BEFORE_THE_LAST_STATEMENT = """
import os, signal, sqlalchemy, batchrunner

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def die(connection, cursor, statement, *_):
    if statement.startswith("UPDATE batchrunner_version"):
        os.kill(os.getpid(), signal.SIGKILL)

batchrunner.Queue().upgrade()
"""


@pytest.fixture(autouse=True)
def before(released, project):
    [(revision,)] = project.sql(VERSION)
    if revision == REVISION:
        pytest.skip("the schema has not changed since this release")
    return revision


def set_worker(project, process, seconds_left):
    described = json.dumps(msgspec.to_builtins(process))
    project.sql(
        f"UPDATE batchrunner_workers "
        f"SET process = '{described}', expires_at = {time.time() + seconds_left}"
    )


def test_an_upgrade_that_is_killed_can_be_done_again(before, released, project, queue):
    killed = subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_LAST_STATEMENT])
    assert killed.returncode == -signal.SIGKILL
    assert project.sql(VERSION) == [(before,)]
    assert public_rows(project) == released

    queue.upgrade()

    assert project.sql(VERSION) == [(REVISION,)]
    assert public_rows(project, like=released) == released


def test_a_live_worker_holds_the_upgrade_until_its_lease_ends(before, project, queue):
    here = this_process()
    for worker in (here, Process("elsewhere", 7)):
        set_worker(project, worker, seconds_left=600)
        with pytest.raises(DatabaseError, match=rf"pid {worker.pid} on {worker.host}.*stop it"):
            queue.status()
        assert project.sql(VERSION) == [(before,)]

    set_worker(project, worker, seconds_left=-1)
    queue.status()
    assert project.sql(VERSION) == [(REVISION,)]


def test_a_worker_that_died_on_this_host_holds_nothing_up(project, queue):
    with subprocess.Popen(["true"]) as gone:
        pass
    set_worker(project, msgspec.structs.replace(this_process(), pid=gone.pid), seconds_left=600)

    queue.upgrade()

    assert project.sql(VERSION) == [(REVISION,)]


def test_the_users_own_tables_and_views_survive(released, project, queue):
    project.sql("CREATE TABLE notes AS SELECT job_id, custom_id AS note FROM results")
    views = {
        "own_notes": "SELECT * FROM notes",
        "answers": "SELECT * FROM results",
        "spending": "SELECT c.*, n.note FROM calls c JOIN notes n USING (job_id)",
        "over_a_view": "SELECT job_id, request FROM answers",
    }
    for name, query in views.items():
        project.sql(f"CREATE VIEW {name} AS {query}")

    def contents():
        return {name: project.sql(f"SELECT job_id FROM {name} ORDER BY 1") for name in views}

    theirs = contents()
    queue.upgrade()

    assert project.sql(VERSION) == [(REVISION,)]
    assert contents() == theirs
    assert len(theirs["spending"]) == len(released["calls"])
