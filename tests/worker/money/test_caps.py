"""`[budget]`. Output costs a dollar a token and input nothing: a call may cost 10, and costs 4."""

import threading
import time
from contextlib import closing
from datetime import date, timedelta

import pytest

import batchrunner
from batchrunner.money import budget
from batchrunner.store import ledger
from tests.support.batch_provider import BatchProvider
from tests.support.provider import Say
from tests.uploads.helpers import configure, leave_at_provider

both = pytest.mark.both_databases


@pytest.fixture(autouse=True)
def priced(provider):
    provider.default = lambda seen: Say(output_tokens=4)


@pytest.fixture(autouse=True)
def away_from_midnight():
    """The command reads the real clock, so a test waits out the last minutes of a day in UTC."""
    left = -time.time() % 86_400
    time.sleep(left + 1 if left < 120 else 0)


def cap(project, **limits):
    lines = "".join(f"max_cost_per_{period} = {usd}\n" for period, usd in limits.items())
    project.write("batchrunner.toml", f"[prices.m]\ninput = 0\noutput = 1e6\n[budget]\n{lines}")


def submit(queue, count, batch="b", **settings):
    rows = [{"prompt": f"job {n}"} for n in range(count)]
    queue.submit(rows, batch=batch, **{"max_tokens": 10} | settings)


def backdate(project, day):
    project.sql(f"update batchrunner_ledger set day = '{day}'")


@both
def test_a_cap_covers_every_batch_and_worker_and_outlasts_delete(project, provider, queue):
    cap(project, month=100)
    submit(queue, 10, "first")
    assert queue.run().exit_status == 0
    queue.delete("first")
    submit(queue, 30, "a")
    submit(queue, 30, "b")

    reports = [run.wait() for run in [queue.start("a"), queue.start("b"), queue.start()]]

    assert {(report.exit_status, report.stopped_by) for report in reports} == {(4, "budget")}
    assert queue.run().usage.calls == 0
    assert queue.status().this_month.cost_usd == 4 * len(provider.seen) == 92


def test_the_command_names_the_date_on_which_work_resumes(project, queue):
    cap(project, day=20)
    submit(queue, 10)
    tomorrow = ledger.today() + timedelta(days=1)

    said = " ".join(project.cli("run", "--quiet", status=4).stderr.split())

    assert (
        f"$20 a day (max_cost_per_day) has no room for another call. Work resumes on {tomorrow}"
        in said
    )
    (wait,) = queue.status().batches[0].waits
    assert (wait.kind, wait.until.date()) == ("budget", tomorrow)
    assert "$12.00 today" in project.cli("status", "b").stdout


@pytest.mark.parametrize("period", ["day", "month"])
def test_a_new_period_renews_the_cap(project, queue, period):
    cap(project, **{period: 20})
    submit(queue, 10)
    assert queue.run().usage.calls == 3
    first = budget.first_day(period, ledger.today())
    backdate(project, first)
    assert queue.run().usage.calls == 0
    backdate(project, first - timedelta(days=1))
    assert queue.run().usage.calls == 3


@pytest.mark.parametrize(
    ("period", "day", "next_one"),
    [
        ("day", "2028-02-28", "2028-02-29"),
        ("day", "2026-12-31", "2027-01-01"),
        ("month", "2027-01-31", "2027-02-01"),
        ("month", "2027-02-01", "2027-03-01"),
        ("month", "2026-12-15", "2027-01-01"),
    ],
)
def test_when_a_period_ends(period, day, next_one):
    assert (
        budget.renewal(period, date.fromisoformat(day)).isoformat() == f"{next_one}T00:00:00+00:00"
    )


