import html
import io
import json
import re
import signal
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openpyxl
import pytest

from batchrunner import UsageError
from batchrunner.web import pages, serve, site, wording
from tests.support.provider import Say, error
from tests.web.conftest import link, metrics_of, words


def queued(queue):
    return [result["custom_id"] for result in queue.results(status="queued")]


def test_each_button_queues_as_many_jobs_as_it_says(server, queue, mixed):
    page = words(server.get("/batch", name="b", reason="rejected"))
    for label in ("Continue 1 cut job", "Retry 1 failed job", "Retry all 1 rejected job"):
        assert label in page

    assert "Queued 1 job." in words(server.follow(server.post("/continue", batch="b")))
    assert queued(queue) == ["cut"]
    server.post("/retry", batch="b")
    assert queued(queue) == ["cut", "broken"]
    page = words(server.follow(server.post("/retry", batch="b", reason="rejected")))
    assert queued(queue) == ["cut", "broken", "rejected"]
    assert "Cancel 3 jobs" in page
    assert "batchrunner run --batch b" in page

    assert "never sent again" in words(server.post("/retry", batch="b", reason="refused"))
    assert "Cancelled 3 jobs." in words(server.follow(server.post("/cancel", batch="b")))
    assert "Queued 1 job." in words(server.follow(server.post("/retry", batch="b", id="cut")))


def test_a_jobs_button_leaves_its_other_variants_alone(server, queue):
    queue.submit([{"id": "a", "prompt": "p"}], batch="b", model=["x", "y"])
    queue.cancel()
    page = server.get("/job", batch="b", id="a", variant="y")
    server.post(html.unescape(re.search(r'action="(/retry[^"]*)"', page.text)[1]))
    assert [result["status"] for result in queue.results()] == ["cancelled", "queued"]


