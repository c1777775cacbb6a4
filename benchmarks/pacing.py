"""How much of a rate limit that it was not told of does `batchrunner run` use?

Each scenario is a loopback provider with its own limit, and a real process with no settings.
Run it with `python -m benchmarks.pacing`.
"""

import asyncio
import json
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from aiohttp import web

from tests.pacing.servers import RETRY_AFTER, Bucket, FixedWindow, SlidingWindow

COMMAND = str(Path(sys.executable).with_name("batchrunner"))
CALL_SECONDS = 0.5
WORK_SECONDS = 30
SIDE_BY_SIDE = 3  # more than this would measure two cores, not the pacing
LIMITS = {
    "token bucket": lambda rate: Bucket(rate, rate),
    "fixed window": lambda rate: FixedWindow(rate, 1),
    "sliding window": lambda rate: SlidingWindow(rate, 1),
}
ANSWER = {
    "choices": [{"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 1},
}


class Provider:
    def __init__(self, limit, retry_after):
        self.limit, self.retry_after = limit, retry_after
        self.answered = self.turned_away = 0
        self.first_call = self.last_answer = None

    async def handle(self, request):
        await request.read()
        self.first_call = self.first_call or time.monotonic()
        if (wait := self.limit.admit(time.monotonic() - self.first_call)) is not None:
            self.turned_away += 1
            seconds = self.retry_after(wait)
            headers = {"Retry-After": f"{seconds:g}"} if seconds else {}
            body = {"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}
            return web.json_response(body, status=429, headers=headers)
        await asyncio.sleep(CALL_SECONDS)
        self.answered += 1
        self.last_answer = time.monotonic()
        return web.json_response(ANSWER)


async def run_jobs(count, port):
    with tempfile.TemporaryDirectory() as folder:
        rows = (json.dumps({"prompt": f"Job {n}"}) + "\n" for n in range(count))
        Path(folder, "jobs.jsonl").write_text("".join(rows))
        process = await asyncio.create_subprocess_exec(
            *(COMMAND, "submit", "jobs.jsonl", "--run", "--quiet"),
            cwd=folder,
            env={"LLM_BASE_URL": f"http://127.0.0.1:{port}/v1", "LLM_MODEL": "m", "HOME": folder},
        )
        if await process.wait():
            raise SystemExit(f"batchrunner exited with status {process.returncode}")


async def measure(limit, retry_after, rate, turns):
    provider = Provider(LIMITS[limit](rate), RETRY_AFTER[retry_after])
    app = web.Application()
    app.router.add_post("/v1/chat/completions", provider.handle)
    runner = web.AppRunner(app, access_log=None)
    async with turns:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            await run_jobs(rate * WORK_SECONDS, runner.addresses[0][1])
        finally:
            await runner.cleanup()
    used = provider.answered / (provider.last_answer - provider.first_call) / rate
    turned_away = provider.turned_away / (provider.turned_away + provider.answered)
    return f"| {limit} | {retry_after} | {rate} | {used:.0%} | {turned_away:.1%} |"


async def main():
    print("| Limit | Retry-After | Calls a second | Limit used | Turned away |")
    print("|---|---|---|---|---|")
    turns = asyncio.Semaphore(SIDE_BY_SIDE)
    scenarios = product(LIMITS, RETRY_AFTER, (30, 100))
    for row in [asyncio.create_task(measure(*scenario, turns)) for scenario in scenarios]:
        print(await row, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
