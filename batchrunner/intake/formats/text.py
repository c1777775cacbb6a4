"""Plain text: a row for each line of a file, or for each file of a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from batchrunner.core.errors import UsageError
from batchrunner.core.text import storable
from batchrunner.intake import attachments
from batchrunner.intake.columns import NOTHING
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, BadRow, Record, Row, Source, lines_in

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_HAS_NUL = "the line has a NUL: remove it, or if the file is UTF-16 pass --encoding utf-16-le"
_NEITHER = (
    "it is not a picture, a PDF or text in this encoding: move it out of the folder, "
    "or pass its --encoding, such as cp1252 or utf-16"
)


def read_lines(source: Source, text: TextIO) -> Iterator[Row]:
    source.has_lines = True
    path = storable(Path(source.name).name)
    for number, line in enumerate(lines_in(source, text), 1):
        if "\0" in line:
            raise UsageError(f"{source.at(number)}: {_HAS_NUL}")
        if line := line.strip():
            yield number, Record(None, {"text": line, "path": path}, ("text",), prompt=line)


def read_folder(source: Source, encoding: str) -> Iterator[Row]:
    for number, path in enumerate(_files(source, source.folder), 1):
        name = storable(path.relative_to(source.folder).as_posix())
        try:
            record = _record(source.folder, path, name, encoding)
        except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
            yield number, BadRow(name, getattr(error, "strerror", None) or error)
            continue
        if record.attachment or record.fields["text"].strip():
            yield number, record
        else:
            source.left_out["empty"] += 1


def _files(source: Source, folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename}: cannot read it: {error.strerror}")

    def shown(names: list[str]) -> list[str]:
        kept = [n for n in names if not n.startswith(".") and n.lower() not in _SYSTEM_FILES]
        source.left_out["hidden"] += len(names) - len(kept)
        return sorted(kept)

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = shown(folders)
        source.left_out["linked to a folder"] += sum(Path(parent, n).is_symlink() for n in folders)
        yield from (Path(parent, name) for name in shown(files))


def _record(folder: Path, path: Path, name: str, encoding: str) -> Record:
    path = attachments.inside(folder, path)
    if attachments.is_attachable(path):
        return Record(name, {"path": name, "text": NOTHING}, ("text",), "", attachment=path)
    try:
        with path.open(encoding=encoding) as file:
            text = file.read(MAX_ROW_SIZE + 1).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(_NEITHER) from None
    if "\0" in text:
        raise ValueError(_NEITHER)
    if len(text) > MAX_ROW_SIZE:
        raise ValueError(TOO_LONG)
    return Record(name, {"path": name, "text": text}, ("text",), prompt=text)
