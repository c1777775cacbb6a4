"""A batch as a file. It is written whole before it is sent, so a failure is never a short file."""

import asyncio
import codecs
import re
import tempfile
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any, BinaryIO, cast
from urllib.parse import quote

from aiohttp import web

from batchrunner.web.site import Notice, Site, pending

# Each format's label, its file's ending, and the optional package that writes it.
_FORMATS = {
    "jsonl": ("JSON Lines", "jsonl", None),
    "csv": ("CSV", "csv", None),
    "xlsx": ("Excel", "xlsx", "xlsxwriter"),
    "parquet": ("Parquet", "parquet", "pyarrow"),
    "openai": ("OpenAI batch output", "openai.jsonl", None),
    "chat": ("Chat lines, for fine-tuning", "chat.jsonl", None),
}
_CHUNK_BYTES = 2**20


@cache
def formats() -> dict[str, str]:
    """The formats that this installation can write, with their labels."""
    return {name: label for name, (label, _, by) in _FORMATS.items() if not by or find_spec(by)}


class Downloads:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._turn = asyncio.Semaphore(2)  # leave most threads to the pages

    async def send(self, request: web.Request) -> web.StreamResponse:
        batch, format = request.query.get("batch"), request.query.get("format", "jsonl")
        if not batch or format not in _FORMATS:
            raise web.HTTPBadRequest(text=f"Name a `batch`, and a `format`: {', '.join(_FORMATS)}.")
        self._site.download_warnings.pop(batch, None)  # a large file takes a while to write
        in_review = "review" in request.query  # as `review import` reads them back
        which: dict[str, Any] = {"status": "review", "expand_json": True} if in_review else {}
        which["parts"] = "parts" in request.query
        abandoned = threading.Event()
        try:
            async with self._turn:
                file = await asyncio.to_thread(self._write, batch, format, which, abandoned)
        finally:
            abandoned.set()
        with file:
            stem = f"{batch}-review" if in_review else batch
            name = quote(re.sub(r"[^\w.-]+", "_", f"{stem}.{_FORMATS[format][1]}"))
            disposition = f"attachment; filename*=UTF-8''{name}"
            response = web.StreamResponse(headers={"Content-Disposition": disposition})
            response.content_length = file.seek(0, 2)
            file.seek(0)
            await response.prepare(request)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                await response.write(chunk)
        return response

    def _write(
        self, batch: str, format: str, which: dict[str, Any], abandoned: threading.Event
    ) -> BinaryIO:
        def stop_if_abandoned(_: int) -> None:
            if abandoned.is_set():
                raise ConnectionAbortedError

        def standing() -> object:
            """What the warnings rest on. A run under way is one state, though its counts move."""
            report = self._site.batch(batch)
            return pending(report) > 0 or report.reasons

        self._site.status.clear()
        before = standing()
        file = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115 (the sender closes it)
        try:
            if format == "csv":
                file.write(codecs.BOM_UTF8)  # without it, Excel misreads all that is not ASCII
            report = self._site.queue.export(
                file, batch, format=format, progress=stop_if_abandoned, **which
            )
        except BaseException:
            file.close()
            raise
        self._site.download_warnings[batch] = [
            Notice("", warning, lambda: standing() == before) for warning in report.warnings
        ]
        return file
