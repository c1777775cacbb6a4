import os
import secrets
import threading

import pytest

from batchrunner import UsageError
from tests.support.provider import Say


def fill(queue):
    queue.submit([{"prompt": secrets.token_hex(50_000)} for _ in range(30)], batch="big")
    queue.submit([{"prompt": "Stay."}], batch="small")


@pytest.mark.both_databases
def test_shrinking_gives_back_what_was_deleted_and_no_more(queue, provider):
    fill(queue)
    queue.delete("big")
    assert queue.shrink() > 2_500_000
    queue.run()
    assert [result["output"] for result in queue.results()] == ["Answer to Stay."]


def test_delete_names_the_command(queue, provider, project, db):
    fill(queue)
    assert "batchrunner db shrink" in project.cli("delete", "big", "--yes").stderr
    project.cli("db", "shrink")
    assert os.path.getsize(db) + os.path.getsize(f"{db}-wal") < 500_000


def test_a_live_worker_is_not_held_up(queue, provider, project):
    provider.default = Say(hold=(finish := threading.Event()))
    queue.submit([{"prompt": "p"}])
    with queue.start():
        project.wait_for("select status from results", [("running",)])
        with pytest.raises(UsageError, match="worker is running"):
            queue.shrink()
        finish.set()
