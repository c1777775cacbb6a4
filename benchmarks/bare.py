"""The yardstick: an aiohttp loop on uvloop that reads each answer and stores nothing.

Usage: bare.py URL FILE CONCURRENCY [stream]
"""

import asyncio
import json
import sys

import aiohttp
import uvloop

url, path, concurrency, *modes = sys.argv[1:]
streamed = "stream" in modes


async def answer(response):
    if not streamed:
        return (await response.json())["choices"][0]["message"]["content"]
    parts = []
    async for line in response.content:
        if line.startswith(b"data: {") and (choices := json.loads(line[6:])["choices"]):
            parts.append(choices[0]["delta"].get("content", ""))
    return "".join(parts)


async def work(session, lines):
    for line in lines:
        messages = [{"role": "user", "content": json.loads(line)["prompt"]}]
        body = {"model": "gpt-4o-mini", "messages": messages, "max_tokens": 500, "stream": streamed}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            assert await answer(response)


async def main(lines):
    connector, headers = aiohttp.TCPConnector(limit=0), {"Authorization": "Bearer none"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        await asyncio.gather(*(work(session, lines) for _ in range(int(concurrency))))


with open(path) as file:
    uvloop.run(main(file))
