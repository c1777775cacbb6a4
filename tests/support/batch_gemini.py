"""Gemini's Batch API, as the scripted provider speaks it."""

import json

from tests.support.batch_anthropic import rfc3339
from tests.support.batch_openai import content, delete
from tests.support.provider import Raw

STATES = {
    "validating": "PENDING",
    "in_progress": "RUNNING",
    "cancelling": "RUNNING",
    "completed": "SUCCEEDED",
    "failed": "FAILED",
    "expired": "EXPIRED",
    "cancelled": "CANCELLED",
}
CODES = {400: 3, 429: 8, 503: 14}


def begin_upload(server, request, body):
    assert request.headers["X-Goog-Upload-Protocol"] == "resumable"
    assert request.headers["X-Goog-Upload-Command"] == "start"
    about = json.loads(body)["file"]
    name = about.get("displayName") or about.get("display_name", "")
    size = request.headers["X-Goog-Upload-Header-Content-Length"]
    session = request.url.with_path("/upload/v1beta/session").with_query(name=name, size=size)
    return Raw(200, b"", {"X-Goog-Upload-URL": str(session), "X-Goog-Upload-Status": "active"})


def upload(server, request, body):
    assert request.headers["X-Goog-Upload-Command"] == "upload, finalize"
    assert request.headers["X-Goog-Upload-Offset"] == "0"
    assert len(body) == int(request.query["size"])
    stored = _file(server, server.add_file(request.query["name"], body))
    return Raw(200, {"file": stored}, {"X-Goog-Upload-Status": "final"})


def list_files(server, request, body):
    return {"files": [_file(server, file_id) for file_id in server.files]}


def create(server, request, body, model):
    order = json.loads(body)["batch"] | {"model": f"models/{model}"}
    rows = server.rows_of(order["inputConfig"]["fileName"].removeprefix("files/"))
    path = f"/v1beta/models/{model}:generateContent"
    lines = [(row["key"], path, row["request"]) for row in rows]
    return _operation(server, server.add_batch(lines, order))


def list_batches(server, request, body):
    page, more = server.listed(request.query.get("pageToken"))
    found = {"operations": [_operation(server, batch) for batch in page]} if page else {}
    return found | ({"nextPageToken": page[-1].id} if more else {})


def get(server, request, body, batch_id):
    return _operation(server, server.look(batch_id))


def cancel(server, request, body, batch_id):
    server.cancel(batch_id)
    return {}


def delete_batch(server, request, body, batch_id):
    server.look(batch_id).deleted = True
    return {}


ROUTES = [
    ("begin upload", "POST", "/upload/v1beta/files", begin_upload),
    ("upload", "POST", "/upload/v1beta/session", upload),
    ("files", "GET", "/v1beta/files", list_files),
    ("download", "GET", "/v1beta/files/([^/]+):download", content),
    ("delete", "DELETE", "/v1beta/files/([^/]+)", delete),
    ("create", "POST", "/v1beta/models/([^/]+):batchGenerateContent", create),
    ("list", "GET", "/v1beta/batches", list_batches),
    ("get", "GET", "/v1beta/batches/([^/]+)", get),
    ("cancel", "POST", "/v1beta/batches/([^/]+):cancel", cancel),
    ("delete", "DELETE", "/v1beta/batches/([^/]+)", delete_batch),
]


def _file(server, file_id):
    return {"name": f"files/{file_id}", "displayName": server.files[file_id][0], "state": "ACTIVE"}


def _operation(server, batch):
    done, failed = batch.counts
    counts = {"requestCount": len(batch.lines), "successfulRequestCount": done}
    counts["failedRequestCount"] = failed
    metadata = batch.order | {
        "state": f"BATCH_STATE_{STATES[batch.state]}",
        "createTime": rfc3339(batch.created_at),
        "batchStats": {name: str(count) for name, count in counts.items() if count},
    }
    if batch.state == "completed":  # no other ending gives results
        if not batch.files:
            rows = server.jsonl([_row(line) for line in batch.lines])
            batch.files["output"] = server.add_file(batch.id, rows)
        metadata["output"] = {"responsesFile": f"files/{batch.files['output']}"}
    said = {"error": {"code": 3, "message": batch.errors[0]["message"]}} if batch.errors else {}
    return {"name": f"batches/{batch.id}", "metadata": metadata, "done": not batch.open, **said}


def _row(line):
    if line.status == 200:
        return {"key": line.id, "response": line.reply}
    said = {"code": CODES.get(line.status, 13), "message": line.reply["error"]["message"]}
    return {"key": line.id, "error": said}
