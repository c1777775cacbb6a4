"""One module for each wire format: a request to bytes, and bytes to a Reply. No sockets."""

import importlib
import typing
from typing import Any, cast

from batchrunner.core.endpoint import ProtocolName, Traits
from batchrunner.core.job import Request
from batchrunner.core.steps import Send
from batchrunner.protocols.reader import Reader


class Protocol(typing.Protocol):
    """What each protocol's module provides."""

    DEFAULT_LIMIT: int | None  # sent when a job sets none, if the protocol demands one

    def adopt(self, body: dict[str, Any]) -> Request:
        """The request for a line of this protocol's own batch files."""

    def check(self, request: Request) -> None:
        """Raise UsageError, naming the parameter, if the protocol cannot carry the request."""

    def headers(self, key: str | None, traits: Traits) -> dict[str, str]:
        """The key's header, and any other that the protocol demands."""

    def encode(self, request: Request, send: Send, traits: Traits) -> tuple[str, dict[str, Any]]:
        """The path below the base URL, and the JSON body. `request` is left as it was."""

    def reader(self, status: int, *, streamed: bool) -> Reader:
        """A reader for one response."""


def protocol_named(name: ProtocolName) -> Protocol:
    return cast(Protocol, importlib.import_module(f"{__name__}.{name}"))
