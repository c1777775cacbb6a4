"""A job as `submit` hands it to the store: where its row came from, and how to know it again."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.job import Lane, Request


class Cut(Struct, frozen=True, array_like=True, gc=False):
    """How a part was cut from a text, so that the next submit can make the same cuts."""

    size: int
    span: tuple[int, int]
    breaks: tuple[int, int]  # how large those before and after it are
    ends: tuple[str, ...]  # digests of the text's start and end, to know an edit of it by


class Part(Struct, frozen=True, omit_defaults=True, gc=False):
    """One of the rows that `--split` or `--each` made of a parent row."""

    parent: str  # its id
    number: int  # from 1, with no gaps
    count: int
    version: str  # a digest of what was divided, since parts of two versions make no whole
    fields: tuple[str, ...] = ()  # the parent's own, as against those of a part or a later step
    split: str | None = None  # the field that was split; None for an item of a list
    gap: str = ""  # the white space between the part before and this one
    end: str = ""  # white space after the last part that did not fit in it
    cut: Cut | None = None


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    source_id: int | None = None  # the job whose answer gave the row
    parts: tuple[Part, ...] = ()  # each division that is not yet gathered, the latest last


def lined_up(parts: Sequence[Part]) -> list[int | None]:
    """For each number from 1, where it is among a parent's `parts`, or None if it is missing."""
    first = min(parts, key=lambda part: part.number)
    found = {part.number: at for at, part in enumerate(parts) if part.version == first.version}
    return [found.get(number) for number in range(1, first.count + 1)]


def joined(parts: Sequence[Part], texts: Sequence[str]) -> str:
    """A text for each of a parent's parts, as one. Between them goes the source's white space."""
    if parts[0].split is None:
        return "\n\n".join(text.strip() for text in texts)
    pieces: list[str] = []
    for part, text in zip(parts, texts, strict=True):
        text = text.lstrip() if part.number > 1 else text
        pieces += part.gap, text.rstrip() if part.number < part.count else text
    return "".join([*pieces, parts[-1].end])


def parent_fields(parts: Sequence[Part], rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The parent's fields, from its parts' metadata. The split one needs all of the parts."""
    name = parts[0].split
    fields = {key: rows[0][key] for key in parts[0].fields if key in rows[0]}
    if name is not None and name in fields:
        texts: list[Any] = [row.get(name) for row in rows]
        whole = len(parts) == parts[0].count and all(type(text) is str for text in texts)
        fields[name] = joined(parts, texts) if whole else None
    return fields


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
