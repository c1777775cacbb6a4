"""A row for each line of a file, for a whole file, or for each file of a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TextIO

from batchrunner.core.errors import UsageError
from batchrunner.core.media import media_type_of
from batchrunner.core.text import storable
from batchrunner.intake import attachments
from batchrunner.intake.columns import NOTHING
from batchrunner.intake.formats.documents import Converter
from batchrunner.intake.report import BadRow
from batchrunner.intake.rows import (
    MAX_ROW_SIZE,
    TOO_LONG,
    Reading,
    Record,
    Row,
    Source,
    lines_in,
)

DOCUMENTS = frozenset(".docx .docm .doc .pptx .pptm .ppsx .ppt .odt .odp .epub .rtf".split())
HTML = (".html", ".htm", ".xhtml")

_SHEETS = (".xlsx", ".xlsm", ".ods")  # tables of rows if they are named, but in a folder documents
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_HAS_NUL = "the line has a NUL: remove it, or if the file is UTF-16 pass --encoding utf-16-le"
_NOT_TEXT = (
    "it is not a document, a picture or text in this encoding: leave it out, "
    "or pass its --encoding, such as cp1252 or utf-16"
)
_OFFICE = b"\xd0\xcf\x11\xe0"
_KINDS = {
    rb"SQLite format 3\0": "a SQLite database. For its rows, use it as --db, with --query",
    rb"RIFF....WAVE|ID3[\x02-\x04]|fLaC\0|OggS\0|\xff[\xfb\xf3\xf2][\x10-\xef]|FORM....AIF": (
        "a sound recording. Submit a transcript of it"
    ),
    rb"....ftyp(?:hei|mif|avif)|II\*\0|MM\0\*|BM....\0\0\0\0": (
        "a picture that models do not take. Save it as PNG or JPEG"
    ),
    rb"\0...ftyp|RIFF....AVI |\x1aE\xdf\xa3": "a video or a sound recording. Submit a transcript",
    rb"PK\x03\x04": (
        "a zip archive, as Word and Excel files are. Unpack it, or give it its own ending, such "
        "as .docx or .xlsx, and no --format"
    ),
    _OFFICE: "an old or an encrypted Office file. Save it as .docx or .xlsx, with no password",
    rb"PAR1\x15": "a Parquet file. Name it, with --format parquet",
    rb"\x1f\x8b\x08": "packed with gzip. Unpack it, or name it, with the ending .gz",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar *\0": (
        "an archive. Unpack it"
    ),
    rb"ARROW1\0|\xff{4}|\x80[\x04\x05]\x95|\x93NUMPY|\x89HDF": (
        "an Arrow, pickle, NumPy or HDF5 file. Save it as Parquet, or submit a DataFrame"
    ),
    rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "a PDF or a picture. Give no --format",
}
OPENING = 300  # bytes, which tell any of those


def other_kind(opening: bytes) -> str | None:
    """What a file is and what to do with it, if no encoding would make it text."""
    found = (kind for start, kind in _KINDS.items() if re.match(start, opening, re.DOTALL))
    return next((f"it is {kind}" for kind in found), None)


def read_lines(source: Source, text: TextIO) -> Iterator[Row]:
    source.has_lines = True
    path = storable(Path(source.name).name)
    for number, line in enumerate(lines_in(source, text), 1):
        if "\0" in line:
            raise UsageError(f"{source.at(number)}: {_HAS_NUL}")
        if line := line.strip():
            yield number, Record(None, {"text": line, "path": path}, ("text",), prompt=line)


def read_folder(source: Source, reading: Reading) -> Iterator[Row]:
    return read_files(source, _files(source), reading)


def read_files(source: Source, paths: Iterable[Path], reading: Reading) -> Iterator[Row]:
    converted = 0
    with closing(Converter()) as converter:
        for number, path in enumerate(paths, 1):
            name = storable(path.relative_to(source.folder).as_posix())
            try:
                if source.is_folder:  # whoever names a link means where it leads
                    attachments.inside(source.folder, path)
                record, is_converted = _record(path, name, reading, converter)
            except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
                yield number, BadRow(name, getattr(error, "strerror", None) or error)
                continue
            converted += is_converted
            if record.attachment or record.fields["text"].strip():
                yield number, record
            else:
                source.left_out["empty"] += 1
    if converted:
        some = f"{converted:,} of the files in " * source.is_folder
        source.notes.append(
            f"Read as Markdown: {some}{source.name}. Pictures, comments, and the headers and "
            "footers of pages may be left out."
        )


def _files(source: Source) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename}: cannot read it: {error.strerror}")

    def shown(names: list[str]) -> list[str]:
        # Office keeps a ~$ file beside each document that is open.
        kept = [n for n in names if not (n.startswith((".", "~$")) or n.lower() in _SYSTEM_FILES)]
        source.left_out["hidden"] += len(names) - len(kept)
        return sorted(kept)

    for parent, folders, files in os.walk(source.folder, onerror=refuse):
        folders[:] = shown(folders)
        source.left_out["linked to a folder"] += sum(Path(parent, n).is_symlink() for n in folders)
        yield from (Path(parent, name) for name in shown(files))


def _record(path: Path, name: str, reading: Reading, converter: Converter) -> tuple[Record, bool]:
    """With whether its text was converted."""
    with path.open("rb") as file:
        opening = file.read(OPENING)
    suffix, media = path.suffix.lower(), media_type_of(opening)
    if media and not (media == "application/pdf" and (reading.as_text or reading.split)):
        return Record(name, {"path": name, "text": NOTHING}, ("text",), "", path), False
    is_document = suffix in DOCUMENTS or suffix in _SHEETS
    if suffix == ".doc" and not opening.startswith((_OFFICE, b"{\\rtf", b"PK")):
        is_document = False  # as plain text was once named
    if converts := bool(opening and (media or is_document)):
        text = converter.markdown(name, path)
    elif kind := other_kind(opening):
        raise ValueError(kind)
    else:
        text = _text_in(path, reading)
        if converts := reading.as_text and suffix in HTML:
            text = converter.markdown(name, path, html=text)
    return Record(name, {"path": name, "text": text}, ("text",), prompt=text), converts


def _text_in(path: Path, reading: Reading) -> str:
    try:
        # The parts of a document are joined again by the very line ends that were between them.
        with path.open(encoding=reading.encoding, newline="" if reading.split else None) as file:
            text = file.read(MAX_ROW_SIZE + 1).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(_NOT_TEXT) from None
    if "\0" in text:
        raise ValueError(_NOT_TEXT)
    if len(text) > MAX_ROW_SIZE:
        raise ValueError(TOO_LONG)
    return text
