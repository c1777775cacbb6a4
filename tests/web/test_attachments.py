import base64
import html
import re

import pytest

from batchrunner.core.conversation import attachments_of, conversation
from tests.web.conftest import PNG, words

PDF = b"%PDF-1.4 not much of one"
SVG = b"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title = 'run'</script></svg>"
FAR = "https://pictures.test/cat.png"


def encoded(content, claimed=None):
    return (f"data:{claimed};base64," if claimed else "") + base64.b64encode(content).decode()


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def picture(url):
    return {"type": "image_url", "image_url": {"url": url}}


def files_on(server, page):
    addresses = re.findall(r'href="(/attachment[^"]+)"', page.text)
    return [server.get(html.unescape(address)) for address in addresses]


@pytest.mark.parametrize(
    ("part", "said", "content"),
    [
        (picture(encoded(PNG, "image/png")), "[picture]", PNG),
        (picture(FAR), f"[file {FAR}]", b""),
        (picture("data:image/png;base64,é"), "[file]", b""),
        ({"type": "file", "file": {"filename": "a", "file_data": encoded(PDF)}}, "[PDF a]", PDF),
        ({"type": "file", "file": {"file_id": "file-1"}}, "[file file-1]", b""),
        ({"type": "input_image", "image_url": encoded(PNG, "image/png")}, "[picture]", PNG),
        ({"type": "input_file", "filename": "a", "file_url": FAR}, "[file a]", b""),
        ({"type": "image", "source": {"type": "base64", "data": encoded(PNG)}}, "[picture]", PNG),
        ({"type": "image", "source": {"type": "url", "url": FAR}}, f"[file {FAR}]", b""),
        ({"type": "document", "source": {"type": "text", "data": "Hi"}}, "[file]", b"Hi"),
        ({"inlineData": {"data": base64.urlsafe_b64encode(PNG).decode()}}, "[picture]", PNG),
        ({"file_data": {"file_uri": FAR}}, f"[file {FAR}]", b""),
    ],
)
def test_every_protocols_attachment_is_read(part, said, content):
    assert conversation(saying(part)) == [("user", said)]
    assert [one.content() for one in attachments_of(saying(part))] == [content]


@pytest.mark.both_databases
def test_pictures_and_pdfs_are_shown_by_name_and_hide_no_setting(server, project, queue, provider):
    files = {"front.png": PNG + bytes(200_000), "back.png": PNG, "terms.pdf": PDF}
    for name, content in files.items():
        (project.folder / name).write_bytes(content)
    project.write("rows.jsonl", [{"id": "a", "prompt": "Look.", "files": list(files)}])
    queue.submit("rows.jsonl", batch="b", attach_field="files", seed=1234)

    for path in ("/job", "/review"):
        page = server.get(path, id="a")
        assert "Look. front.png back.png Download terms.pdf" in words(page)
        assert [file.body for file in files_on(server, page)] == list(files.values())
    assert '"seed": 1234' in words(server.get("/job", id="a"))
    assert "front.pngback.pngterms.pdfLook." in words(server.get("/batch", name="b"))
    assert server.get("/attachment", id="a", n=4).status == 404


def test_only_a_picture_opens_in_the_browser_and_nothing_comes_from_elsewhere(
    server, queue, provider
):
    parts = [picture(encoded(content, "image/png")) for content in (PNG, PDF, SVG)]
    queue.submit([{"id": "a", **saying(*parts, picture(provider.url))}])
    page = server.get("/job", id="a")
    served = [file.headers for file in files_on(server, page)]
    assert [(one["Content-Type"], one["Content-Disposition"].split(";")[0]) for one in served] == [
        ("image/png", "inline"),
        ("application/pdf", "attachment"),
        ("application/octet-stream", "attachment"),
    ]
    assert all(one["Content-Security-Policy"].endswith("; sandbox") for one in served)
    assert f"this page does not: {provider.url}" in words(page)
    assert server.get("/attachment", id="a", n=4).status == 404
    assert provider.seen == []


def test_a_picture_is_not_given_a_name_that_may_be_anothers(server, queue, provider):
    two = saying(*[picture(encoded(PNG, "image/png"))] * 2)
    queue.submit([{"id": "a", **two, "metadata": {"left": "l.png", "right": "r.png"}}])
    assert "Picture 1 Picture 2" in words(server.get("/job", id="a"))
