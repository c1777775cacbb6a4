"""The key of a request: a digest of all that the model sees, and of nothing else.

It is taken before a dialect has had its say, since that depends on what a worker has learnt of
the server, and `submit` must arrive at the same key. Keys are stored, so their form is fixed.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from batchrunner.core.call import BROKEN_OFF
from batchrunner.core.endpoint import Endpoint
from batchrunner.core.job import Request
from batchrunner.core.steps import Send
from batchrunner.protocols import caching

_TRAVEL = frozenset("stream stream_options service_tier cache_prompt".split())
_BODIES = ("body", "native")

_as_given = msgspec.json.Encoder().encode
_sorted = msgspec.json.Encoder(order="sorted").encode


def server_of(endpoint: Endpoint, url: str | None = None) -> bytes:
    """Where a call goes. A header or a query may choose the model; a secret must not count."""
    headers = {k: v for k, v in endpoint.headers.items() if k not in endpoint.headers_env}
    url = (url or endpoint.base_url or "").rstrip("/")
    return _sorted([url, endpoint.protocol, endpoint.dialect, endpoint.query, headers])


def request_keys(servers: Sequence[bytes], request: Request, send: Send, variant: str) -> list[str]:
    """One for each server. `request` is as offered: with its tools' schemas, and no later turns."""
    asked = _asked(request)
    if b"cache_" in asked:
        asked = _asked(_unmarked(request))
    sample = variant.rpartition("#")[2]
    rest = asked + _as_given([sample if sample.isdecimal() else "1", *_added(request, send)])
    return [blake2b(server + rest, digest_size=10).hexdigest() for server in servers]


def _asked(fields: Request) -> bytes:
    """The order of parameters is nothing to a model. That within a schema is what it reads."""
    seen: list[Any] = []
    for key in sorted(fields.keys() - _TRAVEL):
        value = fields[key]
        if key == "messages":
            seen += key, msgspec.Raw(_sorted(value))
        elif key in _BODIES:
            seen += ((key, name, value[name]) for name in sorted(value.keys() - _TRAVEL))
        elif key != "max_tokens":  # the Send has it
            seen += key, value
    return _as_given(seen)


def _unmarked(request: Request) -> Request:
    bodies = {key: caching.unmarked(request[key]) for key in _BODIES if key in request}
    return caching.unmarked(request) | bodies


def _added(request: Request, send: Send) -> list[Any]:
    """A continuation is known by the text that it carries on, whichever way that was asked for."""
    turns = [(t.text, t.reply.tool_calls, t.reply.native, t.results, t.said) for t in send.turns]
    if not (partial := send.partial):
        return [turns, send.max_tokens]
    before = partial.text, partial.reply.outcome in BROKEN_OFF, partial.reply.token
    return [turns, request.get("max_tokens"), before]
