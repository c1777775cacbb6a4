"""HTTP as a Batch API needs it: JSON, and files that are streamed both ways."""

import os
import time
from collections.abc import AsyncGenerator, Mapping
from typing import IO, Any

import aiohttp
import msgspec
from yarl import URL

from batchrunner.core.call import Reply
from batchrunner.protocols.batches.api import HttpResponse
from batchrunner.protocols.limits import retry_after
from batchrunner.protocols.reader import MAX_REPLY_BYTES, as_json
from batchrunner.servers.http import Client, Unreachable

_MAX_REDIRECTS = 3


class Failed(Exception):
    """A request came to nothing. `reply` says how, in the words of a live call."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.error)
        self.reply = reply


class BatchHttp:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def ask(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        file: IO[bytes] | None = None,
        form: tuple[Mapping[str, str], str] | None = None,
        headers: Mapping[str, str] = {},
    ) -> HttpResponse:
        def body() -> Any:
            if file:
                return _multipart(file, *form) if form else _whole(file)
            return None if json is None else aiohttp.JsonPayload(json)

        try:
            async with self._client.request(method, url, headers=headers, data=body) as response:
                content = await self._read(response)
        except Unreachable as error:
            raise Failed(error.reply) from None
        return HttpResponse(
            msgspec.json.decode(content) if content.strip() else {}, response.headers
        )

    async def lines(self, url: str) -> AsyncGenerator[bytes]:
        try:
            for _ in range(_MAX_REDIRECTS):  # to storage, which is given no key
                async with self._client.request("GET", url) as response:
                    if 300 <= response.status < 400 and "Location" in response.headers:
                        url = str(
                            response.url.join(URL(response.headers["Location"], encoded=True))
                        )
                        continue
                    if response.status >= 300:
                        await self._read(response)
                    while line := await _line(response.content):
                        yield line
                    return
        except Unreachable as error:
            raise Failed(error.reply) from None
        raise Failed(Reply("dropped", error="too many redirects"))

    def reply(self, status: int, body: Any) -> Reply:
        """What a live call would have made of this response."""
        reader = self._client.reader(status, streamed=False)
        text = body if isinstance(body, str | bytes) else as_json(body)
        reader.feed(text.encode() if isinstance(text, str) else text)
        reply = reader.finish()
        reply.error = reply.error and self._client.redact(reply.error)
        return reply

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        content = bytearray()
        while len(content) < MAX_REPLY_BYTES and (chunk := await response.content.readany()):
            content += chunk
        if response.status < 300:
            return bytes(content)
        reply = self.reply(response.status, bytes(content))
        reply.retry_after = retry_after(response.headers, time.time()) or reply.retry_after
        raise Failed(reply)


async def _line(content: aiohttp.StreamReader) -> bytes:
    return await content.readline(max_line_length=MAX_REPLY_BYTES)


def _whole(file: IO[bytes]) -> aiohttp.Payload:
    """On a descriptor of its own, since aiohttp closes what it has sent."""
    copy = os.fdopen(os.dup(file.fileno()), "rb")
    copy.seek(0)
    return aiohttp.BufferedReaderPayload(copy, content_type="application/octet-stream")


def _multipart(file: IO[bytes], fields: Mapping[str, str], name: str) -> aiohttp.FormData:
    form = aiohttp.FormData(fields)
    form.add_field("file", _whole(file), filename=name)
    return form
