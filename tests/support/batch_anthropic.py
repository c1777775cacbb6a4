"""Anthropic's Message Batches, as the scripted provider speaks them."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

ERRORS = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}


def create(server, request, body):
    rows = json.loads(body)["requests"]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", row["custom_id"]) for row in rows)
    lines = [(row["custom_id"], "/v1/messages", row["params"]) for row in rows]
    return _batch(request, server.add_batch(lines, {}))


def list_batches(server, request, body):
    page, more = server.listed(request.query.get("after_id"))
    ends = {"first_id": page[0].id, "last_id": page[-1].id} if page else {}
    return {"data": [_batch(request, batch) for batch in page], "has_more": more, **ends}


def get(server, request, body, batch_id):
    return _batch(request, server.look(batch_id))


def cancel(server, request, body, batch_id):
    return _batch(request, server.cancel(batch_id))


def results(server, request, body, batch_id):
    batch = server.batches[batch_id]
    assert not batch.open
    return server.jsonl([{"custom_id": ln.id, "result": _result(batch, ln)} for ln in batch.lines])


def delete(server, request, body, batch_id):
    assert not server.batches[batch_id].open
    server.look(batch_id).deleted = True
    return {"id": batch_id, "message_batch_id": batch_id, "type": "message_batch_deleted"}


ROUTES = [
    ("create", "POST", "/messages/batches", create),
    ("list", "GET", "/messages/batches", list_batches),
    ("get", "GET", "/messages/batches/([^/]+)", get),
    ("cancel", "POST", "/messages/batches/([^/]+)/cancel", cancel),
    ("download", "GET", "/messages/batches/([^/]+)/results", results),
    ("delete", "DELETE", "/messages/batches/([^/]+)", delete),
]


def rfc3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def _batch(request, batch):
    counts = Counter(processing=0, succeeded=0, errored=0, canceled=0, expired=0)
    counts.update("processing" if batch.open else _result(batch, ln)["type"] for ln in batch.lines)
    state = "canceling" if batch.state == "cancelling" else "in_progress" if batch.open else "ended"
    url = f"{request.url.origin()}/v1/messages/batches/{batch.id}/results"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": state,
        "request_counts": counts,
        "created_at": rfc3339(batch.created_at),
        "expires_at": rfc3339(batch.created_at + 86400),
        "results_url": None if batch.open else url,
    }


def _result(batch, line):
    if line.status is None:
        return {"type": "canceled" if batch.state == "cancelled" else "expired"}
    if line.status == 200:
        return {"type": "succeeded", "message": line.reply}
    said = {"type": ERRORS.get(line.status, "api_error"), "message": line.reply["error"]["message"]}
    return {"type": "errored", "error": {"type": "error", "error": said}}
