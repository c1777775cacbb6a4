"""Telling whether a job was submitted before with the same request, and the same handling.

A fingerprint reads `REQUEST HANDLING`. The first digest sorts all keys. A schema's properties
are written by the model in their order, so a request that has any gets `.ORDER` after it.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from batchrunner.core.job import Request

_CANONICAL = msgspec.json.Encoder(order="sorted")


def digest(value: Any) -> str:
    return hashlib.blake2b(_CANONICAL.encode(value), digest_size=10).hexdigest()


def order_of(request: Request) -> str:
    orders = list(_orders(request))
    return f".{digest(orders)[:12]}" if orders else ""


def same_request(one: str, other: str) -> bool:
    return one.split()[0] == other.split()[0]


def _orders(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if isinstance(properties := value.get("properties"), dict) and len(properties) > 1:
            yield list(properties)
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _orders(item)
