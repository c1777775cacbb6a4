"""Every line is in the ledger until its bill is known or assumed. Each may cost just over $0.50."""

import subprocess
import sys

import pytest

from tests.support.provider import Say
from tests.uploads.helpers import configure, leave_at_provider, submit

CAP = "[budget]\nmax_cost_per_month = 12"
DIES_BEFORE_ITS_UPLOAD = """
import os, batchrunner, batchrunner.store.uploads as uploads
uploads.begin = lambda *_: os._exit(9)
batchrunner.Queue().run()
"""


def unreadable(queue, server):
    configure(server, tables=CAP)
    server.edit_results = lambda rows: [{"key": row["custom_id"]} for row in rows]
    submit(queue, 21, max_tokens=1000)
    assert queue.run().exit_status == 4


@pytest.mark.both_databases
@pytest.mark.parametrize("named", ["b", None])
def test_a_later_budget_counts_what_was_uploaded_without_one(named, server, queue):
    leave_at_provider(queue, server, 3, max_tokens=1000)
    submit(queue, 9, max_tokens=1000)

    queue.run(named, max_cost=2.5, no_wait=True)

    assert server.sizes == [3, 1]


@pytest.mark.parametrize("named", ["live", None])
def test_a_job_does_not_wait_for_the_room_of_an_upload_that_cannot_be_read(named, server, queue):
    unreadable(queue, server)
    submit(queue, ["now"], batch="live", via="live", max_tokens=1000)

    report = queue.run(named)

    assert (report.exit_status, server.seen) == (4, [])
    (said,) = queue.status("live").batches[0].holds
    assert "no room until an upload is collected" in said
    assert "no line could be read" in said


def test_a_run_that_does_not_wait_leaves_a_live_job_whose_room_is_at_a_provider(server, queue):
    configure(server, tables=CAP)
    leave_at_provider(queue, server, 21, max_tokens=1000)
    submit(queue, ["now"], batch="live", via="live", max_tokens=1000)

    assert (queue.run(no_wait=True).exit_status, server.seen) == (4, [])


@pytest.mark.both_databases
def test_giving_up_an_upload_that_cannot_be_read_frees_no_money(server, queue):
    unreadable(queue, server)
    queue.cancel("b")
    queue.run()
    queue.retry("b", reason="cancelled")

    queue.run(no_wait=True)

    assert server.sizes[0] == 21
    assert sum(server.sizes[1:]) <= 1
    assert queue.status().this_month.assumed_usd > 21 * 0.5


def test_a_line_that_cannot_be_read_is_assumed_to_be_billed(server, queue):
    def spoil(rows):
        server.edit_results = lambda rows: rows
        return [b"{", *rows[1:]]

    server.edit_results = spoil
    submit(queue, 2, max_tokens=1000)

    assert queue.run().statuses == {"succeeded": 2}
    assert 0.5 < queue.status().batches[0].usage.assumed_usd < 0.6


def test_what_a_dead_worker_had_yet_to_upload_costs_nothing(server, queue):
    configure(server, tables="[budget]\nmax_cost_per_month = 0.8")
    submit(queue, 1, max_tokens=1000)
    assert subprocess.run([sys.executable, "-c", DIES_BEFORE_ITS_UPLOAD]).returncode == 9

    assert queue.run().statuses == {"succeeded": 1}
    assert queue.status().this_month.assumed_usd == 0


def test_one_line_shows_what_a_providers_tool_costs(server, queue):
    server.default = Say(input_tokens=5990, output_tokens=10)  # $3
    submit(queue, 9, max_tokens=10, body={"web_search_options": {}})

    report = queue.run("b", max_cost=10)

    assert (server.sizes, report.usage.cost_usd) == ([1, 2], pytest.approx(9))
