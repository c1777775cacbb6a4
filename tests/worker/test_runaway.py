"""A stream that will not end is cut off, keeps its text, and fails with a reason."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.provider import Say
from tests.support.wire import event


@pytest.mark.parametrize(
    ("bit", "pause", "settings", "said"),
    [
        ("and on ", 0, "", "far past its limit of 50 tokens"),
        (" " * 200, 0, "", "far past its limit of 50 tokens"),
        ("a", 0.05, "call_timeout = 0.3", "call_timeout"),
    ],
    ids=["words", "spaces", "trickle"],
)
def test_an_endless_stream(project, queue, bit, pause, settings, said):
    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(event({"choices": [{"delta": {"content": f"{bit}."}}]}))
            await asyncio.sleep(pause)

    async def main():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", endless)
        async with TestServer(app) as server:
            url = server.make_url("/v1")
            project.write(
                "batchrunner.toml", f"[endpoints.default]\nbase_url = '{url}'\n{settings}"
            )
            queue.submit([{"id": "a", "prompt": "p"}], model="m", max_tokens=50)
            await queue.start()

    asyncio.run(main())
    job = queue.job("a")
    assert (job.result["status"], job.result["output"], len(job.calls)) == ("failed", None, 1)
    assert job.result["partial_output"].startswith(f"{bit}.")
    assert said in job.result["detail"]


def test_long_reasoning_outside_the_limit_is_no_runaway(queue, provider):
    provider.default = Say("4", reasoning="Hm, so. " * 5000, output_tokens=1)
    queue.submit([{"prompt": "p"}], max_tokens=16)
    assert queue.run().statuses == {"succeeded": 1}


@pytest.mark.parametrize(("tier", "reason"), [("flex", "finished"), ("default", "dropped")])
def test_a_flex_call_may_be_silent_past_the_usual_timeout(project, queue, provider, tier, reason):
    table = '[endpoints.default]\nbase_url_env = "LLM_BASE_URL"\nfirst_token_timeout = 0.01\n'
    project.write("batchrunner.toml", table)
    provider.script("p", Say("At last.", delay=1.5))
    queue.submit([{"prompt": "p"}], service_tier=tier, max_retries=0)
    queue.run()
    assert ([result["reason"] for result in queue.results()], len(provider.seen)) == ([reason], 1)
