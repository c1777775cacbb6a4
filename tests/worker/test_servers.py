"""An endpoint with several servers."""

import threading
from collections import Counter

import pytest

from tests.support.provider import Provider, Raw, Say
from tests.worker.faults.helpers import STORY, await_line, ended, endings, jobs

DONE = ("succeeded", "finished")


@pytest.fixture
def servers(project):
    pair = Provider(), Provider()
    urls = ", ".join(f'"{server.url}"' for server in pair)
    project.write("batchrunner.toml", f'[endpoints.gpus]\nbase_url = [{urls}]\nmodel = "m"\n')
    for server in pair:
        server.pose_as("vllm")
    yield pair
    for server in pair:
        server.close()


def test_work_goes_where_it_is_done_and_each_call_names_its_server(servers, queue, project):
    stuck, quick = servers
    go = threading.Event()
    stuck.default = Say(hold=go)
    queue.submit(jobs(60), endpoint="gpus")

    with queue.start(concurrency=4) as run:
        quick.wait_until(lambda: len(quick.seen) == 56)
        go.set()
        run.wait()

    named = project.sql("SELECT server, count(*) FROM calls GROUP BY server")
    assert dict(named) == {stuck.url: 4, quick.url: 56}


def test_a_server_that_dies_costs_only_its_calls_in_flight_and_rejoins(servers, queue):
    dying, steady = servers
    rejoined = threading.Event()
    dying.default = Say("", drop="silence")
    steady.default = lambda seen: Say(hold=rejoined if len(steady.seen) > 20 else None)
    queue.submit(jobs(60), endpoint="gpus")

    with queue.start(concurrency=4) as run:
        steady.wait_until(lambda: len(steady.seen) == 24)
        dying.stop()
        dying.default = Say()
        dying.start()
        dying.wait_until(lambda: len(dying.seen) == 40)
        rejoined.set()
        run.wait()

    calls = Counter(
        call.outcome for job in queue.results() for call in queue.job(job["custom_id"]).calls
    )
    assert endings(queue) == {DONE: 60}
    assert calls["finished"] == 60
    assert calls["dropped"] == 4


def test_a_server_that_is_down_from_the_start_is_named_and_stops_nobody(servers, project):
    go = threading.Event()
    servers[0].stop()
    servers[1].default = Say(hold=go)
    project.write("jobs.jsonl", jobs(30))

    run = project.spawn("submit", "jobs.jsonl", "--endpoint", "gpus", "--run")
    await_line(run, f"at {servers[0].url} is not answering")
    go.set()

    ended(run, 0)


@pytest.mark.parametrize("reply", [Raw(500), Raw(400), Say(""), Say("Hm", "unknown_finish")])
def test_a_server_that_fails_every_call_does_not_draw_the_work(servers, queue, reply):
    broken, working = servers
    broken.default = reply
    working.default = Say(delay=0.01)
    queue.submit(jobs(200), endpoint="gpus")

    queue.run(concurrency=4)

    assert len(broken.seen) < 15  # the four in flight, and a try now and then
    assert endings(queue)[DONE] == 200 - len(broken.seen)


def test_a_chain_stays_on_the_server_that_has_its_prefix(servers, queue):
    for server in servers:
        server.default = STORY
    queue.submit(jobs(12), endpoint="gpus", max_tokens=20, on_length="continue")

    queue.run(concurrency=3)

    first, second = ({seen.prompt for seen in server.seen} for server in servers)
    assert endings(queue) == {DONE: 12}
    assert all([first, second])
    assert not first & second
