"""HTTP to one endpoint. aiohttp's errors become outcomes here and nowhere else."""

import asyncio
import os
import ssl
import time
import urllib.request
from collections.abc import Mapping
from functools import cache

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from batchrunner.config import Address
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Listing, Traits, dialect_of
from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line, storable
from batchrunner.protocols import Protocol
from batchrunner.protocols.limits import retry_after
from batchrunner.protocols.reader import Reader

CONNECT_TIMEOUT = 30
LISTING_TIMEOUT = 5
MAX_LISTING_BYTES = 16 * 2**20
# Under the 5 s after which uvicorn closes an idle connection, so that we never race it.
_KEEP_ALIVE = 3
_SHORTEST_SECRET = 6

_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class Transfer:
    """One call's response as it arrives. It outlives an abort, so the text so far is kept."""

    reader: Reader | None = None
    headers: Mapping[str, str] = {}
    _progress = 0

    def __init__(self, now: float) -> None:
        self._moved_at = now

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
        self._headers: dict[str, CIMultiDict[str]] = {}
        secrets = [address.key, *endpoint.query.values()]
        secrets += [endpoint.headers[name] for name in endpoint.headers_env]
        self._secrets = [s for s in secrets if s and len(s) >= _SHORTEST_SECRET]
        self._session = self._new_session()

    async def post(self, path: str, body: bytes, traits: Traits, transfer: Transfer) -> Reply:
        try:
            response = await self._session.post(
                self._url(path),
                # Bare bytes would have their type looked up and guessed for every call.
                data=aiohttp.BytesPayload(body, content_type="application/json"),
                headers=self._headers_for(traits),
                allow_redirects=False,
            )
            try:
                transfer.headers = headers = response.headers
                streamed = response.status < 300 and "event-stream" in headers.get(
                    "Content-Type", ""
                )
                transfer.reader = reader = self._protocol.reader(response.status, streamed=streamed)
                content = response.content
                while not reader.abandoned and (chunk := await content.readany()):
                    reader.feed(chunk)
                    if content.at_eof():
                        break
            finally:
                response.release()
        except _NEVER_SENT as error:
            return self._unreachable(error)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            return self.reply_so_far(transfer, _describe(error))
        return self.reply_so_far(transfer, None)

    def reply_so_far(self, transfer: Transfer, broken: str | None) -> Reply:
        if transfer.reader is None:
            return Reply("dropped", error=self._redact(broken or ""))
        reply, headers = transfer.reader.finish(broken), transfer.headers
        if request_id := headers.get("x-request-id") or headers.get("request-id"):
            reply.request_id = storable(request_id[:200])
        if reply.outcome == "busy":
            reply.retry_after = retry_after(headers, time.time()) or reply.retry_after
        elif 300 <= transfer.reader.status < 400:
            reply.error = "a redirect, which is never followed: set base_url to the final address"
        if reply.error:
            reply.error = self._redact(reply.error)
        return reply

    async def list_models(self) -> tuple[int, bytes] | Reply:
        """The status and body of `GET /models`, or a blocked reply if nothing answers."""
        try:
            # On a connection of its own: a pooled one may be as dead as the call's was.
            async with (
                asyncio.timeout(LISTING_TIMEOUT),
                self._new_session() as session,
                session.get(
                    self._url("/models"), headers=self._headers_for(None), allow_redirects=False
                ) as response,
            ):
                body = bytearray()
                while len(body) < MAX_LISTING_BYTES and (chunk := await response.content.readany()):
                    body += chunk
                return response.status, bytes(body)
        except _NEVER_SENT as error:
            return self._unreachable(error)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            return Reply("dropped", error=self._redact(_describe(error)), cause="down")

    async def close(self) -> None:
        await self._session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        base = self._url("")
        # Not `trust_env`, which looks the proxy up on a thread for each call and reads .netrc.
        proxy = _proxy_for(base)
        trust = _trust() if base.scheme == "https" else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust, keepalive_timeout=_KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )

    def _url(self, path: str) -> URL:
        if (url := self._urls.get(path)) is None:
            endpoint = self._address.endpoint
            url = self._urls[path] = URL(f"{endpoint.base_url}{path}").update_query(endpoint.query)
        return url

    def _headers_for(self, traits: Traits | None) -> CIMultiDict[str]:
        traits = traits or Traits(dialect=dialect_of(self._address.endpoint, Listing()))
        if (headers := self._headers.get(traits.dialect)) is None:
            headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "batchrunner"})
            if traits.dialect == "llamacpp":
                # It offers to keep a connection, then hangs up after each stream: a quick next
                # call on that connection would be dropped.
                headers["Connection"] = "close"
            headers.update(self._protocol.headers(self._address.key, traits))
            headers.update(self._address.endpoint.headers)
            self._headers[traits.dialect] = headers
        return headers

    def _unreachable(self, error: Exception) -> Reply:
        reply = Reply("blocked", error=self._redact(_describe(error)), cause="down")
        if isinstance(error, aiohttp.ClientSSLError):
            reply.cause = "certificate"
        return reply

    def _redact(self, text: str) -> str:
        """Some servers quote the key back in their errors, and a long error is cut anywhere."""
        for secret in self._secrets:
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
    if isinstance(error, aiohttp.ClientResponseError):
        return "the response is not HTTP"
    if isinstance(error, TimeoutError):
        return "timed out"
    return "the connection was closed or reset"


def _proxy_for(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    if "://" in proxy and not proxy.startswith(("http://", "https://")):
        raise UsageError("only HTTP proxies work: change the proxy variable, or set NO_PROXY")
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR itself
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise UsageError(f"{variable} names no usable certificates: {error}") from None
    return context
