"""OpenAI's Batch API as the scripted provider speaks it, and Mistral's, which shares its files."""

import json

MISTRAL_STATES = {
    "validating": "QUEUED",
    "in_progress": "RUNNING",
    "completed": "SUCCESS",
    "failed": "FAILED",
    "expired": "TIMEOUT_EXCEEDED",
    "cancelling": "CANCELLATION_REQUESTED",
    "cancelled": "CANCELLED",
}


def upload(server, request, form):
    assert form["purpose"] == "batch"
    return _file(server, server.add_file(*form["file"]))


def list_files(server, request, body):
    files = [_file(server, file_id) for file_id in server.files]
    return {"object": "list", "data": files, "has_more": False}


def get_file(server, request, body, file_id):
    return _file(server, file_id)


def content(server, request, body, file_id):
    return server.files[file_id][1]


def delete(server, request, body, file_id):
    del server.files[file_id]
    return {"id": file_id, "object": "file", "deleted": True}


def create(server, request, body):
    order = json.loads(body)
    rows = server.rows_of(order["input_file_id"])
    assert all(row["method"] == "POST" for row in rows)
    lines = [(row["custom_id"], row["url"], row["body"]) for row in rows]
    return _batch(server, server.add_batch(lines, order))


def list_batches(server, request, body):
    page, more = server.listed(request.query.get("after") or request.query.get("cursor"))
    found = {"object": "list", "data": [_batch(server, batch) for batch in page]}
    if "/groq/" in request.path:
        return found | ({"paging": {"next_cursor": page[-1].id}} if more else {})
    return found | {"has_more": more}


def get(server, request, body, batch_id):
    return _batch(server, server.look(batch_id))


def cancel(server, request, body, batch_id):
    return _batch(server, server.cancel(batch_id))


def create_job(server, request, body):
    order = json.loads(body)
    rows = [row for file_id in order["input_files"] for row in server.rows_of(file_id)]
    model = {"model": order["model"]}
    lines = [(row["custom_id"], order["endpoint"], row["body"] | model) for row in rows]
    return _job(server, server.add_batch(lines, order))


def list_jobs(server, request, body):
    page, _ = server.listed(start=int(request.query.get("page", 0)) * server.page_size)
    jobs = [_job(server, batch) for batch in page]
    return {"object": "list", "data": jobs, "total": len(server.batches)}


def get_job(server, request, body, batch_id):
    return _job(server, server.look(batch_id))


def cancel_job(server, request, body, batch_id):
    return _job(server, server.cancel(batch_id))


ROUTES = [
    ("upload", "POST", "/files", upload),
    ("files", "GET", "/files", list_files),
    ("file", "GET", "/files/([^/]+)", get_file),
    ("download", "GET", "/files/([^/]+)/content", content),
    ("delete", "DELETE", "/files/([^/]+)", delete),
    ("create", "POST", "/batches", create),
    ("list", "GET", "/batches", list_batches),
    ("get", "GET", "/batches/([^/]+)", get),
    ("cancel", "POST", "/batches/([^/]+)/cancel", cancel),
    ("create", "POST", "/batch/jobs", create_job),
    ("list", "GET", "/batch/jobs", list_jobs),
    ("get", "GET", "/batch/jobs/([^/]+)", get_job),
    ("cancel", "POST", "/batch/jobs/([^/]+)/cancel", cancel_job),
]


def _file(server, file_id):
    name, data = server.files[file_id]
    state = server.file_states.popleft() if server.file_states else "processed"
    usual = {"object": "file", "created_at": 1, "purpose": "batch", "status": state}
    mistrals = {"sample_type": "batch_request", "source": "upload"}
    return {"id": file_id, "filename": name, "bytes": len(data), **usual, **mistrals}


def _batch(server, batch):
    files, (done, failed) = _results(server, batch), batch.counts
    return batch.order | {
        "id": batch.id,
        "object": "batch",
        "status": batch.state,
        "created_at": int(batch.created_at),
        "expires_at": int(batch.created_at) + 86400,
        "request_counts": {"total": len(batch.lines), "completed": done, "failed": failed},
        "errors": {"object": "list", "data": batch.errors} if batch.errors else None,
        "output_file_id": files.get("output"),
        "error_file_id": files.get("error"),
    }


def _job(server, batch):
    files, (done, failed) = _results(server, batch), batch.counts
    return batch.order | {
        "id": batch.id,
        "object": "batch",
        "status": MISTRAL_STATES[batch.state],
        "created_at": int(batch.created_at),
        "total_requests": len(batch.lines),
        "completed_requests": done + failed,
        "succeeded_requests": done,
        "failed_requests": failed,
        "errors": [{"message": error["message"], "count": 1} for error in batch.errors],
        "output_file": files.get("output"),
        "error_file": files.get("error"),
    }


def _results(server, batch):
    has_files = bool(batch.order)  # one list shows every API's batches, and Anthropic's have none
    if has_files and not (batch.open or batch.state == "failed" or batch.files):
        for kind in ("output", "error"):
            lines = [line for line in batch.lines if (line.status == 200) == (kind == "output")]
            if rows := [_row(batch, line) for line in lines]:
                batch.files[kind] = server.add_file(f"{batch.id}_{kind}.jsonl", server.jsonl(rows))
    return batch.files


def _row(batch, line):
    row = {"id": f"batch_req_{line.id}", "custom_id": line.id, "response": None, "error": None}
    if line.status is None:
        return row | {"error": {"code": f"batch_{batch.state}", "message": "It was not run."}}
    response = {"status_code": line.status, "request_id": line.id, "body": line.reply}
    return row | {"response": response}
