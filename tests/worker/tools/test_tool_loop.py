import json
import signal
from pathlib import Path

import pytest

from tests.support.provider import Say

ADD = '''
    used = []

    def add(a: int, b: int = 1):
        """Add two numbers."""
        used.append((a, b))
        return a + b
'''


def wants(*calls, **more):
    return Say("", "tool_use", tool_calls=calls, **more)


def told(seen):
    """The tools' results in a request."""
    return [message["content"] for message in seen.body["messages"] if message["role"] == "tool"]


def use(queue, provider, *calls, tools):
    """Have the model make `calls` in one turn, and return what it is told."""
    provider.script("p", wants(*calls), "Done.")
    queue.submit([{"id": "a", "prompt": "p"}], use_tools=tools)
    (result,) = queue.start()
    assert result["output"] == "Done."
    return told(provider.seen[-1])


@pytest.mark.both_databases
def test_the_loop_goes_round_until_the_model_answers(queue, provider, define):
    define(ADD, tools=["add"])
    first = Say("Adding.", "tool_use", tool_calls=[("add", '{"a": 1, "b": 2}')])
    under_a_plain_stop = Say("", tool_calls=[("add", '{"a": 3}')])
    provider.script("p", first, under_a_plain_stop, "It is 4.")
    queue.submit([{"id": "a", "prompt": "p"}], use_tools=["add"])

    (result,) = queue.start()

    assert (result["output"], result["reason"], result["call_count"]) == ("It is 4.", "finished", 3)
    messages = provider.seen[-1].body["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "assistant", "tool"]
    assert messages[1]["content"] == "Adding."
    assert messages[2]["tool_call_id"] == messages[1]["tool_calls"][0]["id"]
    assert told(provider.seen[-1]) == ["3", "4"]
    assert [(call.kind, [tool.result for tool in call.tools]) for call in queue.job("a").calls] == [
        ("first", ["3"]),
        ("turn", ["4"]),
        ("turn", []),
    ]


def test_a_schema_comes_from_the_signature(queue, provider, define):
    source = '''
        from __future__ import annotations
        import dataclasses, datetime, functools, typing
        import msgspec

        @dataclasses.dataclass
        class Place:
            city: str

        def find(
            place: Place,
            day: typing.Annotated[datetime.date, msgspec.Meta(description="When")],
            unit: typing.Literal["C", "F"] = "C",
            tags: list[str] = ["x"],
            anything=object(),
            **rest,
        ):
            """Find it."""
            return {"city": place.city, "weekday": day.weekday(), "unit": unit, "tags": tags}

        bound = functools.partial(find, unit="F")
    '''
    define(source, tools=["find", "bound"])
    arguments = '{"place": {"city": "Oslo"}, "day": "2024-01-02"}'
    calls = ("find", arguments), ("bound", arguments)
    found, bound = map(json.loads, use(queue, provider, *calls, tools=["find", "bound"]))

    assert found == {"city": "Oslo", "weekday": 1, "unit": "C", "tags": ["x"]}
    assert bound["unit"] == "F"
    schema, other = (tool["function"] for tool in provider.seen[0].body["tools"])
    assert (schema["name"], schema["description"]) == ("find", "Find it.")
    assert other["description"] == "Find it."
    parameters = schema["parameters"]
    assert parameters["required"] == ["place", "day"]
    assert parameters["properties"]["day"]["description"] == "When"
    assert parameters["properties"]["unit"]["enum"] == ["C", "F"]
    assert parameters["$defs"]["Place"]["properties"] == {"city": {"type": "string"}}


def test_calls_run_side_by_side_sync_or_async(queue, provider, define):
    source = """
        import asyncio, threading
        barrier = threading.Barrier(4, timeout=30)

        def sync(n: int):
            barrier.wait()
            return n

        async def other(n: int):
            await asyncio.to_thread(barrier.wait)
            return f"async {n}"
    """
    define(source, tools=["sync", "other"])
    calls = [(name, json.dumps({"n": n})) for n, name in enumerate(["sync", "other"] * 2)]
    assert use(queue, provider, *calls, tools=["sync", "other"]) == ["0", "async 1", "2", "async 3"]


def test_whatever_goes_wrong_goes_back_to_the_model(queue, provider, define):
    source = """
        import asyncio, sys

        def add(a: int): return a
        def now(): return "noon"
        def boom(): raise KeyError("oops")
        def own_timeout(): raise TimeoutError("the socket's")
        def leave(): sys.exit(1)
        async def cancelled(): raise asyncio.CancelledError
        def big(): return "x" * 101
        def odd(): return "a\\0b\\ud800"
        def loop():
            value = []
            value.append(value)
            return value
        def secret(): raise AssertionError("not offered")
    """
    offered = "add now boom own_timeout leave cancelled big odd loop".split()
    define(source, tools=[*offered, "secret"], options="max_result_size = 100")
    expected = [
        ("add", '{"a": "x"}', "Error: bad arguments: Expected `int`, got `str`"),
        ("add", "{}", "Error: bad arguments: Object missing required field `a`"),
        ("add", '{"a": 1, "z": 1}', "Error: bad arguments: Object contains unknown field `z`"),
        ("add", '{"a": ', "Error: bad arguments"),
        ("now", "", "noon"),
        ("boom", "{}", "Error: KeyError: 'oops'"),
        ("own_timeout", "{}", "Error: TimeoutError: the socket's"),
        ("leave", "{}", "Error: SystemExit"),
        ("cancelled", "{}", "Error: CancelledError"),
        ("big", "{}", "Error: the result has 101 characters; the limit is 100"),
        ("odd", "{}", "a\ufffdb\ufffd"),
        ("loop", "{}", "Error: the result cannot be written as JSON"),
        ("secret", "{}", "Error: the tool 'secret' is denied"),
        ("invented", "{}", "Error: the tool 'invented' is denied"),
    ]
    results = use(queue, provider, *(case[:2] for case in expected), tools=offered)
    starts = [case[2] for case in expected]
    assert [said[: len(start)] for said, start in zip(results, starts, strict=True)] == starts


def test_a_slow_tool_times_out(queue, provider, define):
    source = """
        import asyncio, threading
        release = threading.Event()

        def sync(): release.wait()
        async def other(): await asyncio.Event().wait()
    """
    mine = define(source, tools=["sync", "other"], options="timeout = 0.1")
    results = use(queue, provider, ("sync", "{}"), ("other", "{}"), tools=["sync", "other"])
    mine().release.set()
    assert results == ["Error: timed out after 0.1 s"] * 2


def test_blocking_tools_stall_no_other_job(queue, provider, define):
    source = """
        import threading
        release = threading.Event()

        def block(wait: bool): return not wait or release.wait(60)
    """
    mine = define(source, tools=["block"])
    prompts = [*(f"stuck{n}" for n in range(12)), "free"]
    for prompt in prompts:
        provider.script(prompt, wants(("block", json.dumps({"wait": prompt != "free"}))), "Done.")
    queue.submit([{"id": prompt, "prompt": prompt} for prompt in prompts], use_tools=["block"])

    results = iter(queue.start())
    assert next(results)["custom_id"] == "free"
    mine().release.set()
    assert [result["output"] for result in results] == ["Done."] * 12


def test_a_cut_tool_call_is_never_run(queue, provider, define):
    mine = define(ADD, tools=["add"])
    whole, half = ("add", '{"a": 1}'), ("add", '{"a": 1')
    provider.script("cut", Say("", "output_limit", tool_calls=[whole]))
    provider.script("mislabelled", wants(whole, half, output_tokens=20))
    provider.script("nameonly", wants(("add", ""), output_tokens=20))
    provider.script("dropped", wants(whole, drop="reset"))
    provider.script(
        "grows", Say("", "output_limit", tool_calls=[half]), wants(("add", '{"a": 7}')), "8"
    )
    rows = [{"prompt": prompt} for prompt in ("cut", "mislabelled", "nameonly", "dropped")]
    rows.append({"prompt": "grows", "on_length": "continue"})
    queue.submit(rows, use_tools=["add"], max_tokens=20, max_retries=0)
    queue.run()

    assert [r["reason"] for r in queue.results()] == [*["output_limit"] * 3, "dropped", "finished"]
    assert mine().used == [(7, 1)]
    assert [seen.limit for seen in provider.asked("grows")][:2] == [20, 80]


def test_max_turns_bounds_the_loop(queue, provider, define):
    mine = define(ADD, tools=["add"])
    provider.default = wants(("add", '{"a": 1}'))
    queue.submit([{"prompt": "p"}], use_tools=["add"], max_turns=2)
    (result,) = queue.start()
    assert (result["status"], result["reason"], result["output"]) == ("failed", "turn_limit", None)
    assert (len(mine().used), len(provider.seen)) == (2, 3)


def test_without_use_tools_the_calls_are_the_output(queue, provider):
    provider.default = wants(("f", '{"a": 1}'))
    queue.submit([{"prompt": "p", "tools": [{"type": "function", "function": {"name": "f"}}]}])
    (result,) = queue.start()
    assert result["reason"] == "tool_use"
    assert json.loads(result["output"])[0]["function"] == {"name": "f", "arguments": '{"a": 1}'}


@pytest.mark.both_databases
def test_after_a_crash_the_loop_resumes_at_its_stored_turn(project, queue, provider, define):
    source = """
        import os, pathlib, signal

        def step(n: int):
            log = pathlib.Path("log")
            with log.open("a") as file:
                file.write(str(n))
            if log.read_text() == "12":
                os.kill(os.getpid(), signal.SIGKILL)
            return n
    """
    define(source, tools=["step"])
    steps = wants(("step", '{"n": 1}')), wants(("step", '{"n": 2}'))
    provider.script("p", *steps, Say("", drop="silence"), "Done.")
    queue.submit([{"prompt": "p"}], use_tools=["step"])

    project.cli("run", status=-signal.SIGKILL)  # inside the second tool
    worker = project.spawn("run")
    provider.wait_until(lambda: len(provider.seen) == 3)
    worker.kill()  # inside the call after it
    worker.wait()
    (result,) = queue.start()

    assert result["output"] == "Done."
    assert Path("log").read_text() == "122"
    assert [told(seen) for seen in provider.seen] == [[], ["1"], ["1", "2"], ["1", "2"]]


def test_a_tool_takes_and_returns_pydantic_models(queue, provider, define):
    source = """
        from datetime import date
        from pydantic import BaseModel, Field

        class Part(BaseModel):
            name: str
            due: date

        def order(parts: list[Part], count: int = Field(1, gt=0, description="Of each")):
            return [count * part.due.day for part in parts] + parts
    """
    define(source, tools=["order"])
    parts = '"parts": [{"name": "hinge", "due": "2030-01-05"}]'
    calls = [("order", f"{{{parts}{more}}}") for more in ("", ', "count": 0', ', "other": 1')]
    fine, too_few, unknown = use(queue, provider, *calls, tools=["order"])

    assert json.loads(fine) == [5, {"name": "hinge", "due": "2030-01-05"}]
    assert "greater than 0" in too_few
    assert unknown.startswith("Error: bad arguments")
    schema = provider.seen[0].body["tools"][0]["function"]["parameters"]
    assert (schema["required"], schema["properties"]["count"]["description"]) == (
        ["parts"],
        "Of each",
    )
    assert schema["$defs"]["Part"]["required"] == ["name", "due"]


def test_what_a_tool_prints_stays_out_of_the_json_report(project, provider, define):
    source = """
        import os
        print("Imported.")

        def noisy():
            print("Called.")
            return os.system("echo Its child.")
    """
    define(source, tools=["noisy"])
    provider.script("p", wants(("noisy", "{}")), "Done.")
    jobs = project.write("jobs.jsonl", [{"prompt": "p", "use_tools": ["noisy"]}])
    done = project.cli("submit", jobs, "--run", "--json")

    assert json.loads(done.stdout)["statuses"] == {"succeeded": 1}
    assert {"Imported.", "Called.", "Its child."} <= set(done.stderr.splitlines())


def test_a_tool_that_was_edited_is_imported_again(queue, provider, define):
    for version in ("first", "mended"):
        define(f"def which(): return {version!r}", tools=["which"])
        assert use(queue, provider, ("which", "{}"), tools=["which"]) == [version]
        queue.delete("default")
