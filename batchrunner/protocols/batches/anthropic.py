"""Anthropic's Message Batches. The lines go in the create itself, and a batch has no label."""

import re
from collections.abc import AsyncGenerator
from typing import IO

from batchrunner.core.parameters import Object
from batchrunner.core.upload import DAY, Remote, RemotePhase, Upload
from batchrunner.protocols.batches.api import (
    MB,
    BatchApi,
    Page,
    ResultLine,
    StoredFile,
    part,
    seconds,
)

_PHASES: dict[str, RemotePhase] = {"canceling": "cancelling", "ended": "ended"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_COUNTS = "processing", "succeeded", "errored", "canceled", "expired"


class Anthropic(BatchApi):
    MAX_LINES = 100_000
    MAX_BYTES = 256 * MB
    RESULTS_KEPT = 29 * DAY
    LABELLED = False
    FRAME = b'{"requests":[', b",", b"]}"

    def line(self, line_id: str, path: str, body: Object) -> Object:
        return {"custom_id": line_id, "params": body}

    def result(self, line: Object) -> ResultLine:
        line_id, result = line["custom_id"], line["result"]
        if result["type"] == "succeeded":
            return ResultLine(line_id, 200, result["message"])
        if result["type"] != "errored":
            return ResultLine(line_id, None, result["type"])
        body = result["error"]
        status = _STATUSES.get(body.get("error", body).get("type"), 500)
        return ResultLine(line_id, status, body, body.get("request_id"))

    def line_named_in(self, message: str) -> int | None:
        found = re.match(r"requests\.([0-9]{1,6})\b", message)
        return int(found[1]) + 1 if found else None

    async def send_file(self, upload: Upload, file: IO[bytes]) -> StoredFile:
        return StoredFile("")

    async def create(self, upload: Upload, file: IO[bytes]) -> Remote:
        headers = {"Content-Type": "application/json"}
        return _remote((await self.http.ask("POST", self._url(), file=file, headers=headers)).body)

    async def page(self, cursor: str | None) -> Page:
        after = f"&after_id={part(cursor)}" if cursor else ""
        found = (await self.http.ask("GET", f"{self._url()}?limit=100{after}")).body
        batches = [_remote(batch) for batch in found["data"]]
        return Page(batches, batches[-1].id if batches and found.get("has_more") else None)

    async def get(self, batch_id: str) -> Remote:
        return _remote((await self.http.ask("GET", self._url(batch_id))).body)

    async def cancel(self, batch_id: str) -> None:
        await self.http.ask("POST", f"{self._url(batch_id)}/cancel")

    def download(self, name: str) -> AsyncGenerator[bytes]:
        # Not `results_url`, which behind a gateway names a host that our key is not for.
        return self.http.lines(f"{self._url(name)}/results")

    def stored_for(self, upload: Upload) -> list[str]:
        return [self._url(remote.id)] if (remote := upload.notes.remote) else []

    def _url(self, batch_id: str = "") -> str:
        return f"{self.base}/messages/batches" + (batch_id and f"/{part(batch_id)}")


def _remote(batch: Object) -> Remote:
    counts = {name: int(batch["request_counts"].get(name) or 0) for name in _COUNTS}
    return Remote(
        id=str(batch["id"]),
        state=str(batch["processing_status"]),
        phase=_PHASES.get(batch["processing_status"], "running"),
        total=sum(counts.values()),
        done=counts["succeeded"],
        failed=counts["errored"],
        written=counts["succeeded"] + counts["errored"],
        created_at=seconds(batch.get("created_at")),
        deadline=seconds(batch.get("expires_at")),
        results=(str(batch["id"]),) if batch.get("results_url") else (),
    )
