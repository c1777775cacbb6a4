"""Feeding a protocol's reader by hand."""

import json

from batchrunner.protocols import protocol_named
from tests.support.wire import event

PROTOCOLS = ("chat", "responses", "anthropic", "gemini")


def read(protocol, *chunks, status=200, streamed=True, broken=None):
    reader = protocol_named(protocol).reader(status, streamed=streamed)
    for chunk in chunks:
        reader.feed(chunk)
    return reader.finish(broken)


def stream(protocol, *events):
    return read(protocol, *(one if isinstance(one, bytes) else event(one) for one in events))


def document(protocol, body, status=200):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read(protocol, body, status=status, streamed=False)


def usage(reply):
    return reply.input_tokens, reply.cached_tokens, reply.output_tokens, reply.reasoning_tokens
