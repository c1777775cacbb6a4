"""One endpoint's Batch API: its HTTP, how often it is asked, and what its failures mean."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from batchrunner import log
from batchrunner.config import Address, Config
from batchrunner.core.call import Reply
from batchrunner.core.errors import UsageError
from batchrunner.core.text import lenient_json, storable_json
from batchrunner.core.upload import Upload
from batchrunner.protocols import protocol_named
from batchrunner.protocols.batches import batch_api
from batchrunner.protocols.batches.api import HttpResponse
from batchrunner.protocols.limits import retry_after
from batchrunner.protocols.reader import MAX_REPLY_BYTES, as_json
from batchrunner.servers.http import Client, Unreachable

T = TypeVar("T")

FIRST_POLL = 2.0
SLOWEST_POLL = 300.0
# How long a list may lag behind a create, or results behind the end of their batch.
LONGEST_LAG = 600.0
SHORTEST_LAG = 10.0
_POLLS_OF_LAG = 60
_WORTH_SAYING = 10.0  # seconds of repeating one request
_MAX_REDIRECTS = 3

NO_ROUTE = (404, 405, 501)
# What reading JSON of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Failed(Exception):
    """A request came to nothing. `reply` says how, in the words of a live call."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.error)
        self.reply = reply


class Misshapen(Failed):
    """It answered in JSON, but not as any Batch API that we know does."""


class Provider:
    def __init__(self, address: Address, client: Client, patience: float) -> None:
        self.address = address
        self.endpoint = address.endpoint
        self.http = BatchHttp(client)
        self.api = batch_api(self.endpoint, self.http)
        self._patience = patience

    @property
    def lag(self) -> float:
        """Whoever polls a server often expects it to be quick in this too."""
        fixed = self.endpoint.batch_poll_interval or LONGEST_LAG
        return min(LONGEST_LAG, max(SHORTEST_LAG, _POLLS_OF_LAG * fixed))

    @property
    def slowest_poll(self) -> float:
        return self.endpoint.batch_poll_interval or SLOWEST_POLL

    def intervals(self) -> Iterator[float]:
        interval = FIRST_POLL
        while True:
            yield self.endpoint.batch_poll_interval or interval
            interval = min(1.5 * interval, SLOWEST_POLL)

    async def once(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except MALFORMED as error:
            said = f"its reply is not that of a Batch API: {type(error).__name__}"
            kind = Failed if isinstance(error, ValueError) else Misshapen
            raise kind(Reply("dropped", error=said)) from None

    async def probe(self, patience: float) -> Failed | None:
        """Without a list, a create in doubt could never be settled."""

        async def listing() -> Failed | None:
            try:
                await self.once(self.api.page(None))
            except Misshapen as failure:  # which waiting will not mend
                return failure
            return None

        try:
            return await self.repeat(listing, patience)
        except Failed as failure:
            return failure

    async def repeat(self, request: Callable[[], Awaitable[T]], patience: float | None = None) -> T:
        """Make a request that is safe to repeat, for as long as its trouble may pass."""
        patience = self._patience if patience is None else patience
        began, delay, said = time.monotonic(), min(self.slowest_poll, 1.0), False
        while True:
            try:
                return await self.once(request())
            except Failed as failure:
                reply = failure.reply
                wait = max(delay, reply.retry_after or 0)
                waited = time.monotonic() + wait - began
                if not may_pass(reply) or waited > patience:
                    raise
            if waited > _WORTH_SAYING and not said:
                trouble = {"http_status": reply.http_status, "error": reply.error}
                log.event(logging.WARNING, "waiting for a provider's Batch API", **trouble)
                said = True
            await asyncio.sleep(wait)
            delay = min(2 * delay, self.slowest_poll, 30.0)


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


def decode_line(line: bytes) -> Any:
    """Half a surrogate pair, which strict JSON lacks, must not cost a paid answer."""
    try:
        return msgspec.json.decode(line)
    except ValueError:
        return storable_json(lenient_json(line))


def may_pass(reply: Reply) -> bool:
    trouble = reply.outcome in ("busy", "dropped", "server_error") or reply.cause == "down"
    return trouble and reply.http_status not in NO_ROUTE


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


_PATIENCE = 5.0


def cancel_at_providers(config: Config, wanted: Sequence[tuple[Upload, int]]) -> list[str]:
    """Takes each upload with the number of its lines that are still wanted.

    Returns a sentence for each that should have stopped, and may yet be billing.
    """
    with ThreadPoolExecutor(1) as thread:  # the caller's may have a running loop
        problems = [
            thread.submit(asyncio.run, _try_to_cancel(config, *one)).result() for one in wanted
        ]
    return [problem for problem in problems if problem]


async def _try_to_cancel(config: Config, upload: Upload, wanted: int) -> str | None:
    remote, name = upload.notes.remote, upload.lane.endpoint
    if remote is None:
        return f"An upload to {name!r} is unconfirmed, until the next run looks for it."
    try:
        address = config.addresses(name)[0]
        client = Client(address, protocol_named(address.endpoint.protocol))
        try:
            await _cancel(Provider(address, client, _PATIENCE), upload, remote.id, wanted)
        finally:
            await client.close()
    except (UsageError, Failed) as error:
        if time.time() < (remote.deadline or 0):
            why = error.reply.evidence if isinstance(error, Failed) else f" ({error})"
            return f"Upload {remote.id} could not be cancelled at {name!r}{why}."
    return None


async def _cancel(provider: Provider, upload: Upload, batch_id: str, wanted: int) -> None:
    if not provider.api.should_cancel(upload.notes.size, wanted):
        return
    try:
        await provider.repeat(partial(provider.api.cancel, batch_id))
    except Failed:
        with suppress(Failed):
            remote = await provider.once(provider.api.get(batch_id))
            if remote.over or remote.phase == "cancelling":
                return
        raise
