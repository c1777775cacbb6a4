"""The pictures and PDFs in a request, which a model reads by their area and not by their bytes."""

import base64
import io
import logging
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

_PICTURES = ("image", "image_url", "input_image")
_PDF = "application/pdf"


class Medium(Struct, frozen=True, gc=False):
    length: int  # of its strings in the request
    pages: int | None = None  # None for a picture


def media_in(value: Any) -> Iterator[Medium]:
    """From a request in any protocol's form. A PDF that cannot be opened is left out."""
    if isinstance(value, dict):
        if medium := _medium(value):
            yield medium
            return
        value = value.values()
    elif not isinstance(value, list):
        return
    for item in value:
        if not isinstance(item, str):
            yield from media_in(item)


def _medium(part: dict[str, Any]) -> Medium | None:
    kind = str(part.get("mimeType") or part.get("mime_type") or part.get("media_type"))
    if part.get("type") in _PICTURES or kind.startswith("image/"):
        return Medium(_length(part))
    data = part.get("data") if kind == _PDF else part.get("file_data")
    if isinstance(data, str) and (pages := _pages(data.rpartition(",")[2])):
        return Medium(len(data), pages)
    return None


def _length(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_length, value.values()))
    return len(value) if isinstance(value, str) else 0


def _pages(encoded: str) -> int | None:
    import pypdf  # slow to import

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it reports each flaw that it mends
    try:
        return len(pypdf.PdfReader(io.BytesIO(base64.b64decode(encoded))).pages)
    except Exception:  # a damaged file can make the parser raise anything
        return None
