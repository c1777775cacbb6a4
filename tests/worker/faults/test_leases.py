"""Workers that die, freeze or are merely slow."""

import fcntl
import json
import os
import signal
from contextlib import ExitStack

import msgspec
import pytest

from batchrunner.store import workers
from tests.support.provider import Say
from tests.worker.faults.helpers import STORY, ended, endings, eventually, jobs, outcomes

DONE = ("succeeded", "finished")


def freeze(project, worker):
    """Stop a worker between two transactions: inside one, SQLite would keep everybody out."""
    with ExitStack() as stack:
        if "://" not in project.db:
            fcntl.flock(stack.enter_context(open(f"{project.db}-lock")), fcntl.LOCK_EX)
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)


@pytest.mark.both_databases
def test_a_call_that_outlasts_the_lease_is_sent_once(queue, provider):
    provider.default = lambda seen: Say("Slow.", delay=2.5)
    queue.submit(jobs(1))
    first = queue.start(lease=2)
    provider.wait_until(lambda: provider.seen)

    assert queue.run(lease=0.5).usage.calls == 0
    assert first.wait().statuses == {"succeeded": 1}
    assert len(provider.seen) == 1


@pytest.mark.both_databases
def test_a_frozen_worker_that_wakes_overwrites_nothing(project, queue, provider, go):
    provider.script("p0", Say("Old", "output_limit", hold=go), Say("New."))
    queue.submit(jobs(1, on_length="continue"))
    frozen = project.spawn("run", "--lease", 1)
    provider.wait_until(lambda: provider.seen)
    freeze(project, frozen)
    go.set()

    assert queue.run().statuses == {"succeeded": 1}
    frozen.send_signal(signal.SIGCONT)
    ended(frozen, 0)

    job = queue.job("p0")
    assert job.result["output"] == "New."
    assert [(call.text, call.late) for call in job.calls] == [
        ("", False),
        ("New.", False),
        ("Old", True),
    ]
    assert len(provider.seen) == 2, "the woken worker carried on a chain that it had lost"


def test_a_worker_that_froze_while_a_call_waited_its_turn_does_not_send_it(
    project, queue, provider
):
    paced = f'[endpoints.paced]\nbase_url = "{provider.url}"\nrequests_per_minute = 20\n'
    project.write("batchrunner.toml", paced)
    provider.script("p0", Say("Half", "output_limit"), Say("", refusal="No more."))
    queue.submit(jobs(1, on_length="continue", endpoint="paced", model="m"))
    frozen = project.spawn("run", "--lease", 3.5)  # outlasts the wait for the second call
    project.wait_for("select count(*) from calls", [(1,)])
    freeze(project, frozen)

    assert queue.run().statuses == {"refused": 1}
    frozen.send_signal(signal.SIGCONT)

    ended(frozen, 0)
    assert len(provider.seen) == 2


@pytest.mark.both_databases
@pytest.mark.parametrize("owner", ["vllm", "someone"])
def test_a_killed_workers_chain_goes_on_at_once_from_its_last_piece(
    project, queue, provider, go, owner
):
    provider.pose_as(owner)
    provider.script("p0", STORY, STORY, Say("", hold=go), STORY)
    queue.submit(jobs(1, on_length="continue", max_tokens=20))
    killed = project.spawn("run", "--lease", 86400)
    provider.wait_until(lambda: len(provider.seen) == 3)
    killed.kill()  # and left a zombie

    assert queue.run().statuses == {"succeeded": 1}

    assert queue.job("p0").result["output"] == STORY
    assert outcomes(queue, "p0")[:3] == ["output_limit", "output_limit", "interrupted"]
    asked = [seen.so_far for seen in provider.seen]
    assert asked[3] == asked[2]
    assert len(set(asked)) == len(asked) - 1


@pytest.mark.parametrize(("owner", "resumed_from"), [("vllm", STORY[:50]), ("someone", "")])
@pytest.mark.parametrize("how", ["dropped", "interrupted"])
def test_a_broken_stream_keeps_its_text_and_prefill_finishes_it(
    queue, provider, go, how, owner, resumed_from
):
    provider.pose_as(owner)
    stump = Say(STORY[:50], drop="reset") if how == "dropped" else Say(STORY[:50], hold=go)
    provider.script("p0", stump, STORY)
    queue.submit(jobs(1))
    if how == "interrupted":
        with queue.start(grace=0.5):
            provider.wait_until(lambda: provider.seen)

    queue.run()

    job = queue.job("p0")
    assert (job.calls[0].outcome, job.calls[0].text) == (how, STORY[:50])
    assert provider.seen[1].so_far == resumed_from.rstrip()
    assert job.result["output"] == STORY


def test_a_job_that_kills_five_workers_fails_and_those_beside_it_do_not(
    project, queue, provider, go
):
    project.write("batchrunner.toml", '[tools.boom]\nfunction = "killer:boom"\n')
    project.write("killer.py", "import os\n\ndef boom():\n    os._exit(9)\n")
    provider.script("killer", Say("", "tool_use", tool_calls=[("boom", "{}")]))
    provider.default = lambda seen: Say("Fine.", hold=go)
    rows = jobs(4)
    rows.insert(2, {"id": "killer", "prompt": "killer", "use_tools": ["boom"]})
    queue.submit(rows)

    for _ in range(4):
        project.cli("run", status=9)
    go.set()
    project.cli("run", status=9)
    project.cli("run", status=3)

    assert endings(queue) == {DONE: 4, ("failed", "worker_lost"): 1}
    assert outcomes(queue, "killer") == ["tool_use"] + 5 * ["interrupted"]


def test_only_proof_shows_a_process_gone():
    me = workers.this_process()
    unused = 2**22 + 1  # past the largest id that Linux gives

    def other(**changes):
        return msgspec.structs.replace(me, **changes)

    assert not workers.is_gone(me, me)
    assert workers.is_gone(me, other(pid=unused))
    assert not workers.is_gone(me, other(pid=unused, namespace="another container"))
    assert not workers.is_gone(me, other(pid=unused, host="elsewhere", boot="another kernel"))


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="needs /proc")
def test_a_reused_process_id_does_not_keep_a_dead_worker_alive(project, queue, provider, go):
    provider.script("p0", Say(hold=go), "Again.")
    queue.submit(jobs(1))
    killed = project.spawn("run", "--lease", 86400)
    provider.wait_until(lambda: provider.seen)
    killed.kill()
    killed.wait()
    ((process,),) = project.sql("select process from batchrunner_workers")
    reused = json.dumps(json.loads(process) | {"pid": os.getpid()})
    project.sql(f"update batchrunner_workers set process = '{reused}'")

    assert queue.status().workers == []
    assert queue.run(exclusive=True).statuses == {"succeeded": 1}


def test_a_second_host_is_refused_on_sqlite(project, queue, provider):
    queue.submit(jobs(1))
    with queue.start(watch=True):
        eventually(lambda: queue.status().workers)
        elsewhere = json.dumps({"host": "far", "pid": 1, "boot": "another kernel"})
        project.sql(f"update batchrunner_workers set process = '{elsewhere}'")

        assert "A worker on far" in project.cli("run", status=2).stderr