def test_watch_waits_at_the_cap_and_goes_on_once_it_is_raised(project, queue):
    cap(project, month=20)
    submit(queue, 10)
    with queue.start(watch=True) as run:
        while not (report := run.wait(0.05)).holds:
            pass
        assert (report.exit_status, report.usage.cost_usd) == (None, 12)
        cap(project, month=2000)
        project.wait_for("select count(*) from results where status = 'succeeded'", [(10,)])


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"model": "unlisted"}, 'prices."unlisted"'), ({"max_tokens": None}, "--max-tokens")],
)
def test_an_unknown_worst_case_holds_only_its_own_batch(project, queue, settings, advice):
    cap(project, day=1000)
    submit(queue, 3, "unknown", **settings)
    submit(queue, 3)
    report = queue.run()
    assert (report.statuses, report.remaining) == ({"succeeded": 3}, 3)
    (message,) = report.holds
    assert "'unknown'" in message
    assert advice in message


def test_a_call_that_no_day_could_pay_for_is_given_no_date(project, queue):
    cap(project, day=100)
    submit(queue, 2, "dear", max_tokens=500)
    submit(queue, 3)
    report = queue.run()
    assert (report.exit_status, report.statuses) == (4, {"succeeded": 3})
    (wait,) = queue.status("dear").batches[0].waits
    assert wait.until is None
    assert "less than one call of batch 'dear'" in wait.message


def test_a_free_model_runs_under_a_spent_cap_with_no_output_limit(project, queue):
    project.write(
        "batchrunner.toml", "[prices.m]\ninput = 0\noutput = 0\n[budget]\nmax_cost_per_day = 0"
    )
    submit(queue, 3, max_tokens=None)
    assert queue.run().statuses == {"succeeded": 3}


@both
def test_deleting_a_killed_workers_jobs_frees_no_money(project, provider, queue):
    cap(project, day=90)
    provider.default = lambda seen: Say(drop="silence")
    submit(queue, 30)
    worker = project.spawn("run")
    provider.wait_until(lambda: provider.in_flight == 3)
    worker.kill()
    worker.wait()
    queue.delete("b")
    assert queue.status().today.assumed_usd == 30


@both
@pytest.mark.parametrize("end", ["cancel", "delete"])
def test_an_upload_holds_its_money_until_it_is_collected(project, queue, monkeypatch, end):
    monkeypatch.setenv("KEY", "test-key-123")
    with closing(BatchProvider()) as server:
        configure(server, tables="[budget]\nmax_cost_per_day = 2")
        upload = leave_at_provider(queue, server, 3, max_tokens=1000)  # over $0.50 each
        assert upload.id in project.cli("status").stdout
        getattr(queue, end)("b")
        submit(queue, 1, "live", max_tokens=1000)

        with queue.start("live") as run:
            while "room in the budget" not in run.wait(0.05).waiting_for:
                assert not server.seen
            server.running = True
            queue.run()
        assert queue.status("live").batches[0].statuses == {"succeeded": 1}


@both
def test_a_cap_binds_a_worker_whose_config_has_none_until_one_lifts_it(project, queue):
    def run(limit=None, **caps):
        cap(project, **caps)
        with batchrunner.Queue() as elsewhere:
            return elsewhere.run(limit=limit).usage.calls

    submit(queue, 10)
    assert [run(1, month=20), run(), run(), run(month="false")] == [1, 2, 0, 7]


@both
def test_replacing_a_job_whose_call_is_in_flight_frees_no_money(project, provider, queue):
    cap(project, day=15)
    provider.default = Say(output_tokens=10, hold=(go_on := threading.Event()))
    job = {"batch": "b", "max_tokens": 10, "on_conflict": "replace"}
    queue.submit([{"id": "a", "prompt": "old"}], **job)
    run = queue.start()
    provider.wait_until(lambda: provider.in_flight)

    queue.submit([{"id": "a", "prompt": "new"}], **job)

    while "room in the budget" not in run.wait(0.05).waiting_for:
        assert len(provider.seen) == 1
    go_on.set()
    assert (run.wait().stopped_by, len(provider.seen)) == ("budget", 1)