@pytest.mark.both_databases
def test_of_several_verdicts_at_once_only_one_counts(server, queue, mixed):
    def correct(text):
        return server.post("/review", batch="b", id="doubt1", calls=1, verdict="correct", text=text)

    texts = [f"Version {n}" for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        responses = dict(zip(texts, pool.map(correct, texts), strict=True))
    assert responses.pop(queue.job("doubt1").result["output"]).status == 303
    for text, response in responses.items():
        assert response.status == 409
        assert text in response.text  # the typing is not lost

    late = server.post("/review", batch="b", id="doubt1", calls=1, verdict="discard")
    assert "Somebody else decided on doubt1 first" in words(server.follow(late))
    assert queue.job("doubt1").result["reason"] == "approved"


def test_a_verdict_does_not_pass_to_a_later_answer(server, queue, mixed):
    queue.discard("doubt1")
    queue.retry(id="doubt1")
    queue.run()
    server.post("/review", batch="b", id="doubt1", calls=1, verdict="approve")
    assert queue.job("doubt1").result["status"] == "review"


@pytest.mark.both_databases
def test_a_wrong_address_or_form_gets_a_sentence(server, mixed):
    verdict = {"batch": "b", "id": "doubt1", "calls": 1}
    for response, status, message in [
        (server.get("/job", id="nope"), 404, "There is no job 'nope'"),
        (server.get("/job", id="\0", batch="b"), 404, "There is no job"),
        (server.get("/batch", name="nope"), 404, "There is no batch 'nope'"),
        (server.get("/batch", name="b", status="done"), 404, "There is no status 'done'"),
        (server.get("/batch", name="b", cursor="after-1-" + "9" * 30), 404, "cursor"),
        (server.get("/nowhere"), 404, "no such page"),
        (server.get("/batch"), 400, "needs a value for name"),
        (server.get("/download", batch="b", format="doc"), 400, "jsonl, csv"),
        (server.get("/download", batch="nope"), 404, "There is no batch"),
        (server.get("/download", batch="\0"), 404, "batch"),
        (server.post("/cancel"), 400, "needs a value for batch"),
        (server.post("/cancel", batch=""), 400, "batch"),
        (server.post("/review", **verdict, verdict="maybe"), 400, "approve, correct or discard"),
        (server.post("/review", **verdict, verdict="correct", text=" "), 400, "is empty"),
    ]:
        assert response.status == status, response.text
        assert message in words(response)


def test_every_kind_of_job_has_a_page_that_says_why_it_stopped(server, queue, mixed):
    for result in queue.results():
        page = words(server.get("/job", id=result["custom_id"]))
        for part in (result["detail"] or "Succeeded: finished").split("`"):
            assert part.strip(". ") in page
    assert "(the reply is marked as a refusal)" in words(server.get("/job", id="refused"))


@pytest.mark.parametrize("tokens", [0, 1, 2, 7, 10**7])
@pytest.mark.parametrize("limit", [{}, {"max_tokens": 1}, {"max_tokens": 4096}])
def test_charts_are_drawn_for_any_lengths(server, queue, provider, tokens, limit):
    provider.default = lambda seen: Say(output_tokens=tokens)
    queue.submit([{"prompt": "p"}], batch="b", review_on=[], **limit)
    queue.run()
    assert "tokens: 1 whole" in words(server.get("/batch", name="b"))


def test_a_blocked_batch_comes_first_with_its_fix(server, queue, provider, monkeypatch):
    monkeypatch.setattr(pages, "BATCHES_A_PAGE", 1)
    provider.script("held", error(401))
    queue.submit([{"prompt": "held"}], batch="older")
    queue.run()
    queue.submit([{"prompt": "fine"}], batch="newer")
    queue.cancel("newer")

    assert re.search("older.*did not accept the key.*Check LLM_API_KEY", words(server.get("/")))
    assert "newer 1 job" in words(server.get("/", skip=1))


def test_downloads_are_the_exports(server, queue, provider):
    provider.default = lambda seen: "é" * 40_000
    batch = 'a/"b" é'
    queue.submit([{"id": "a", "prompt": "p"}], batch=batch)
    queue.run()

    lines = server.get("/download", batch=batch)
    assert json.loads(lines.text)["output"] == "é" * 40_000
    assert lines.headers["Content-Disposition"].endswith("''a_b_%C3%A9.jsonl")
    assert server.get("/download", batch=batch, format="csv").text.count("\ufeff") == 1
    assert server.get("/download", batch=batch, format="parquet").body.startswith(b"PAR1")
    book = server.get("/download", batch=batch, format="xlsx")
    assert openpyxl.load_workbook(io.BytesIO(book.body)).active.max_row == 2
    # The answer is too long for a cell, which only the page can say.
    assert "At the last download" in words(server.get("/batch", name=batch))


def test_a_downloaded_sheet_carries_verdicts_back(server, project, queue, mixed):
    book = openpyxl.load_workbook(
        io.BytesIO(server.get("/download", batch="b", format="xlsx", review="on").body)
    )
    column = [cell.value for cell in book.active[1]].index("review_verdict") + 1
    book.active.cell(3, column, "approve")
    book.save("sheet.xlsx")
    project.cli("review", "import", "sheet.xlsx")
    assert [result["custom_id"] for result in queue.results(reason="approved")] == ["doubt2"]


def test_metrics_agree_with_the_database(server, project, mixed):
    samples = metrics_of(server)
    ((tokens,),) = project.sql("select sum(output_tokens) from calls")

    assert samples["jobs", "b", "review"] == 3
    assert samples["jobs", "b", "queued"] == 0
    assert samples["endings", "b", "failed", "output_limit"] == 1
    assert samples["calls_total", "b", "finished"] == 4
    assert samples["tokens_total", "b", "output"] == tokens
    assert samples[("workers",)] == 0


def test_health_fails_with_the_database(server, project):
    assert server.get("/healthz").status == 200
    project.sql("drop table batchrunner_batches")
    assert (server.get("/healthz").status, server.get("/").status) == (503, 503)
    assert project.db not in server.get("/healthz").text


def test_many_readers_share_one_report_until_a_change(monkeypatch):
    monkeypatch.setattr(site, "MIN_SECONDS", 30)
    loads, together = [], threading.Barrier(8)
    reports = site.Cache(lambda key: loads.append(key) or len(loads))

    def read(_):
        together.wait()
        return reports("b")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, range(8))) == {1}
    reports.clear()
    assert reports("b") == 2


