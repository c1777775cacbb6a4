import io
import re
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from batchrunner import UsageError
from batchrunner.intake.formats import documents

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
LINKS = "http://schemas.openxmlformats.org/package/2006/relationships"
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
OPEN = "urn:oasis:names:tc:opendocument:xmlns"
PICTURE = b"500 0 0 700 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI"


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()


def docx(*paragraphs):
    body = "".join(f"<p><r><t>{text}</t></r></p>" for text in paragraphs)
    link = f'<Relationship Id="a" Type="{OFFICE}/officeDocument" Target="word/document.xml"/>'
    return zipped(
        {
            "_rels/.rels": f'<Relationships xmlns="{LINKS}">{link}</Relationships>',
            "word/document.xml": f'<document xmlns="{WORD}"><body>{body}</body></document>',
        }
    )


def odt(text):
    names = f'xmlns:o="{OPEN}:office:1.0" xmlns:t="{OPEN}:text:1.0"'
    body = f'<o:body><o:text><t:h t:outline-level="2">{text}</t:h></o:text></o:body>'
    content = f"<o:document-content {names}>{body}</o:document-content>"
    return zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def epub(*chapters):
    """A chapter of None is listed, but is not there."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="{n}.xhtml"/>' for n in numbers)
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfile full-path="a/b.opf"/></container>',
            "a/b.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        }
        | {f"a/{n}.xhtml": f"<html><body>{c}</body></html>" for n, c in enumerate(chapters) if c}
    )


def pdf(*pages, password=None):
    """A page is its lines, or its own commands."""

    def entry(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    writer = pypdf.PdfWriter()
    font = entry(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for shown in pages:
        if isinstance(shown, list):
            lines = "".join(f"({line}) Tj 0 -14 Td " for line in shown)
            shown = f"BT /F1 11 Tf 50 750 Td {lines}ET".encode()
        page, commands = writer.add_blank_page(612, 792), DecodedStreamObject()
        commands.set_data(shown)
        page.replace_contents(commands)
        page[NameObject("/Resources")] = entry(Font=entry(F1=font))
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def prose(word):
    return [f"This line {n} of the page tells of the {word} at some length." for n in range(12)]


def saved(files):
    Path("docs").mkdir()
    for name, data in files.items():
        Path("docs", name).write_bytes(data)
    return "docs"


def test_documents_become_markdown_in_a_folder_or_alone(queue, stored):
    table = "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table>"
    files = {
        "a.docx": docx("Café", "Two"),
        "b.epub": epub("<h1>Title</h1><ul><li>one</li></ul>", table),
        "c.odt": odt("Heading"),
        "d.RTF": rb"{\rtf1\ansi Caf\'e9\par}",
        "e.doc": b"Plain",
        "~$a.docx": b"\0",
    }
    queue.submit(saved(files), template="{{ text }}")
    queue.submit("docs/a.docx")

    word, book, *rest = (text.strip() for text in stored("prompt", "docs"))
    assert (word, rest) == ("Café\n\nTwo", ["## Heading", "Café", "Plain"])
    assert all(part in book for part in ("# Title", "- one", "| 1 | 2 |"))
    assert (stored("custom_id", "a"), stored("prompt", "a")) == (["a.docx"], ["Café\n\nTwo\n"])


def test_a_pdf_and_html_stay_as_they_are_unless_their_text_is_asked_for(queue, stored):
    html = "<script>x</script><nav>Menu</nav><h1>Title</h1><ul><li>a<li>b</ul><form>Fill</form>"
    contents = [f"{n} Chapter {'. ' * 60}{n}" for n in range(40)]  # which anydoc takes for a scan
    pages = [prose("lion"), contents, b"", prose("zebra")]
    saved({"a.pdf": pdf(*pages), "b.html": html.encode()})

    queue.submit(["docs/a.pdf", "docs/b.html"], batch="files")
    queue.submit("docs", as_text=True)

    attached, page = stored("prompt", "files")
    assert (attached[0]["type"], page) == ("file", html)
    book, page = stored("prompt", "docs")
    assert book.index("lion") < book.index("39 Chapter") < book.index("zebra")
    assert page.split() == "Menu # Title - a - b Fill".split()


def test_a_document_that_cannot_be_read_whole_is_a_bad_row_that_says_why(queue, stored):
    many = [prose("lion")] * 20
    faults = {
        "a.pdf": (pdf(PICTURE), "it is scanned"),
        "b.pdf": (pdf(*many[:13], PICTURE, *many), "page 14 of 34 .* only a picture"),
        "c.pdf": (pdf(*many[:1], password="x"), "it is encrypted"),
        "d.pdf": (pdf(*many)[:900], "it is damaged"),
        "e.docx": (docx("Cut")[:-30], "it is damaged"),
        "f.docx": (docx(), "it has no text"),
        "g.epub": (epub("<p>One</p>", None), "damaged .a/1.xhtml is missing"),
        "h.epub": (epub("<p>One</p>", "<p a=<Two"), "damaged .a/1.xhtml"),
        "i.wav": (b"RIFF\0\0\0\0WAVE", "it is a sound recording"),
    }
    files = {name: data for name, (data, _) in faults.items()} | {"z.docx": docx("Good")}

    report = queue.submit(saved(files), as_text=True, skip_invalid=True)

    for problem, (name, (_, cause)) in zip(report.problems, faults.items(), strict=True):
        assert re.search(f"{name}: .*{cause}", problem)
    assert stored("custom_id") == ["z.docx"]


def test_a_document_that_takes_too_long_spares_the_next(monkeypatch):
    saved({"a.docx": docx(*["Word"] * 50_000), "b.docx": docx("Good")})
    with closing(documents.Converter()) as converter:
        with monkeypatch.context() as patch:
            patch.setattr(documents, "MAX_SECONDS", 0.001)
            with pytest.raises(ValueError, match=r"takes over 0\.001 seconds"):
                converter.markdown("a", Path("docs/a.docx"))
        assert converter.markdown("b", Path("docs/b.docx")) == "Good\n"


def test_the_missing_extra_is_named_once(queue, monkeypatch):
    monkeypatch.setitem(sys.modules, "anydoc", None)
    with pytest.raises(UsageError, match=r"^a\.docx: .*pip install firecrawl-anydoc"):
        queue.submit(saved({"a.docx": docx("A"), "b.docx": docx("B")}), skip_invalid=True)
