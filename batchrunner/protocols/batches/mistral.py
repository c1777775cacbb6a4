"""Mistral's Batch API: OpenAI's files and results, under jobs of its own."""

from batchrunner.core.parameters import Object
from batchrunner.core.upload import DAY, FileError, Remote, RemotePhase, Upload
from batchrunner.protocols.batches.api import MB, Page, named, seconds
from batchrunner.protocols.batches.openai import OpenAI, label_of

_PHASES: dict[str, RemotePhase] = {
    "CANCELLATION_REQUESTED": "cancelling",
    "SUCCESS": "ended",
    "TIMEOUT_EXCEEDED": "ended",
    "CANCELLED": "ended",
    "FAILED": "failed",
}
_PAGE_SIZE = 100


class Mistral(OpenAI):
    MAX_LINES = 100_000
    MAX_BYTES = 512 * MB
    RESULTS_KEPT = DAY
    CHECKS_FIRST = False
    BATCHES = "batch/jobs"

    def line(self, line_id: str, path: str, body: Object) -> Object:
        return {"custom_id": line_id, "body": body}

    async def page(self, cursor: str | None) -> Page:
        number = int(cursor or 0)
        url = f"{self.base}/{self.BATCHES}?page={number}&page_size={_PAGE_SIZE}"
        found = (await self.http.ask("GET", url)).body
        batches = [self.remote(batch) for batch in found.get("data") or []]
        more = batches and (number + 1) * len(batches) != found["total"]
        return Page(batches, str(number + 1) if more else None)

    def order(self, upload: Upload) -> Object:
        return {
            "input_files": [upload.notes.file_id],
            "endpoint": f"/v1{upload.notes.path}",
            "model": upload.lane.model,
            "timeout_hours": 24,
        }

    def remote(self, batch: Object) -> Remote:
        done = int(batch.get("succeeded_requests") or 0)
        failed = int(batch.get("failed_requests") or 0)
        return Remote(
            id=str(batch["id"]),
            state=str(batch["status"]),
            phase=_PHASES.get(batch["status"], "running"),
            labels=named(label_of(batch), *batch.get("input_files") or ()),
            total=int(batch.get("total_requests") or 0),
            done=done,
            failed=failed,
            written=done + failed * (batch["status"] == "SUCCESS"),
            created_at=seconds(batch.get("created_at")),
            results=named(batch.get("output_file"), batch.get("error_file")),
            errors=tuple(FileError(error) for error in batch.get("errors") or ()),
        )
