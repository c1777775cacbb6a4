"""HTTP to one endpoint. aiohttp's errors become outcomes here and nowhere else."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from batchrunner.config import Address
from batchrunner.core.call import Outcome, Reply
from batchrunner.core.endpoint import Listing, Traits, dialect_of
from batchrunner.core.steps import Send
from batchrunner.core.text import one_line, storable
from batchrunner.protocols import Protocol
from batchrunner.protocols.anthropic import RESUMPTION_BETA
from batchrunner.protocols.limits import retry_after
from batchrunner.protocols.reader import Reader
from batchrunner.protocols.streams import Leash
from batchrunner.servers.keys import Headers, KeyCommand
from batchrunner.servers.network import is_loopback, proxy_for, trusted
from batchrunner.servers.post import MAX_HEADER_BYTES, NotHttp, Post

CONNECT_TIMEOUT = 30
LISTING_TIMEOUT = 5
MAX_LISTING_BYTES = 16 * 2**20
# Under the 5 s after which uvicorn closes an idle connection, so that we never race it.
_KEEP_ALIVE = 3
_SHORTEST_SECRET = 6

T = TypeVar("T")

_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Unreachable(Exception):
    """`reply` is blocked if the request was never sent, and dropped if it may have been."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.error)
        self.reply = reply


class Transfer:
    """One call's response as it arrives. It outlives an abort, so the text so far is kept."""

    reader: Reader | None = None
    headers: Mapping[str, str] = {}
    _progress = 0

    def __init__(
        self, now: float, send: Send | None = None, on_output: Callable[[], None] | None = None
    ) -> None:
        self.send = send or Send()
        self.on_output = on_output  # called once, at the first
        self.sent_at = self._moved_at = now

    def overdue(self, now: float, first_token_timeout: float, read_timeout: float) -> str | None:
        progress = self.reader.progress if self.reader else 0
        if progress != self._progress:
            self._progress, self._moved_at = progress, now
        elif progress and now - self._moved_at > read_timeout:
            return f"no progress for {read_timeout:g} s, the endpoint's read_timeout"
        elif not progress and now - self._moved_at > first_token_timeout:
            return f"no output in {first_token_timeout:g} s, the endpoint's first_token_timeout"
        return None


