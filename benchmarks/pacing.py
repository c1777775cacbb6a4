"""How much of a rate limit does `batchrunner run` use, and how many calls are turned away?

Each case is a loopback provider with a limit, and a real process that has more jobs than it can
finish. The limit used is the calls admitted in a fixed time from the first, over those admitted to
a client that knows the limit. Usage: python -m benchmarks.pacing [WORDS...], which
picks the cases whose group or name has any of those words.
"""

import asyncio
import base64
import json
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from pathlib import Path
from time import monotonic

from aiohttp import web

from tests.pacing.servers import RETRY_AFTER, Bucket, FixedWindow, SlidingWindow, TokenQuotas
from tests.support.project import COMMAND

SIDE_BY_SIDE = {"quick": 3, "models": 1, "slow": 20}  # more would measure the cores, not the pacing
STARTS_APART = 5  # seconds
WINDOWS = {
    "token bucket": lambda calls, span: Bucket(calls / span, calls),
    "fixed window": FixedWindow,
    "sliding window": SlidingWindow,
}
PHOTO = "data:image/jpeg;base64," + base64.b64encode(random.Random(0).randbytes(200_000)).decode()


@dataclass
class Case:
    group: str
    name: str
    limit: Callable
    seconds: float  # measured
    call_seconds: float = 0.5
    retry_after: str = "none"
    tokens: tuple = (10, 1)  # read and written
    spread: float = 0.0  # the deviation of their logarithms
    content: object = "Rate this."
    settings: str = ""
    other_limit: Callable | None = None  # that of a second model, which gets the same jobs


def cases():
    for (kind, window), retry_after, rate in product(WINDOWS.items(), RETRY_AFTER, (30, 100)):
        name = f"{rate} a second, {kind}, Retry-After {retry_after}"
        yield Case("quick", name, partial(window, rate, 1), 29.9, retry_after=retry_after)

    free, throttled = partial(Bucket, 150, 150), partial(Bucket, 1, 1)
    yield Case("models", "150 a second, alone", free, 30, 0.1)
    name = "150 a second, beside a model with 1 a second"
    yield Case("models", name, free, 30, 0.1, other_limit=throttled)

    for call in (2, 0.05):
        for gap, seconds in ((1, 150), (4, 600)):
            name = f"{gap} s between calls of {call} s"
            yield Case("slow", name, partial(SlidingWindow, 1, gap), seconds - 0.1, call)
        for kind, window in WINDOWS.items():
            name = f"15 a minute, {kind}, calls of {call} s"
            yield Case("slow", name, partial(window, 15, 60), 599.9, call)
    for tight, rates in {"input": (1000, 25_000), "output": (25_000, 1000)}.items():
        name = f"Token quotas, with {tight} the tighter"
        quotas = partial(TokenQuotas, *rates, 60)
        yield Case("slow", name, quotas, 300, 2, tokens=(500, 500), spread=0.6)
    yield Case(
        "slow",
        "Photos under tokens_per_minute",
        partial(SlidingWindow, 50, 60),
        179.9,
        2,
        tokens=(1100, 100),
        content=[{"type": "image_url", "image_url": {"url": PHOTO}}],
        settings="tokens_per_minute = 60_000",
    )


def usages(case):
    dice = random.Random(0)
    while True:
        yield [round(tokens * dice.lognormvariate(0, case.spread)) for tokens in case.tokens]


def most_admitted(case):
    limit, usage, now, admitted = case.limit(), usages(case), 0.0, 0
    while True:
        while (wait := limit.admit(now)) is not None:
            now += wait + 1e-9
        if now > case.seconds:
            return admitted
        limit.charge(*next(usage))
        admitted += 1


class Provider:
    def __init__(self, case):
        self.admitted = self.turned_away = 0
        self.over = asyncio.Event()
        self._case, self._usages, self._began = case, usages(case), None
        self._limits = {"m": case.limit(), "other": case.other_limit and case.other_limit()}

    async def handle(self, request):
        case, model = self._case, (await request.json())["model"]
        if not self._began:
            self._began = monotonic()
            asyncio.get_running_loop().call_later(case.seconds, self.over.set)
        limit, counts = self._limits[model], model == "m" and not self.over.is_set()
        if (wait := limit.admit(monotonic() - self._began)) is not None:
            self.turned_away += counts
            seconds = RETRY_AFTER[case.retry_after](wait)
            headers = {"Retry-After": f"{seconds:g}"} if seconds else {}
            body = {"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}
            return web.json_response(body, status=429, headers=headers)
        self.admitted += counts
        read, written = next(self._usages)
        limit.charge(read, written)
        await asyncio.sleep(case.call_seconds)
        choice = {"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return web.json_response({"choices": [choice], "usage": usage})


async def run_until(over, case, jobs, port, folder):
    row = {"messages": [{"role": "user", "content": case.content}], "max_tokens": 200}
    row["max_tokens"] *= 100 if case.spread else 1  # so that no answer looks cut
    Path(folder, "jobs.jsonl").write_text(
        "".join(json.dumps({"id": f"r{n}"} | row) + "\n" for n in range(jobs))
    )
    Path(folder, "batchrunner.toml").write_text(
        f'[endpoints.default]\nbase_url = "http://127.0.0.1:{port}/v1"\n{case.settings}'
    )
    models = ["--model=other"] * bool(case.other_limit) + ["--model=m"]
    process = await asyncio.create_subprocess_exec(
        *(COMMAND, "submit", "jobs.jsonl", *models, "--run", "--quiet"),
        cwd=folder,
        env={"HOME": folder},
        stderr=asyncio.subprocess.PIPE,
    )
    ended = asyncio.create_task(process.communicate())
    await asyncio.wait([ended, asyncio.create_task(over.wait())], return_when="FIRST_COMPLETED")
    if ended.done():
        raise SystemExit(f"{case.name}: batchrunner ended early.\n{ended.result()[1].decode()}")
    process.terminate()
    await ended


async def measure(case, turns, delay):
    provider, most = Provider(case), most_admitted(case)
    app = web.Application()
    app.router.add_post("/v1/chat/completions", provider.handle)
    runner = web.AppRunner(app, access_log=None)
    await asyncio.sleep(delay)
    async with turns:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            with tempfile.TemporaryDirectory() as folder:
                await run_until(provider.over, case, most + 50, runner.addresses[0][1], folder)
        finally:
            await runner.cleanup()
    turned_away = provider.turned_away / (provider.turned_away + provider.admitted)
    return (
        f"| {case.name} | {case.seconds:.0f} | {provider.admitted / most:.0%} | {turned_away:.1%} |"
    )


async def main(words):
    print("| Limit | Seconds | Limit used | Turned away |\n|---|--:|--:|--:|")
    turns = {group: asyncio.Semaphore(most) for group, most in SIDE_BY_SIDE.items()}
    chosen = (case for case in cases() if any(w in f"{case.group} {case.name}" for w in words))
    for group, its_cases in groupby(chosen, lambda case: case.group):
        rows = (measure(case, turns[group], n * STARTS_APART) for n, case in enumerate(its_cases))
        for row in list(map(asyncio.create_task, rows)):
            print(await row, flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or SIDE_BY_SIDE))
