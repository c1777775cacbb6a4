"""A job as `submit` hands it to the store, and how to tell that it was submitted before.

A fingerprint reads `REQUEST HANDLING`. The first digest sorts all keys. A schema's properties
are written by the model in their order, so a request that has any gets `.ORDER` after it.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.job import Lane, Request

_CANONICAL = msgspec.json.Encoder(order="sorted")

Place = tuple[int, int]  # the number of an input, and of a row in it


class Draft(Struct, array_like=True, gc=False):
    """Its request, policy, metadata and parts are already encoded as JSON."""

    custom_id: str
    variant: str
    lane: Lane
    request: str
    policy: str
    metadata: str | None
    fingerprint: str
    place: Place = (0, 0)
    hashed: bool = False  # the id is not the user's, so its row may be there twice
    source_id: int | None = None  # this and the rest are its `core.origin.Origin`
    parts: str | None = None
    parent: str | None = None


def digest(value: Any) -> str:
    return hashlib.blake2b(_CANONICAL.encode(value), digest_size=10).hexdigest()


def order_of(request: Request) -> str:
    orders = list(_orders(request))
    return f".{digest(orders)[:12]}" if orders else ""


def request_in(fingerprint: str) -> str:
    return fingerprint.partition(" ")[0]


def _orders(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if isinstance(properties := value.get("properties"), dict) and len(properties) > 1:
            yield list(properties)
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _orders(item)
