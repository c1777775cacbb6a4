"""One batch through another runner, in that runner's own environment.

Usage: peer.py NAME URL FILE CONCURRENCY
"""

import asyncio
import json
import os
import sys
from pathlib import Path

name, url, path, concurrency = *sys.argv[1:4], int(sys.argv[4])
prompts = [json.loads(line)["prompt"] for line in Path(path).read_text().splitlines()]
MODEL, UNLIMITED = "gpt-4o-mini", 10**9


async def flexllm():
    from flexllm import LLMClient

    checkpoint = Path("checkpoint.jsonl")
    checkpoint.unlink(missing_ok=True)
    client = LLMClient(
        model=MODEL, base_url=url, api_key="none", concurrency_limit=concurrency, max_qps=UNLIMITED
    )
    conversations = [[{"role": "user", "content": prompt}] for prompt in prompts]
    async with client:
        await client.chat_batch(conversations, output_jsonl=str(checkpoint), show_progress=False)
    return [json.loads(line)["output"] for line in checkpoint.read_text().splitlines()]


async def lm_deluge():
    from lm_deluge import LLMClient
    from lm_deluge.models import register_model

    os.environ["BENCH_KEY"] = "none"
    register_model("bench", MODEL, url, "BENCH_KEY")
    client = LLMClient(
        "bench",
        max_requests_per_minute=UNLIMITED,
        max_tokens_per_minute=UNLIMITED * 1000,
        max_concurrent_requests=concurrency,
    )
    responses = await client.process_prompts_async(prompts, show_progress=False)
    return [response.completion for response in responses]


async def openai():
    from openai import AsyncOpenAI

    client, waiting, answers = AsyncOpenAI(base_url=url, api_key="none"), iter(prompts), []

    async def work():
        for prompt in waiting:
            messages = [{"role": "user", "content": prompt}]
            reply = await client.chat.completions.create(model=MODEL, messages=messages)
            answers.append(reply.choices[0].message.content)

    await asyncio.gather(*(work() for _ in range(concurrency)))
    return answers


answers = asyncio.run({"flexllm": flexllm, "lm-deluge": lm_deluge, "openai": openai}[name]())
assert len(answers) == len(prompts)
assert all(answers)
