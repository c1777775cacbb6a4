"""Gemini's Batch API: a resumable upload, then a long-running operation."""

from collections.abc import AsyncGenerator
from typing import IO, Any
from urllib.parse import quote, urlsplit

from batchrunner.core.parameters import Object
from batchrunner.core.upload import DAY, FileError, Remote, RemotePhase, Upload
from batchrunner.protocols.batches.api import (
    MB,
    BatchApi,
    Page,
    ResultLine,
    StoredFile,
    named,
    part,
    seconds,
)
from batchrunner.protocols.gemini import for_batch

_PHASES: dict[str, RemotePhase] = {
    "SUCCEEDED": "ended",
    "CANCELLED": "ended",
    "EXPIRED": "ended",
    "FAILED": "failed",
}
# An error here is a google.rpc.Status, whose code is gRPC's and not HTTP's.
_STATUSES = {3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 14: 503, 16: 401}
_CANCELLED = 1


class Gemini(BatchApi):
    MAX_LINES = 50_000  # our own: a batch that expires gives nothing back
    MAX_BYTES = 2000 * MB
    WINDOW = 2 * DAY
    RESULTS_KEPT = 42 * DAY
    CHECKS_FIRST = False
    KEEPS_CANCELLED = False

    def line(self, line_id: str, path: str, body: Object) -> Object:
        return {"key": line_id, "request": for_batch(body)}

    def result(self, line: Object) -> ResultLine:
        if response := line.get("response"):
            return ResultLine(line["key"], 200, response)
        error = line.get("error") or line["status"]
        if error.get("code") == _CANCELLED:
            return ResultLine(line["key"], None, "cancelled")
        return ResultLine(line["key"], _status(error), {"error": error})

    async def send_file(self, upload: Upload, file: IO[bytes]) -> StoredFile:
        opening = {
            "X-Goog-Upload-Protocol": "resumable",
            "X-Goog-Upload-Command": "start",
            "X-Goog-Upload-Header-Content-Length": str(file.seek(0, 2)),
            "X-Goog-Upload-Header-Content-Type": "application/jsonl",
        }
        about = {"file": {"displayName": upload.label}}
        begun = await self.http.ask(
            "POST", self._on("upload", "files"), json=about, headers=opening
        )
        # The session's URL names Google's host, which behind a gateway is not ours.
        session = urlsplit(begun.headers["X-Goog-Upload-URL"])
        url = urlsplit(self.base)._replace(path=session.path, query=session.query).geturl()
        closing = {"X-Goog-Upload-Command": "upload, finalize", "X-Goog-Upload-Offset": "0"}
        stored = await self.http.ask("POST", url, file=file, headers=closing)
        return StoredFile(str(stored.body["file"]["name"]))

    async def create(self, upload: Upload, file: IO[bytes]) -> Remote:
        model = upload.notes.path.rpartition(":")[0]
        batch = {"displayName": upload.label, "inputConfig": {"fileName": upload.notes.file_id}}
        url = f"{self.base}{model}:batchGenerateContent"
        return _remote((await self.http.ask("POST", url, json={"batch": batch})).body)

    async def page(self, cursor: str | None) -> Page:
        found = await self._list("batches", cursor)
        batches = [_remote(batch) for batch in found.get("operations") or []]
        return Page(batches, found.get("nextPageToken") or None)

    async def get(self, batch_id: str) -> Remote:
        return _remote((await self.http.ask("GET", self._url(batch_id))).body)

    async def cancel(self, batch_id: str) -> None:
        await self.http.ask("POST", f"{self._url(batch_id)}:cancel")

    def download(self, name: str) -> AsyncGenerator[bytes]:
        return self.http.lines(self._on("download", f"{quote(name)}:download?alt=media"))

    def stored_for(self, upload: Upload) -> list[str]:
        # Not its results: the Files API finds their name too long to delete.
        remote = upload.notes.remote
        names = named(upload.notes.file_id, remote and remote.id)
        return [self._url(name) for name in names]

    async def files_named_for(self, upload: Upload) -> list[str]:
        files = (await self._list("files", None)).get("files") or []
        return [self._url(f["name"]) for f in files if f.get("displayName") == upload.label]

    async def _list(self, kind: str, cursor: str | None) -> Any:
        token = f"&pageToken={part(cursor)}" if cursor else ""
        return (await self.http.ask("GET", f"{self.base}/{kind}?pageSize=100{token}")).body

    def _url(self, name: str) -> str:
        return f"{self.base}/{quote(name)}"

    def _on(self, service: str, path: str) -> str:
        """Bytes go up and down by routes that lie beside the API's version."""
        root, _, version = self.base.rpartition("/")
        return f"{root}/{service}/{version}/{path}"


def _remote(operation: Object) -> Remote:
    batch = operation.get("metadata") or {}
    state = str(batch.get("state", "PENDING")).rpartition("STATE_")[2]
    counts = batch.get("batchStats") or {}
    done = int(counts.get("successfulRequestCount") or 0)
    failed = int(counts.get("failedRequestCount") or 0)
    output = batch.get("output") or operation.get("response") or {}
    error = operation.get("error")
    return Remote(
        id=str(operation["name"]),
        state=state,
        phase=_PHASES.get(state, "running"),
        labels=named(batch.get("displayName")),
        total=int(counts.get("requestCount") or 0),
        done=done,
        failed=failed,
        written=max(1, done + failed) if state == "SUCCEEDED" else 0,
        created_at=seconds(batch.get("createTime")),
        results=named(output.get("responsesFile")),
        errors=(FileError(error, _status(error)),) if error else (),
    )


def _status(error: Object) -> int:
    code = int(error.get("code") or 0)
    return code if code >= 400 else _STATUSES.get(code, 500)
