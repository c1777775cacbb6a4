"""The installed command against a Batch API that others wrote: Llama Stack's, before llama.cpp."""

import pytest

from scripts import batch_server

pytestmark = pytest.mark.timeout(900)

QUESTION = "Answer in one sentence: what is a queue?"
MONTHS = "List the twelve months of the year, numbered, one a line."


@pytest.fixture(scope="session")
def shared_stack(shared_model, tmp_path_factory):
    server = batch_server.Server(tmp_path_factory.mktemp("stack"), shared_model.server)
    yield server
    server.kill()


@pytest.fixture
def stack(shared_stack, project):
    project.write(
        "batchrunner.toml",
        f'[defaults]\nvia = "batch"\ntemperature = 0\n[endpoints.default]\n'
        f'base_url = "{shared_stack.url}"\nmodel = "{batch_server.MODEL}"\n'
        'batch_poll_interval = 0.5\ncontinuation = "prompt"\n',
    )
    yield shared_stack
    assert shared_stack.get("files")["data"] == []


def test_lines_end_as_live_calls_would(project, stack, shared_model):
    jobs = [
        {"id": "whole", "prompt": QUESTION},
        {"id": "cut", "prompt": MONTHS, "max_tokens": 12},
        {"id": "too large", "prompt": "word " * shared_model.context},
    ]
    project.cli("submit", project.write("jobs.jsonl", jobs))

    project.cli("run", "--no-wait", status=5)
    project.cli("run", status=3)

    assert project.sql("select reason, output, call_count from results order by position") == [
        ("finished", shared_model.uncut(QUESTION), 1),
        ("output_limit", None, 1),
        ("context_full", None, 1),
    ]
    assert project.sql("select distinct via from calls") == [("batch",)]


def test_an_upload_whose_id_was_never_stored_is_found_again(project, stack):
    project.cli("submit", project.write("jobs.jsonl", [{"prompt": QUESTION}]))
    project.cli("run", "--no-wait", status=5)
    made = len(stack.get("batches")["data"])
    # What a crash between the create and its commit leaves.
    project.sql(
        "update batchrunner_uploads "
        "set stage = 'unconfirmed', notes = json_remove(notes, '$.remote')"
    )

    project.cli("run")

    assert project.sql("select status, call_count from results") == [("succeeded", 1)]
    assert len(stack.get("batches")["data"]) == made


def test_cancel_stops_the_providers_batch(project, stack):
    project.cli("submit", project.write("jobs.jsonl", [{"prompt": MONTHS}] * 50))
    project.cli("run", "--no-wait", status=5)

    project.cli("cancel", "jobs")
    project.cli("run")

    assert "cancelled" in [batch["status"] for batch in stack.get("batches")["data"]]


def test_an_unknown_model_holds_the_batch(project, stack):
    jobs = project.write("jobs.jsonl", [{"prompt": QUESTION}] * 2)

    held = project.cli("submit", jobs, "--model", "absent", "--run", status=4)

    assert "absent" in held.stderr
    assert project.sql("select status from results") == [("queued",)] * 2
