import asyncio
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

import batchrunner
from batchrunner import UsageError
from tests.support.provider import Say


def submit(queue, *prompts):
    queue.submit([{"id": prompt, "prompt": prompt} for prompt in prompts])


def statuses(queue):
    return [result["status"] for result in queue.results()]


def hold(provider, prompt):
    """Keep a call in flight until the event is set."""
    release = threading.Event()
    provider.script(prompt, Say("Held.", hold=release))
    return release


def release_on_stop(release, caplog):
    """Let the held call end only once the worker has been told to stop."""
    caplog.set_level("INFO", "batchrunner")
    caplog.handler.addFilter(lambda record: "stopping" in str(record.msg) and release.set())


@pytest.fixture(autouse=True)
def no_filter_left(caplog):
    yield
    caplog.handler.filters.clear()


@pytest.mark.both_databases
def test_results_come_as_they_finish(queue, provider):
    release = hold(provider, "slow")
    submit(queue, "slow", "quick")
    run, order = queue.start(), []
    for result in run:
        order.append(result["custom_id"])
        release.set()
    assert order == ["quick", "slow"]
    assert (run.wait().statuses, run.wait().exit_status) == ({"succeeded": 2}, 0)
    assert list(queue.start()) == []


def test_results_make_a_data_frame(queue, provider):
    queue.submit({"id": n, "prompt": f"p{n}", "topic": "t"} for n in range(250))
    assert len(pd.DataFrame(queue.start())) == 250
    frame = pd.DataFrame(queue.results())
    assert list(frame["output"]) == [f"Answer to p{n}" for n in range(250)]
    always = batchrunner.Result.__required_keys__
    assert list(frame.columns) == [
        key for key in batchrunner.Result.__annotations__ if key in always
    ]
    assert str(frame["finished_at"].dt.tz) == "UTC"


def test_wait_with_a_timeout_reports_so_far(queue, provider):
    release = hold(provider, "slow")
    submit(queue, "slow")
    run = queue.start()
    provider.wait_until(lambda: provider.in_flight)
    report = run.wait(0.01)
    assert (report.exit_status, report.in_flight, report.remaining) == (None, 1, 1)
    release.set()
    assert run.wait().exit_status == 0


def test_breaking_out_stops_the_run_and_keeps_the_calls_in_flight(queue, provider, caplog):
    release = hold(provider, "slow")
    release_on_stop(release, caplog)
    submit(queue, "quick", "slow", "never")
    for _ in queue.start(concurrency=1):
        provider.wait_until(lambda: provider.asked("slow"))
        break
    assert statuses(queue) == ["succeeded", "succeeded", "queued"]


def test_leaving_a_block_is_no_second_stop(queue, provider):
    provider.script("slow", Say("Late.", delay=0.5))
    submit(queue, "slow", "never")
    with queue.start(concurrency=1) as run:
        provider.wait_until(lambda: provider.in_flight)
        run.stop()
    assert statuses(queue)[0] == "succeeded"


def test_a_second_stop_ends_the_calls_in_flight(queue, provider):
    hold(provider, "slow")
    submit(queue, "slow")
    run = queue.start(grace=1000)
    provider.wait_until(lambda: provider.in_flight)
    run.stop()
    run.stop()
    assert (run.wait().stopped_by, run.wait().exit_status) == ("signal", 4)
    assert statuses(queue) == ["queued"]


def test_a_watching_run_yields_what_is_submitted_later(queue, provider):
    with queue.start(watch=True) as run:
        submit(queue, "later")
        assert next(iter(run))["custom_id"] == "later"
    assert queue.status().workers == []


def test_the_workers_error_reaches_every_way_of_waiting(queue, provider):
    def in_a_block(run):
        with run:
            pass

    async def awaited(run):
        await run

    async def iterated(run):
        return [result async for result in run]

    submit(queue, "p")
    run = queue.start(max_cost=1)  # needs a limit and a price
    for way in (batchrunner.Run.wait, list, in_a_block):
        with pytest.raises(UsageError, match="cannot run"):
            way(run)
    for way in (awaited, iterated):
        with pytest.raises(UsageError, match="cannot run"):
            asyncio.run(way(run))


def test_async_code_keeps_its_loop(queue, provider):
    async def main():
        release = hold(provider, "slow")
        submit(queue, "slow", "quick")
        async with queue.start() as run:
            order = []
            async for result in run:
                order.append(result["custom_id"])
                asyncio.get_running_loop().call_later(0.01, release.set)
            return order, (await run).statuses

    assert asyncio.run(main()) == (["quick", "slow"], {"succeeded": 2})


def test_the_plain_calls_work_inside_a_running_loop_as_in_a_notebook(queue, provider):
    async def cell():
        submit(queue, "a")
        report = queue.run()
        submit(queue, "b")
        return report.exit_status, [result["output"] for result in queue.start()]

    assert asyncio.run(cell()) == (0, ["Answer to b"])


@pytest.mark.parametrize("way", ["await", "iterate", "block"])
def test_cancelling_the_task_stops_the_run(queue, provider, caplog, way):
    async def follow():
        if way == "await":
            await run
        elif way == "iterate":
            async for _ in run:
                pass
        else:
            async with run:
                await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(follow())
        await asyncio.to_thread(provider.wait_until, lambda: provider.in_flight)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    release_on_stop(hold(provider, "slow"), caplog)
    submit(queue, "slow", "never")
    run = queue.start(concurrency=1)
    asyncio.run(main())
    assert run.wait().stopped_by == "signal"
    assert statuses(queue) == ["succeeded", "queued"]


SCRIPT = """
import asyncio, logging, signal, sys
import batchrunner

signal.signal(signal.SIGINT, signal.default_int_handler)
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
run = batchrunner.Queue().start(concurrency=1)

async def main():
    await run

print("started", flush=True)
"""


@pytest.mark.parametrize(
    ("last_line", "interrupts", "expected"),
    [
        ("run.wait()", 1, "succeeded"),
        ("list(run)", 1, "succeeded"),
        ("asyncio.run(main())", 1, "succeeded"),
        ("sys.stdin.readline()", 0, "succeeded"),
        ("run.wait()", 2, "queued"),
    ],
)
def test_a_script_that_is_interrupted_or_just_ends(
    queue, provider, last_line, interrupts, expected
):
    release = hold(provider, "slow")
    submit(queue, "slow", "never")
    Path("script.py").write_text(SCRIPT + last_line)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "script.py"], text=True, **pipes) as script:
        try:
            assert script.stdout.readline() == "started\n"
            provider.wait_until(lambda: provider.in_flight)
            script.send_signal(signal.SIGINT) if interrupts else script.stdin.close()
            assert "stopping" in script.stdout.readline()
            script.send_signal(signal.SIGINT) if interrupts == 2 else release.set()
            script.wait(25)  # less than the grace
            assert ("KeyboardInterrupt" in script.stderr.read()) == bool(interrupts)
        finally:
            script.kill()
    assert statuses(queue) == [expected, "queued"]
    assert queue.status().workers == []


def test_every_public_name_is_there():
    assert [
        getattr(batchrunner, name).__name__ for name in batchrunner.__all__
    ] == batchrunner.__all__
