"""Images and PDFs that a row names, as parts of a Chat message."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from batchrunner.core.errors import UsageError
from batchrunner.core.media import media_type_of
from batchrunner.core.text import storable
from batchrunner.intake.rows import MAX_ROW_SIZE

MAX_ATTACHED = MAX_ROW_SIZE * 3 // 4  # which base64 makes a row's worth


def parts_for(folder: Path, names: Iterable[Any]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    room = MAX_ATTACHED
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"cannot attach {str(name)[:100]}: give a file's path, as text")
        with _explained(name):
            path = inside(folder, folder / name.strip().replace("\\", "/"))
            data = _read(path, room)
            parts.append(_part(path.name, data))
        room -= len(data)
    return parts


def part_for(path: Path) -> dict[str, Any]:
    with _explained(path.name):
        return _part(storable(path.name), _read(path, MAX_ATTACHED))


def inside(folder: Path, path: Path) -> Path:
    root, path = folder.resolve(), path.resolve()
    if not path.is_relative_to(root):
        raise ValueError(f"it is outside {root}: move it there")
    if not path.is_file():
        raise ValueError(f"there is no such file in {root}")
    return path


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot attach {name[:200]!r}: {cause}") from None


def _read(path: Path, room: int) -> bytes:
    if path.stat().st_size > room:
        raise ValueError(f"a row's files may take {MAX_ATTACHED >> 20} MiB: use smaller ones")
    return path.read_bytes()


def _part(name: str, data: bytes) -> dict[str, Any]:
    kind = media_type_of(data)
    if kind is None:
        raise ValueError("it is not a PNG, JPEG, GIF, WebP or PDF: convert it to one")
    url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    if kind == "application/pdf":
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