class Client:
    def __init__(self, address: Address, protocol: Protocol) -> None:
        endpoint = address.endpoint
        self._address = address
        self._protocol = protocol
        self._urls: dict[str, URL] = {}
        self._headers: dict[str, Headers] = {}
        secrets = [address.key, *endpoint.query.values()]
        secrets += [endpoint.headers[name] for name in endpoint.headers_env]
        self._secrets = [s for s in secrets if s and len(s) >= _SHORTEST_SECRET]
        self._command = None
        if address.key_command:
            self._command = KeyCommand(address.key_command, address.folder)
        self._finish_words: dict[str, Outcome] = {
            word.lower(): outcome for word, outcome in endpoint.finish_reasons.items()
        }
        self._session = self._new_session()
        self._post_to = lru_cache(16)(self._new_post)

    @property
    def proxied_loopback(self) -> bool:
        """Whether calls to this machine go by a proxy, which is seldom meant."""
        base = self._url("")
        return is_loopback(base.host or "") and proxy_for(base) is not None

    def post(self, path: str, body: bytes, traits: Traits, transfer: Transfer) -> Awaitable[Reply]:
        return self._signed(partial(self._post, path, body, transfer), traits)

    @asynccontextmanager
    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] = {}, data: Any = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Any other request. `data` is a body, or a function that makes one anew for each try.
        Secrets go only to the endpoint's own origin. Raises Unreachable."""
        endpoint, target = self._address.endpoint, URL(url)
        own = target.origin() == self._url("").origin()
        timeout = aiohttp.ClientTimeout(
            sock_connect=CONNECT_TIMEOUT, sock_read=endpoint.read_timeout
        )

        async def send(signed: Headers) -> aiohttp.ClientResponse:
            sending = self._session.request(
                method,
                target.update_query(endpoint.query) if own else URL(url, encoded=True),
                headers={**signed, **headers},
                data=data() if callable(data) else data,
                timeout=timeout,
                allow_redirects=False,
            )
            return await responses.enter_async_context(sending)

        try:
            async with AsyncExitStack() as responses:
                response = await (self._signed(send) if own else send(CIMultiDict()))
                if isinstance(response, Reply):
                    raise Unreachable(response)
                yield response
        except _NEVER_SENT as error:
            raise Unreachable(self._unreachable(error)) from None
        except _BROKEN as error:
            raise Unreachable(Reply("dropped", error=self.redact(_describe(error)))) from None

    def _signed(
        self, send: Callable[[Headers], Awaitable[T]], traits: Traits | None = None
    ) -> Awaitable[T | Reply]:
        headers = self._headers_for(traits)
        return self._command.signed(send, headers) if self._command else send(headers)

    def reader(self, status: int, *, streamed: bool) -> Reader:
        reader = self._protocol.reader(status, streamed=streamed)
        reader.configured = self._finish_words
        return reader

    async def _post(self, path: str, body: bytes, transfer: Transfer, signed: Headers) -> Reply:
        transfer.reader, send = None, transfer.send
        if send.resumable:
            signed = signed.copy()
            betas = [*signed.getall("anthropic-beta", ()), RESUMPTION_BETA]
            signed["anthropic-beta"] = ",".join(betas)
        try:
            response = await self._post_to(path, tuple(signed.items())).send(body)
            try:
                transfer.headers = headers = response.headers
                streamed = response.status < 300 and "event-stream" in headers.get(
                    "Content-Type", ""
                )
                transfer.reader = reader = self.reader(response.status, streamed=streamed)
                leash = Leash(send, self._address.endpoint.call_timeout, time.monotonic())
                content = response.content
                while not reader.abandoned and (chunk := await content.readany()):
                    reader.feed(chunk)
                    if transfer.on_output and reader.progress:
                        transfer.on_output()
                        transfer.on_output = None
                    if content.at_eof():
                        break
                    if why := leash.strained(reader, len(chunk), time.monotonic()):
                        reader.cut_off(why)
            finally:
                response.release()
        except _NEVER_SENT as error:
            return self._unreachable(error)
        except _BROKEN as error:
            return self.reply_so_far(transfer, _describe(error))
        return self.reply_so_far(transfer, None)

    def reply_so_far(self, transfer: Transfer, broken: str | None) -> Reply:
        if transfer.reader is None:
            return Reply("dropped", error=self.redact(broken or ""))
        reply, headers = transfer.reader.finish(broken), transfer.headers
        if request_id := headers.get("x-request-id") or headers.get("request-id"):
            reply.request_id = storable(request_id[:200])
        if reply.outcome == "busy":
            reply.retry_after = retry_after(headers, time.time()) or reply.retry_after
        elif 300 <= transfer.reader.status < 400:
            reply.error = "a redirect, which is never followed: set base_url to the final address"
        if reply.error:
            reply.error = self.redact(reply.error)
        return reply

    async def list_models(self) -> tuple[int, bytes] | Reply:
        """The status and body of `GET /models`, or a blocked reply if nothing answers."""
        return await self._signed(self._list_models)

    async def _list_models(self, signed: Headers) -> tuple[int, bytes] | Reply:
        try:
            # On a connection of its own: a pooled one may be as dead as the call's was.
            async with (
                asyncio.timeout(LISTING_TIMEOUT),
                self._new_session() as session,
                session.get(
                    self._url("/models"), headers=signed, allow_redirects=False
                ) as response,
            ):
                body = bytearray()
                while len(body) < MAX_LISTING_BYTES and (chunk := await response.content.readany()):
                    body += chunk
                return response.status, bytes(body)
        except _NEVER_SENT as error:
            return self._unreachable(error)
        except _BROKEN as error:
            return Reply("dropped", error=self.redact(_describe(error)), cause="down")

    async def close(self) -> None:
        if self._command:
            await self._command.close()
        await self._session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        base = self._url("")
        # Not `trust_env`, which looks the proxy up on a thread for each call and reads .netrc.
        proxy = proxy_for(base)
        trust = trusted() if base.scheme == "https" else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust, keepalive_timeout=_KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    def _new_post(self, path: str, headers: tuple[tuple[str, str], ...]) -> Post:
        return Post(self._session, proxy_for(self._url("")), self._url(path), headers)

    def _url(self, path: str) -> URL:
        if (url := self._urls.get(path)) is None:
            endpoint = self._address.endpoint
            url = self._urls[path] = URL(f"{endpoint.base_url}{path}").update_query(endpoint.query)
        return url

    def _headers_for(self, traits: Traits | None) -> Headers:
        traits = traits or Traits(dialect=dialect_of(self._address.endpoint, Listing()))
        if (headers := self._headers.get(traits.dialect)) is None:
            headers = CIMultiDict({"User-Agent": "batchrunner"})
            if traits.habits.hangs_up:  # a quick next call on that connection would be dropped
                headers["Connection"] = "close"
            headers.update(self._protocol.headers(self._address.key, traits))
            headers.update(self._address.endpoint.headers)
            self._headers[traits.dialect] = headers
        return headers

    def _unreachable(self, error: Exception) -> Reply:
        reply = Reply("blocked", error=self.redact(_describe(error)), cause="down")
        if isinstance(error, aiohttp.ClientSSLError):
            reply.cause = "certificate"
        return reply

    def redact(self, text: str) -> str:
        """Some servers quote the key back in their errors, and a long error is cut anywhere."""
        for secret in (*self._secrets, *(self._command.recent if self._command else ())):
            text = text.replace(secret, "[hidden]")
            at = text.rfind(secret[:_SHORTEST_SECRET])
            if at >= 0 and secret.startswith(text[at:].removesuffix("...")):
                text = f"{text[:at]}[hidden]"
        return storable(text)


def _describe(error: Exception) -> str:
    """Never `str(error)` where that would hold a URL, whose query or user may be secret."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = getattr(error, "certificate_error", None) or error.os_error
        return one_line(f"cannot connect to {error.host}:{error.port}: {cause}")
    if isinstance(error, aiohttp.ClientResponseError | NotHttp):
        return "the response is not HTTP"
    if isinstance(error, TimeoutError):
        return "timed out"
    return "the connection was closed or reset"
