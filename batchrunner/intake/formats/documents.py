"""Documents as Markdown, made in a process of its own.

The parsers are native code that nothing can interrupt, and a small file can ask any time or memory
of them. So the system ends that process, and the file is a bad row.
"""

import io
import logging
import os
import re
import resource
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import msgspec

from batchrunner.core.text import one_line, storable
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, needs_extra

MAX_SIZE = 256 * 2**20
MAX_SECONDS = 120  # of processor time
MAX_MEMORY = 2 * 2**30

_SMALLER = "cut it into smaller files"
_TEXT_PARTS = re.compile(r"(.*/)?(document|footnotes|endnotes|content|slide\d+)\.xml|.*\.x?html?")
_DRAWS = re.compile(rb"(?<!\S)(?:Do|BI)(?![^\s/])")
_DRAWING = 2000  # bytes of a page's commands: more than a rule or a frame takes
_STAMP = 100  # letters: no more than a scanner prints on a page


class Converter:
    """Starts its process when it is first needed, and again if a file has ended it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def markdown(self, name: str, path: Path, html: str | None = None) -> str:
        """Of the file, or of its `html`. A ValueError says what is wrong with it."""
        if not find_spec("anydoc" if html is None else "html_to_markdown"):
            raise needs_extra(name, "documents")
        if path.stat().st_size > MAX_SIZE:
            raise ValueError(f"it is over the limit of {MAX_SIZE >> 20} MiB: {_SMALLER}")
        process = self._process = self._process or _started()
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            asked = [os.fsencode(path.absolute()).hex(), html, MAX_SECONDS]
            process.stdin.write(msgspec.json.encode(asked) + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()).endswith(b"\n"):
            late = process.wait() == -signal.SIGPROF
            self.close()
            cost = f"{MAX_SECONDS} seconds" if late else f"{MAX_MEMORY >> 30} GiB, or it is damaged"
            raise ValueError(f"reading it takes over {cost}: {_SMALLER}")
        text, fault = msgspec.json.decode(line, type=tuple[str, str])
        if fault:
            raise ValueError(fault)
        return text

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _started() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PYTHONPATH": os.pathsep.join(sys.path)},
    )


class _Unreadable(Exception):
    pass


def _serve() -> None:
    logging.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is already set
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    for line in sys.stdin.buffer:
        name, html, seconds = msgspec.json.decode(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # with no handler, it ends us
        try:
            path = Path(os.fsdecode(bytes.fromhex(name)))
            text = storable(_of_file(path) if html is None else _of_html(html))
            answer = ("", TOO_LONG) if len(text) > MAX_ROW_SIZE else (text, "")
        except _Unreadable as error:
            answer = "", str(error)
        except MemoryError:
            return
        except Exception as error:  # the parsers pass on whatever a damaged part makes them raise
            answer = "", f"it is damaged ({storable(one_line(str(error), 120))}): save it again"
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
        sys.stdout.buffer.flush()


def _of_html(html: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    whole = PreprocessingOptions(enabled=False)  # or what looks like a menu or a form is dropped
    made = convert(html, ConversionOptions(preprocessing=whole, inline_data_media="alt_text_only"))
    for warning in made.warnings:
        raise _Unreadable(f"not all of it can be read ({warning.message}): send it as HTML")
    return made.content or ""


def _of_file(path: Path) -> str:
    import anydoc

    data = path.read_bytes()
    kind = anydoc.format_from_bytes(data) or anydoc.format_from_path(path)
    try:
        text = (
            _of_pdf(data) if kind == "pdf" else anydoc.to_markdown_bytes(data, kind, ocr="reject")
        )
    except anydoc.EncryptedError:
        raise _Unreadable("it is encrypted: save a copy with no password") from None
    except anydoc.ResourceLimitError as error:
        raise _Unreadable(f"it is too large once unpacked ({error.limit}): {_SMALLER}") from None
    if data.startswith(b"PK"):
        _refuse_damage(zipfile.ZipFile(io.BytesIO(data)))
    if not text.strip():
        raise _Unreadable("it has no text, and pictures are not read: if it was scanned, OCR it")
    return text


def _refuse_damage(archive: zipfile.ZipFile) -> None:
    """anydoc passes over a chapter or a slide that it cannot find or read, and says nothing."""
    names = set(archive.namelist())
    for name in _chapters(archive):
        if name not in names:
            raise ValueError(f"{name} is missing")
    for name in filter(_TEXT_PARTS.fullmatch, sorted(names)):
        parser = expat.ParserCreate()
        parser.UseForeignDTD()  # so that &nbsp; is no fault. Nothing is fetched.
        try:
            with archive.open(name) as part:
                parser.ParseFile(part)
        except expat.ExpatError as error:
            raise ValueError(f"{name}: {error}") from None


def _chapters(archive: zipfile.ZipFile) -> Iterator[str]:
    """The parts that a book or a deck says it has."""
    for name in archive.namelist():
        folder, wanted = PurePosixPath(name).parent, []
        if name.endswith(".opf"):
            package = ElementTree.fromstring(archive.read(name))
            spine = {item.get("idref") for item in package.iterfind(".//{*}itemref")}
            items = package.iterfind(".//{*}item")
            wanted = [item.get("href", "") for item in items if item.get("id") in spine]
        elif name == "ppt/_rels/presentation.xml.rels":
            folder, links = folder.parent, ElementTree.fromstring(archive.read(name))
            wanted = [
                one.get("Target", "") for one in links if one.get("Type", "")[-6:] == "/slide"
            ]
        yield from (os.path.normpath(folder / unquote(one)).lstrip("/") for one in wanted)


def _of_pdf(data: bytes) -> str:
    """anydoc misses a scanned page among many, and takes a table of contents for a scan.

    So it lays out the text, and pypdf says what each page holds.
    """
    import anydoc
    import pypdf

    try:
        text, doubted = anydoc.to_markdown_bytes(data, "pdf", ocr="reject"), set()
    except anydoc.NeedsOcrError as error:
        text, doubted = "", set(error.pages)
    pages = list(enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1))
    if scans := [number for number, page in pages if _is_picture(page, number in doubted)]:
        listed = one_line(", ".join(map(str, scans)), 60)
        which = f"page{'s' * (len(scans) > 1)} {listed} of {len(pages)}"
        what = (
            "it is scanned" if len(scans) == len(pages) else f"on {which} there is only a picture"
        )
        raise _Unreadable(
            f"{what}, with no text to read: OCR it, take such pages out, or send the PDF "
            "itself, without --as-text or --split"
        )
    if not doubted:
        return text
    parts = []
    for is_doubted, run in groupby(pages, lambda one: one[0] in doubted):
        if is_doubted:
            parts += [page.extract_text() for _, page in run]
            continue
        writer = pypdf.PdfWriter()
        for _, page in run:
            writer.add_page(page, excluded_keys=["/Annots"])
        writer.write(rest := io.BytesIO())
        parts.append(_of_pdf(rest.getvalue()))
    return "\n\n".join(filter(None, map(str.strip, parts))) + "\n"


def _is_picture(page: Any, is_doubted: bool) -> bool:
    """Whether it shows something, but has no text to go with it. A blank page loses nothing."""
    commands = b"" if (contents := page.get_contents()) is None else contents.get_data()
    draws = bool(_DRAWS.search(commands))
    if b"BT" in commands and not (draws or is_doubted):
        return False
    text = "".join(page.extract_text().split())
    letters = sum(map(str.isalpha, text))
    if sum(not one.isprintable() or one == "\ufffd" for one in text) > len(text) / 10:
        return True  # its fonts do not say which letters they draw
    if draws:
        return letters < (_STAMP if is_doubted else 1)
    return not text and len(commands) > _DRAWING


if __name__ == "__main__":
    _serve()
