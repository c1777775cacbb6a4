"""Each provider's own SDK must accept the scripted provider, and must ask it what we ask.

A script below goes through a batch's life by the SDK, and returns the answers that it read.
Each imports its own SDK, since together they take seconds to load.
"""

import io
import json
import re

import pytest

from tests.uploads.helpers import PROVIDERS, configure, leave_at_provider

KEY = "test-key-123"
STRICT = {"api_key": KEY, "_strict_response_validation": True}
HEADERS = "authorization api-key x-api-key x-goog-api-key anthropic-version".split()
HEADERS += [f"x-goog-upload-{name}" for name in ("protocol", "command", "offset")]


def by_openai(url, server, lines, client=None, endpoint=None):
    import openai

    client = client or openai.OpenAI(base_url=url, **STRICT)
    file = client.files.create(file=("lines.jsonl", lines), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id,
        endpoint=endpoint or json.loads(lines.splitlines()[0])["url"],
        completion_window="24h",
        metadata={"batchrunner": "label"},
    )
    assert client.batches.list().data[0].id == batch.id
    server.run_lines(server.batches[batch.id], 1)
    assert client.batches.cancel(batch.id).status == "cancelling"
    batch = client.batches.retrieve(batch.id)
    assert (batch.status, batch.request_counts.completed) == ("cancelled", 1)
    assert b"batch_cancelled" in client.files.content(batch.error_file_id).read()
    assert file.id in [listed.id for listed in client.files.list().data]
    assert client.files.delete(file.id).deleted
    return client.files.content(batch.output_file_id).read().decode()


def by_azure(url, server, lines):
    import openai

    root = url.partition("/openai")[0]
    client = openai.AzureOpenAI(azure_endpoint=root, api_version="2025-04-01-preview", **STRICT)
    return by_openai(url, server, lines, client, "/chat/completions")


def by_groq(url, server, lines):
    import groq

    client = groq.Groq(base_url=url.removesuffix("/openai/v1"), **STRICT)
    return by_openai(url, server, lines, client)


def by_mistral(url, server, lines):
    from mistralai.client import Mistral

    client = Mistral(server_url=url.removesuffix("/v1"), api_key=KEY)
    file = client.files.upload(file={"file_name": "lines.jsonl", "content": lines}, purpose="batch")
    job = client.batch.jobs.create(
        input_files=[file.id],
        endpoint="/v1/chat/completions",
        model="m",
        timeout_hours=24,
        metadata={"batchrunner": "label"},
    )
    assert client.batch.jobs.list().data[0].id == job.id
    server.run_lines(server.batches[job.id], 1)
    assert client.batch.jobs.cancel(job_id=job.id).status == "CANCELLATION_REQUESTED"
    job = client.batch.jobs.get(job_id=job.id)
    assert (job.status, job.succeeded_requests) == ("CANCELLED", 1)
    assert file.id in [listed.id for listed in client.files.list().data]
    assert client.files.delete(file_id=file.id).deleted
    return client.files.download(file_id=job.output_file).read().decode()


def by_anthropic(url, server, lines):
    import anthropic

    version = {"anthropic-version": "2023-06-01"}  # ours, which unlike the SDK's has temperature
    client = anthropic.Anthropic(
        base_url=url.removesuffix("/v1"), default_headers=version, **STRICT
    )
    batches = client.messages.batches
    batch = batches.create(requests=json.loads(lines)["requests"])
    assert batches.list().data[0].id == batch.id
    server.run_lines(server.batches[batch.id], 1)
    assert batches.cancel(batch.id).processing_status == "canceling"
    assert batches.retrieve(batch.id).request_counts.canceled == 1
    results = {line.result.type: line.result for line in batches.results(batch.id)}
    batches.delete(batch.id)
    assert results.keys() == {"succeeded", "canceled"}
    return results["succeeded"].message.content[0].text


def by_gemini(url, server, lines):
    from google import genai

    root, _, version = url.rpartition("/")
    client = genai.Client(api_key=KEY, http_options={"base_url": root, "api_version": version})
    about = {"display_name": "label", "mime_type": "application/jsonl"}
    file = client.files.upload(file=io.BytesIO(lines), config=about)
    job = client.batches.create(model="m", src=file.name, config={"display_name": "label"})
    server.running = True
    assert client.batches.list()[0].name == job.name
    job = client.batches.get(name=job.name)
    assert job.state.name == "JOB_STATE_SUCCEEDED"
    client.batches.cancel(name=job.name)
    assert file.name in [listed.name for listed in client.files.list()]
    client.files.delete(name=file.name)
    client.batches.delete(name=job.name)
    return client.files.download(file=job.dest.file_name).decode()


SDKS = {
    "openai": by_openai,
    "responses": by_openai,
    "azure": by_azure,
    "groq": by_groq,
    "mistral": by_mistral,
    "anthropic": by_anthropic,
    "gemini": by_gemini,
}


def shapes(server):
    """The requests since the last call, with what differs from batch to batch left out."""
    found = set()
    for route, request, body in server.requests:
        if isinstance(body, dict):
            body = body["purpose"], body["file"][1]
        elif route == "create":
            body = json.dumps(json.loads(body), sort_keys=True)
        elif route != "upload":
            body = None
        headers = {name: request.headers[name] for name in HEADERS if name in request.headers}
        if key := headers.pop("x-api-key", None):  # Anthropic takes either, and its SDK the other
            headers = {"authorization": f"Bearer {key}", **headers}
        if request.path.endswith("/session"):  # its URL stands for these
            headers.pop("x-goog-api-key", None)
            headers.pop("x-goog-upload-protocol", None)
        query = {k: v for k, v in request.query.items() if k in ("api-version", "alt")}
        shape = repr((route, request.method, request.path, query, headers, body))
        found.add(re.sub(r"(file|batch)-\d+", r"\1", re.sub(r"batchrunner-\w{20}", "label", shape)))
    server.requests.clear()
    return found


@pytest.mark.parametrize("name", SDKS)
def test_every_request_of_ours_is_one_that_the_sdk_makes(name, server, queue):
    configure(server, name)
    batch = leave_at_provider(queue, server, 2)
    sent = next(body for route, _, body in server.requests if route in ("upload", "create"))
    server.run_lines(batch, 1)
    queue.cancel("b")
    queue.run()
    ours = shapes(server)

    url = f"http://127.0.0.1:{server.port}{PROVIDERS[name][0]}"
    answers = SDKS[name](url, server, sent["file"][1] if isinstance(sent, dict) else sent)

    assert "Answer to p0" in answers
    assert len(ours) >= 6
    theirs = shapes(server)
    assert ours <= theirs, "\n".join(["ours:", *sorted(ours - theirs), "theirs:", *sorted(theirs)])
