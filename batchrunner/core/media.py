"""The pictures and files in a request: what each is, and how much of it a model has to read."""

import base64
import io
import logging
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

_PICTURES = ("image", "image_url", "input_image")
_PDF = "application/pdf"
_OPENINGS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    _PDF: re.compile(rb"%PDF-"),
}
# Where the protocols put a file's bytes, its address elsewhere, and its name.
_INLINE = ("data", "file_data")
_ADDRESSES = ("url", "image_url", "file_url", "fileUri", "file_uri", "file_id")
_NAMES = ("filename", "title", "displayName", "display_name")
_DATA_URL = re.compile(r"data:[^,]*,")


class Attachment(Struct, frozen=True, gc=False):
    source: str  # base64, bare or as a data URL; or else where the provider finds the file
    is_stored: bool
    name: str | None = None

    def content(self, characters: int | None = None) -> bytes:
        """The stored file, or its opening. Empty if it is elsewhere, or is not base64."""
        start = head.end() if (head := _DATA_URL.match(self.source)) else 0
        encoded = self.source[start : characters and start + characters] if self.is_stored else ""
        try:
            return base64.urlsafe_b64decode(encoded + "==")  # which reads either alphabet
        except ValueError:
            return b""

    @property
    def media_type(self) -> str | None:
        return media_type_of(self.content(24))

    @property
    def kind(self) -> str:
        found = self.media_type
        return "PDF" if found == _PDF else "picture" if found else "file"

    def __str__(self) -> str:
        name = self.name if self.is_stored else self.name or self.source
        return f"[{self.kind} {name}]" if name else f"[{self.kind}]"


def media_type_of(content: bytes) -> str | None:
    """By content, not by name, so that no other kind of file can pass for a picture or a PDF."""
    return next((kind for kind, opening in _OPENINGS.items() if opening.match(content)), None)


def attachment_in(part: dict[str, Any]) -> Attachment | None:
    """From a part of a message, in any protocol's form."""
    inner: dict[str, Any] = next((value for value in part.values() if _names_a_file(value)), {})
    flat = {key: value for key, value in (part | inner).items() if isinstance(value, str)}
    name, data, address = (
        next(filter(None, map(flat.get, keys)), None) for keys in (_NAMES, _INLINE, _ADDRESSES)
    )
    if data and flat.get("type") == "text":  # Anthropic's document of plain text
        data = base64.b64encode(data.encode(errors="replace")).decode()
    if flat.get("type") == "redacted_thinking" or not (source := data or address):
        return None
    return Attachment(source, bool(data) or source.startswith("data:"), name)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(_INLINE + _ADDRESSES)


class Medium(Struct, frozen=True, gc=False):
    """A picture or a PDF, which a model reads by its area and not by its bytes."""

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