def test_figures_never_round_work_away():
    assert [wording.percent(n, 1000) for n in (0, 1, 999, 1000)] == ["0%", "<1%", ">99%", "100%"]
    assert [wording.money(usd) for usd in (0, 1e-6, 0.004)] == ["$0.00", "<$0.0001", "$0.0040"]


@pytest.mark.no_tables
def test_serve_says_why_it_cannot_start(queue, provider):
    with pytest.raises(UsageError, match="There is no batchrunner database"):
        serve(queue, port=0)
    # Still without a database, so that a failing guard would not open a port.
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(UsageError, match="BATCHRUNNER_TOKEN"):
            serve(queue, host=host, port=0, token="")
    queue.upgrade()
    with pytest.raises(UsageError, match=f"Port {provider.port} is in use"):
        serve(queue, port=provider.port)


def test_the_command_prints_a_link_that_signs_in_and_serves_until_a_signal(project, mixed):
    process = project.spawn("serve", "--port", 0, "--quiet")
    signs_in, site = re.search(r"(http://127\S+)\?token=\w{48}", process.stderr.readline()).group(
        0, 1
    )
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    with pytest.raises(urllib.error.HTTPError, match="401") as refused:
        browser.open(site)
    refused.value.close()
    for address in (f"{site}healthz", f"{site}metrics", signs_in):
        browser.open(address).close()
    with browser.open(f"{site}batch?name=b") as response:
        assert "Continue 1 cut job" in response.read().decode()
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_a_notice_goes_when_the_hold_returns(server, queue, provider, monkeypatch):
    monkeypatch.setattr(site, "MAX_SECONDS", 0)
    provider.default = lambda seen: error(401)
    queue.submit([{"prompt": "p"}], batch="b")
    queue.run()
    page = server.follow(server.post("/retry", batch="b"))
    refreshed = link(page, "data-refresh")
    assert "no longer held back" in words(server.get(refreshed))
    queue.run()
    said = words(server.get(refreshed))
    assert ("Blocked" in said, "no longer held back" in said) == (True, False)


def test_a_downloads_warning_goes_when_it_stops_being_true(server, queue, provider, monkeypatch):
    monkeypatch.setattr(site, "MAX_SECONDS", 0)
    queue.submit([{"prompt": "p"}, {"prompt": "q"}], batch="b")
    server.get("/download", batch="b")
    for warned in (True, False):
        queue.run(limit=1)
        assert ("At the last download" in words(server.get("/batch", name="b"))) == warned


def test_a_batchs_own_row_says_that_it_has_no_worker(server, queue, provider):
    for batch in ("waiting", "ended"):
        queue.submit([{"prompt": "p"}], batch=batch)
    queue.cancel("ended")
    page = words(server.get("/"))
    assert re.search(r"waiting 1 job.*No worker is on this batch.*--batch waiting.*ended 1", page)
    assert page.count("No worker is on") == 1


def test_a_batchs_row_gives_the_age_of_a_call_that_hangs(server, queue, provider, monkeypatch):
    go = threading.Event()
    provider.default = lambda seen: Say(hold=go)
    queue.submit([{"prompt": "p"}], batch="b")
    run = queue.start(lease=3)
    try:
        deadline = time.monotonic() + 60
        while ("oldest_call_age_seconds", "b") not in metrics_of(server):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        monkeypatch.setattr(wording, "time", SimpleNamespace(time=lambda: time.time() + 3600))
        assert "The oldest call was sent 1 h ago" in words(server.get("/"))
    finally:
        go.set()
        run.wait()


def test_a_shared_budget_is_changed_for_all_or_refused_in_a_sentence(server, queue, provider):
    for batch in "ab":
        queue.submit([{"prompt": "p"}], batch=batch, max_tokens=10)
    queue.run(["a", "b"], max_total_tokens=1)
    page = words(server.get("/batch", name="a"))
    assert "Budget: 0 of 1 token spent It is shared with b." in page
    assert re.search(r"run --max-total-tokens \S+ --batch a --batch b", page)
    for typed in ("", "lots", "-1", "nan", "1.5"):
        assert server.post("/budget", batch="a", max_total_tokens=typed).status == 400
    server.post("/budget", batch="a", max_total_tokens="900", max_cost="")
    assert "of 900 tokens spent It is shared with a." in words(server.get("/batch", name="b"))
