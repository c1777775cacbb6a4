"""A POST that is made again and again, with another body each time.

A session builds every request anew, and looks into redirects, cookies and traces, which takes more
time than all the rest of a short job. This keeps aiohttp's pool, TLS, proxies and parser.
"""

import asyncio
from collections.abc import Iterable
from functools import cached_property

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from multidict import CIMultiDict
from yarl import URL

MAX_HEADER_BYTES = 2**18  # gateways' cookies outgrow aiohttp's 8 KB


class NotHttp(aiohttp.ClientError):
    pass


class Response:
    def __init__(
        self, connection: Connection, message: RawResponseMessage, content: aiohttp.StreamReader
    ) -> None:
        self.status, self.headers, self.content = message.code, message.headers, content
        self._connection = connection

    def release(self) -> None:
        """The pool drops a connection with an unread reply. One with an unsent body must go too."""
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():
            transport.abort()
            self._connection.close()
        else:
            self._connection.release()


class Post:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        proxy: str | None,
        url: URL,
        headers: Iterable[tuple[str, str]],
    ) -> None:
        assert session.connector
        self._connect, self._timeout = session.connector.connect, session.timeout
        given = CIMultiDict(headers)
        given.setdefault("Content-Type", "application/json")
        self._request = aiohttp.ClientRequest(
            "POST",
            url,
            headers=given,
            proxy=URL(proxy) if proxy else None,
            loop=asyncio.get_running_loop(),
        )

    async def send(self, body: bytes) -> Response:
        try:
            connection = await self._connect(self._request, [], self._timeout)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ClientConnectionResetError
            protocol.set_response_params(
                read_until_eof=True, max_line_size=MAX_HEADER_BYTES, max_field_size=MAX_HEADER_BYTES
            )
            transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))
            message, content = await protocol.read()
            while message.code < 200 and message.code != 101:  # such as 103 Early Hints
                message, content = await protocol.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, HttpProcessingError):
                raise NotHttp from error
            raise
        return Response(connection, message, content)

    @cached_property
    def _head(self) -> bytes:
        """Only after connecting, which adds what a proxy needs."""
        request = self._request
        target = request.url if request.proxy and not request.is_ssl() else request.url.raw_path_qs
        request.headers.popall("Content-Length", None)
        lines = [f"POST {target} HTTP/1.1", *map(": ".join, request.headers.items())]
        if any(mark in line for line in lines for mark in "\r\n\0"):
            raise ValueError("A header holds a control character.")
        return "".join(f"{line}\r\n" for line in lines).encode()
