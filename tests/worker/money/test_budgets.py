"""Output costs a dollar a token and input nothing, so a call's worst case is its limit."""

import base64
import io
import math
import random
import threading

import pypdf
import pytest

from batchrunner import UsageError
from batchrunner.core.call import Reply
from batchrunner.core.money import Spend
from batchrunner.money.costs import most_input_tokens, unaccounted
from tests.support.provider import Say, error

both = pytest.mark.both_databases


@pytest.fixture(autouse=True)
def priced(project, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 1e6")
    provider.default = lambda seen: Say(output_tokens=4)


def submit(queue, count, **settings):
    rows = [{"prompt": f"job {n}"} for n in range(count)]
    queue.submit(rows, **{"batch": "b", "max_tokens": 10} | settings)


def spent(project):
    return project.sql("select sum(cost_usd) from calls")[0][0]


@both
def test_a_run_stops_short_and_a_named_batch_cannot_renew_its_budget(project, provider, queue):
    submit(queue, 100)
    report = queue.run("b", max_cost=100)
    assert (report.exit_status, report.stopped_by, spent(project)) == (4, "budget", 92)
    assert project.sql("select status, count(*) from results group by 1 order by 1") == [
        ("queued", 77),
        ("succeeded", 23),
    ]

    assert queue.run("b", max_cost=100).exit_status == 4
    assert len(provider.seen) == 23
    assert queue.run("b", max_cost=406).exit_status == 0


@both
def test_with_no_batch_named_a_budget_is_for_that_run(project, queue):
    submit(queue, 100)
    assert [queue.run(max_cost=50).usage.cost_usd for _ in range(3)] == [44, 44, 44]


@both
def test_a_budget_counts_what_the_batch_spent_without_one_and_no_other_batch(project, queue):
    submit(queue, 50)
    submit(queue, 50, batch="other")
    queue.run("other")
    queue.run("b", limit=10)
    assert queue.run("b", max_cost=60).usage.cost_usd == 52 - 40


@both
def test_workers_at_once_keep_one_budget(project, provider, queue):
    provider.default = lambda seen: Say(output_tokens=9, delay=0.02)
    submit(queue, 300)
    runs = [queue.start("b", max_cost=1000, concurrency=8) for _ in range(3)]
    assert [run.wait().exit_status for run in runs] == [4, 4, 4]
    assert spent(project) == 9 * len(provider.seen) == 999


@both
@pytest.mark.parametrize("reply", [Say("Half", drop="reset"), Say(usage=False)])
def test_a_call_that_reports_no_usage_counts_in_full(provider, queue, reply):
    provider.default = lambda seen: reply
    submit(queue, 30)
    for _ in range(2):
        assert queue.run("b", max_cost=75).exit_status == 4
    assert len(provider.seen) == 7


def test_a_call_turned_away_costs_nothing(provider, queue):
    provider.script("job 0", error(429), error(503), Say(output_tokens=10))
    submit(queue, 1)
    assert queue.run("b", max_cost=10).exit_status == 0


@both
def test_a_chain_stops_between_pieces_and_goes_on_later(project, provider, queue):
    story = " ".join(f"Sentence {n} of the story." for n in range(12))
    provider.pose_as("vllm")
    provider.default = lambda seen: story
    submit(queue, 1, on_length="continue")
    assert queue.run("b", max_cost=35).exit_status == 4
    assert project.sql("select status, output, cost_usd from results") == [("queued", None, 30)]
    assert queue.run("b", max_cost=100).exit_status == 0
    assert project.sql("select output, call_count from results") == [(story, 8)]


def test_calls_in_flight_finish(project, provider, queue):
    go_on = threading.Event()
    provider.script("job 1", Say(hold=go_on))
    submit(queue, 2)
    queue.run("b", limit=1)
    with queue.start("b", max_cost=50, grace=0) as run:
        provider.wait_until(lambda: len(provider.seen) == 2)
        queue.submit([{"prompt": "too dear"}], batch="b", max_tokens=47)
        while run.wait(0.05).stopped_by is None:
            pass
        go_on.set()
        report = run.wait()
    assert (report.stopped_by, report.statuses) == ("budget", {"succeeded": 1})


@both
def test_the_calls_of_a_killed_worker_count_in_full(project, provider, queue):
    provider.default = lambda seen: Say(drop="silence")
    submit(queue, 30)
    worker = project.spawn("run", "--batch", "b", "--max-cost", 150)
    provider.wait_until(lambda: provider.in_flight == 5)
    worker.kill()
    worker.wait()
    provider.default = lambda seen: Say(output_tokens=10)
    assert queue.run("b", max_cost=75).exit_status == 4
    assert len(provider.seen) == 7


def test_they_still_count_once_their_jobs_are_replaced(project, provider, queue):
    provider.default = lambda seen: Say(drop="silence")
    queue.submit([{"id": "a", "prompt": "old"}], batch="b", max_tokens=10)
    worker = project.spawn("run", "b", "--max-cost", 150)
    provider.wait_until(lambda: provider.in_flight == 1)
    worker.kill()
    worker.wait()

    queue.submit([{"id": "a", "prompt": "new"}], batch="b", max_tokens=10, on_conflict="replace")

    assert queue.status().batches[0].usage.assumed_usd == 10


def test_a_crash_leaves_most_of_a_budget_and_shows_what_it_took(project, provider, queue):
    provider.default = lambda seen: Say(drop="silence")
    submit(queue, 40)
    worker = project.spawn("run", "b", "--max-cost", 300, "--concurrency", 40)
    provider.wait_until(lambda: provider.in_flight == 10)
    worker.kill()
    worker.wait()
    provider.default = lambda seen: Say(output_tokens=4)

    said = project.cli("run", "b", "--max-cost", 120, status=4).stderr

    assert "$12.00 so far, about $160.00 in all; budgets count $100.00 more" in " ".join(
        said.split()
    )
    assert "(--max-cost 120)" in queue.status().batches[0].waits[0].message
    assert queue.run("b", max_cost=300).exit_status == 0
    used = queue.status().batches[0].usage
    assert (used.cost_usd, used.assumed_usd) == (160, 100)


@pytest.mark.parametrize(("status", "assumed"), [(500, 0), (502, 0), (504, 10)])
def test_an_error_before_any_output_is_billed_only_if_a_gateway_gave_up(
    provider, queue, status, assumed
):
    provider.script("job 0", error(status), Say())
    submit(queue, 1)
    queue.run("b", max_cost=100)
    assert queue.status().batches[0].usage.assumed_usd == assumed


def test_a_pdf_is_bounded_by_its_pages(project, provider, queue):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(12):
        writer.add_blank_page(600, 800)
    writer.add_attachment("scan", random.Random(0).randbytes(1_500_000))
    writer.write(file)
    data = "data:application/pdf;base64," + base64.b64encode(file.getvalue()).decode()
    part = {"type": "file", "file": {"filename": "a.pdf", "file_data": data}}
    request = {"messages": [{"role": "user", "content": [part]}]}
    assert 120_000 < most_input_tokens(request) < 121_000

    project.write("batchrunner.toml", "[prices.m]\ninput = 3\noutput = 15")
    queue.submit([request], batch="b", max_tokens=1000)
    assert queue.run("b", max_cost=5).statuses == {"succeeded": 1}


@both
def test_a_budget_in_tokens_needs_no_price(project, provider, queue):
    provider.default = lambda seen: Say(input_tokens=40, output_tokens=10)
    submit(queue, 100, model="unlisted")
    assert queue.run("b", max_total_tokens=2000).exit_status == 4
    ((used,),) = project.sql("select sum(input_tokens + output_tokens) from calls")
    assert 1700 < used <= 2000


@pytest.mark.parametrize(
    ("settings", "budget", "advice"),
    [
        ({"model": "unlisted", "max_tokens": 5}, {"max_cost": 5}, 'prices."unlisted"'),
        ({}, {"max_cost": 5}, "--max-tokens"),
        ({}, {"max_total_tokens": 5000}, "--max-tokens"),
    ],
)
def test_an_unknown_worst_case_is_refused_before_any_call(
    provider, queue, settings, budget, advice
):
    submit(queue, 5)
    queue.submit([{"prompt": "open-ended"}], batch="b", **settings)
    with pytest.raises(UsageError, match=advice):
        queue.run("b", **budget)
    assert not provider.seen


def test_the_command_exits_4_at_a_budget_and_2_without_a_worst_case(project, queue):
    submit(queue, 10)
    project.cli("run", "b", "--max-cost", 20, status=4)
    assert spent(project) == 12
    submit(queue, 1, batch="other", model="unlisted")
    assert 'prices."unlisted"' in project.cli("run", "other", "--max-cost", 20, status=2).stderr


def test_the_running_total_of_a_broken_stream_is_not_taken_for_its_bill():
    stump = Reply("dropped", "Half", input_tokens=30, output_tokens=1, cost_usd=1)
    assert unaccounted(stump, Spend(10, 100)) == Spend(9, 69)
    stump.outcome = "finished"
    assert unaccounted(stump, Spend(10, 100)) == Spend()


def test_the_bound_on_input_counts_bytes_images_and_tools():
    def extra(content, **fields):
        plain = most_input_tokens({"messages": [{"content": ""}]})
        return most_input_tokens({"messages": [{"content": content}], **fields}) - plain

    assert extra("語" * 100) == 300
    assert extra([{"type": "image_url", "image_url": {"url": "a.png"}}]) >= 50_000
    assert extra("", tools=[{"name": "a"}]) > 1000


def test_a_call_that_is_cancelled_in_flight_counts_in_full(provider, queue):
    provider.default = lambda seen: Say(drop="silence")
    submit(queue, 5)
    run = queue.start("b", max_cost=150)
    provider.wait_until(lambda: provider.in_flight == 5)
    queue.cancel("b")
    run.wait()
    queue.retry("b", reason="cancelled")
    assert queue.run("b", max_cost=55).usage.calls == 0


@pytest.mark.parametrize("concurrency", [1, None])
def test_a_job_that_is_over_the_whole_budget_stops_no_other(project, queue, concurrency):
    queue.submit([{"prompt": "huge"}], batch="b", max_tokens=5000)
    submit(queue, 40)
    report = queue.run("b", max_cost=1000, concurrency=concurrency)
    assert (report.stopped_by, report.statuses, report.remaining) == (
        "budget",
        {"succeeded": 40},
        1,
    )


def test_a_call_that_wrote_before_the_credit_ran_out_counts_against_the_budget():
    reserved = Spend(1.0, 100)
    assert unaccounted(Reply("blocked", "Half", http_status=200), reserved) == reserved


@both
def test_a_batchs_budget_binds_every_later_run_until_it_is_changed(project, provider, queue):
    submit(queue, 20)
    submit(queue, 2, batch="other")
    queue.run("b", max_cost=20)

    report = queue.run()

    assert (report.exit_status, report.stopped_by) == (4, "budget")
    assert (report.statuses, spent(project)) == ({"succeeded": 2}, 12 + 8)
    assert queue.run("b", max_total_tokens=10**6).usage.calls == 0  # the other limit stays
    assert queue.run("b", max_cost=math.inf).exit_status == 0


def test_a_batchs_spent_budget_does_not_end_a_run_that_has_its_own(queue):
    submit(queue, 3)
    queue.run("b", max_cost=12)
    submit(queue, 9, batch="other")

    report = queue.run(max_cost=1000, concurrency=1)

    assert (report.exit_status, report.statuses) == (4, {"succeeded": 9})


def test_batches_that_are_named_together_share_a_budget(project, queue):
    submit(queue, 10)
    submit(queue, 10, batch="c")
    queue.run(["b", "c"], max_cost=30, limit=1)

    queue.run("b")
    queue.run("c")

    assert spent(project) == 24


def test_the_calls_of_a_worker_killed_under_no_budget_count_against_a_later_one(
    project, provider, queue
):
    provider.default = lambda seen: Say(drop="silence")
    submit(queue, 3)
    worker = project.spawn("run")
    provider.wait_until(lambda: provider.in_flight == 3)
    assert queue.status().batches[0].usage.assumed_usd == 0
    worker.kill()
    worker.wait()
    queue.cancel("b")
    queue.retry("b", reason="cancelled")

    assert queue.run("b", max_cost=39).exit_status == 4
    assert (len(provider.seen), queue.status().batches[0].usage.assumed_usd) == (3, 30)


def test_a_call_that_died_with_its_worker_is_assumed_once(project, provider, queue):
    provider.script("job 0", Say(drop="silence"), "OK")
    submit(queue, 1)
    worker = project.spawn("run")
    provider.wait_until(lambda: provider.in_flight)
    worker.kill()
    worker.wait()

    assert queue.run().statuses == {"succeeded": 1}
    assert queue.status().batches[0].usage.assumed_usd == 10


def test_a_short_job_under_no_budget_is_entered_with_no_commit_of_its_own(
    provider, queue, monkeypatch
):
    asked = []
    monkeypatch.setattr("batchrunner.store.budgets.reserve", lambda *all: asked.append(all))
    submit(queue, 3)
    assert (queue.run().statuses, asked) == ({"succeeded": 3}, [])


@both
def test_a_providers_tool_shows_its_cost_before_more_are_sent(project, provider, queue):
    project.write("batchrunner.toml", "[prices.m]\ninput = 1e3\noutput = 1e3")
    provider.default = lambda seen: Say(input_tokens=29_990, output_tokens=10, delay=0.02)
    submit(queue, 40, body={"web_search_options": {}})

    for _ in range(2):
        assert queue.run("b", max_cost=100).exit_status == 4

    assert spent(project) == pytest.approx(90)


@both
def test_a_budget_given_to_submit_binds_a_watching_worker_until_it_is_raised(project, queue):
    with queue.start(watch=True) as run:
        submit(queue, 20, max_cost=20)
        while not (report := run.wait(0.05)).holds:
            pass
        assert (report.exit_status, report.usage.cost_usd) == (None, 12)

        queue.set_budget("b", max_cost=200)

        project.wait_for("select count(*) from results where status = 'succeeded'", [(20,)])


@pytest.mark.parametrize(
    ("batch", "limit", "said"),
    [
        ("b", -1, "0 or more"),
        ("b", math.nan, "0 or more"),
        ("b", "5", "a number"),
        ("c", 5, "no batch"),
    ],
)
def test_a_bad_budget_is_refused(queue, batch, limit, said):
    submit(queue, 1)
    with pytest.raises(UsageError, match=said):
        queue.set_budget(batch, max_cost=limit)
