"""Telling whether a job was submitted before with the same request, and the same handling.

A fingerprint reads `REQUEST HANDLING`. The first digest sorts all keys. A schema's properties
are written by the model in their order, so a request that has any gets `.ORDER` after it; format
0001 stored none.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from batchrunner.core.job import Request
from batchrunner.core.settings import without

_CANONICAL = msgspec.json.Encoder(order="sorted")


def digest(value: Any) -> str:
    return hashlib.blake2b(_CANONICAL.encode(value), digest_size=10).hexdigest()


def order_of(request: Request) -> str:
    orders = list(_orders(request))
    return f".{digest(orders)[:12]}" if orders else ""


def same_request(one: str, other: str) -> bool:
    return one.split()[0] == other.split()[0]


def lacks_order(stored: str, new: str) -> bool:
    """Whether the two are of one request, as far as a fingerprint of format 0001 can tell."""
    return new.startswith(f"{stored.split()[0]}.")


def with_order(stored: str, request: Request, new: str) -> str:
    """Complete a fingerprint of format 0001 from its job's request.

    If a retry has changed the request, the submitted order is lost, and counts as the same.
    """
    asked, handling = stored.split()
    # A confidence in log-probabilities asks for them only once the digest is taken.
    unchanged = asked in (digest(request), digest(without(request, "logprobs")))
    return f"{asked + order_of(request) if unchanged else new.split()[0]} {handling}"


def _orders(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if isinstance(properties := value.get("properties"), dict) and len(properties) > 1:
            yield list(properties)
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _orders(item)
