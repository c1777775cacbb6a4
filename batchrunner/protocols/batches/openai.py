"""OpenAI's Batch API, which Azure, Groq and most gateways follow."""

import re
from collections.abc import AsyncGenerator
from typing import IO, Any, ClassVar

from batchrunner.core.parameters import Object
from batchrunner.core.upload import DAY, FileError, Remote, RemotePhase, Upload
from batchrunner.protocols.batches.api import (
    MB,
    BatchApi,
    Http,
    Page,
    ResultLine,
    StoredFile,
    named,
    part,
    seconds,
)

_PHASES: dict[str, RemotePhase] = {
    "validating": "checking",
    "cancelling": "cancelling",
    "completed": "ended",
    "expired": "ended",
    "cancelled": "ended",
    "failed": "failed",
}
_PROCESSING = ("pending", "running")  # Azure's words for a file that no batch can use yet
_NOT_RUN = re.compile(r"expired|cancel|timeout")


class OpenAI(BatchApi):
    MAX_LINES = 50_000
    MAX_BYTES = 200 * MB
    RESULTS_KEPT: ClassVar[float | None] = 30 * DAY
    BATCHES: ClassVar[str] = "batches"

    def line(self, line_id: str, path: str, body: Object) -> Object:
        return {"custom_id": line_id, "method": "POST", "url": f"/v1{path}", "body": body}

    def result(self, line: Object) -> ResultLine:
        response, error = line.get("response") or {}, line.get("error")
        code = str(error.get("code")) if isinstance(error, dict) else ""
        body = response.get("body")
        if _NOT_RUN.search(code) or not (body or error):
            return ResultLine(line["custom_id"], None, code or "empty")
        status = int(response.get("status_code") or 200)
        request_id = response.get("request_id")
        return ResultLine(line["custom_id"], status, body or {"error": error}, request_id)

    async def send_file(self, upload: Upload, file: IO[bytes]) -> StoredFile:
        form = {"purpose": "batch"}, _file_name(upload)
        answer = await self.http.ask("POST", f"{self.base}/files", file=file, form=form)
        return StoredFile(str(answer.body["id"]), answer.body.get("status") not in _PROCESSING)

    async def is_ready(self, file_id: str) -> bool:
        return (await self.http.ask("GET", self._file(file_id))).body["status"] not in _PROCESSING

    async def create(self, upload: Upload, file: IO[bytes]) -> Remote:
        order = self.order(upload) | {"metadata": {"batchrunner": upload.label}}
        answer = await self.http.ask("POST", f"{self.base}/{self.BATCHES}", json=order)
        return self.remote(answer.body)

    async def page(self, cursor: str | None) -> Page:
        after = f"&after={part(cursor)}" if cursor else ""
        found = (await self.http.ask("GET", f"{self.base}/batches?limit=100{after}")).body
        batches = [self.remote(batch) for batch in found["data"]]
        return Page(batches, batches[-1].id if batches and found.get("has_more") else None)

    async def get(self, batch_id: str) -> Remote:
        answer = await self.http.ask("GET", f"{self.base}/{self.BATCHES}/{part(batch_id)}")
        return self.remote(answer.body)

    async def cancel(self, batch_id: str) -> None:
        await self.http.ask("POST", f"{self.base}/{self.BATCHES}/{part(batch_id)}/cancel")

    def download(self, name: str) -> AsyncGenerator[bytes]:
        return self.http.lines(f"{self._file(name)}/content")

    def stored_for(self, upload: Upload) -> list[str]:
        notes = upload.notes
        files = named(notes.file_id, *(notes.remote.results if notes.remote else ()))
        return [self._file(name) for name in files]

    async def files_named_for(self, upload: Upload) -> list[str]:
        files = (await self.http.ask("GET", f"{self.base}/files?purpose=batch")).body["data"]
        return [self._file(f["id"]) for f in files if f.get("filename") == _file_name(upload)]

    def order(self, upload: Upload) -> Object:
        return {
            "input_file_id": upload.notes.file_id,
            "endpoint": f"/v1{upload.notes.path}",
            "completion_window": "24h",
        }

    def remote(self, batch: Object) -> Remote:
        counts = batch.get("request_counts") or {}
        done, failed = int(counts.get("completed") or 0), int(counts.get("failed") or 0)
        errors: list[Any] = (batch.get("errors") or {}).get("data") or []
        return Remote(
            id=str(batch["id"]),
            state=str(batch["status"]),
            phase=_PHASES.get(batch["status"], "running"),
            labels=named(label_of(batch), batch.get("input_file_id")),
            total=int(counts.get("total") or 0),
            done=done,
            failed=failed,
            written=max(1, done + failed) if batch["status"] == "completed" else done,
            created_at=seconds(batch.get("created_at")),
            deadline=seconds(batch.get("expires_at")),
            results=named(batch.get("output_file_id"), batch.get("error_file_id")),
            errors=tuple(FileError(e, line=int(e.get("line") or 0) or None) for e in errors),
        )

    def _file(self, file_id: str) -> str:
        return f"{self.base}/files/{part(file_id)}"


class Azure(OpenAI):
    """Its batch routes lie above a deployment's, so each line names the deployment."""

    MAX_LINES = 100_000
    RESULTS_KEPT = None

    def __init__(self, http: Http, base_url: str) -> None:
        root, _, self._deployment = base_url.partition("/deployments/")
        super().__init__(http, root)

    def line(self, line_id: str, path: str, body: Object) -> Object:
        return super().line(line_id, path, body | {"model": self._deployment or body["model"]})

    def order(self, upload: Upload) -> Object:
        return super().order(upload) | {"endpoint": "/chat/completions"}  # the lines decide


class Groq(OpenAI):
    MAX_BYTES = 100 * MB

    async def page(self, cursor: str | None) -> Page:
        query = f"?cursor={part(cursor)}" if cursor else ""
        found = (await self.http.ask("GET", f"{self.base}/batches{query}")).body
        batches = [self.remote(batch) for batch in found["data"]]
        return Page(batches, (found.get("paging") or {}).get("next_cursor"))


def label_of(batch: Object) -> Any:
    return (batch.get("metadata") or {}).get("batchrunner")


def _file_name(upload: Upload) -> str:
    return f"{upload.label}.jsonl"
