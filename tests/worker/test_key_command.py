"""Keys that lapse, and the command that prints a new one."""

import asyncio
import json
from contextlib import closing

import pytest

from batchrunner.config import load_config
from batchrunner.protocols import chat
from batchrunner.servers.http import Client
from tests.support.batch_provider import BatchProvider
from tests.support.provider import Say, error

# Each run prints the next key.
COUNTING = ["sh", "-c", 'echo >> runs; echo "secret-key-$(grep -c "" runs)"']


def configure(project, provider, command, protocol="chat"):
    table = f"base_url = '{provider.url}'\nprotocol = '{protocol}'\ndialect = 'azure'"
    text = f"[endpoints.default]\n{table}\napi_key_command = {json.dumps(command)}"
    project.write("batchrunner.toml", text)


def runs(project):
    return len((project.folder / "runs").read_text())


def test_a_run_outlives_several_lapses_and_keeps_no_key(project, provider):
    answered = []

    def lapsing(seen):
        if int(seen.headers["Authorization"].rpartition("-")[2]) <= len(answered) // 25:
            return error(401, "Lapsed.")
        answered.append(seen)
        return error(400, seen.headers["Authorization"]) if seen.prompt == "99" else Say()

    configure(project, provider, COUNTING)
    provider.default = lapsing
    project.write("jobs.jsonl", [{"prompt": str(n)} for n in range(100)])
    done = project.cli("submit", "jobs.jsonl", "--run", "--verbose", "--concurrency", 8, status=3)
    outcomes = project.sql("select outcome, count(*) from calls group by 1 order by 1")
    assert (outcomes, runs(project)) == ([("finished", 99), ("rejected", 1)], 4)
    kept = b"".join(path.read_bytes() for path in project.folder.glob("*.db*"))
    assert b"Bearer [hidden]" in kept
    assert b"secret-key" not in kept + done.stderr.encode()


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_the_key_is_a_bearers_on_every_protocol(project, queue, provider, protocol):
    configure(project, provider, "echo 'a$HOME;b'", protocol)
    queue.submit([{"prompt": "p"}])
    queue.run()
    (seen,) = provider.seen
    assert seen.headers["Authorization"] == "Bearer a$HOME;b"  # no shell saw it
    assert not [name for name in seen.headers if name.lower().endswith("api-key")]


def test_an_old_key_is_renewed_before_it_is_turned_down(project, queue, provider, monkeypatch):
    monkeypatch.setattr("batchrunner.servers.keys.RENEW_AFTER", 0)
    configure(project, provider, COUNTING)
    queue.submit([{"prompt": "a"}, {"prompt": "b"}])
    queue.run(concurrency=1)
    assert len({seen.headers["Authorization"] for seen in provider.seen}) == len(provider.seen) == 2


def test_a_refusal_is_not_sent_again_under_a_new_key(project, queue, provider):
    configure(project, provider, COUNTING)
    provider.default = error(403, "Your input was flagged")
    queue.submit([{"prompt": "p"}])
    assert (queue.run().statuses, len(provider.seen), runs(project)) == ({"refused": 1}, 1, 1)


def test_a_new_key_that_is_turned_down_too_blocks(project, queue, provider):
    configure(project, provider, COUNTING)
    provider.default = error(401)
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    job = queue.job("a")
    assert (job.result["status"], len(provider.seen)) == ("queued", 2 * len(job.calls))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("./absent", "could not start"),
        ("sh -c 'echo secret; echo secret >&2; exit 3'", "ended with status 3"),
        ("true", "printed nothing"),
        ("echo Your secret is here", "printed more than a key"),
        ("yes secret", "printed more than a key"),
        ("sleep 9", "gave no key in"),
    ],
)
def test_a_command_that_gives_no_key_fails_no_job(
    project, queue, provider, monkeypatch, command, said
):
    monkeypatch.setattr("batchrunner.servers.keys.TIMEOUT", 0.1 if "sleep" in command else 30)
    configure(project, provider, command)
    queue.submit([{"id": "a", "prompt": "p"}])
    report = repr(queue.run())
    assert said in report
    assert "secret" not in report
    assert (queue.job("a").result["status"], provider.seen) == ("queued", [])


def test_other_requests_renew_it_too_and_send_it_nowhere_else(project, provider):
    configure(project, provider, COUNTING)
    provider.script("p", error(401), Say())
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "p"}]})

    async def main():
        client = Client(load_config().address("default"), chat)
        for base in (provider.url, provider.url.replace("127.0.0.1", "localhost")):
            async with client.request("POST", f"{base}/chat/completions", data=body) as response:
                assert response.status == 200
        await client.close()

    asyncio.run(main())
    keys = [seen.headers.get("Authorization") for seen in provider.seen]
    assert keys == ["Bearer secret-key-1", "Bearer secret-key-2", None]


def test_an_upload_outlives_a_lapse_at_each_of_its_steps(project, queue):
    with closing(BatchProvider()) as server:
        table = f"base_url = '{server.url}'\nmodel = 'm'\nbatch_poll_interval = 0.01"
        command = f"api_key_command = {json.dumps(COUNTING)}"
        project.write("batchrunner.toml", f"[endpoints.default]\n{table}\n{command}")
        for step in ("upload", "create", "get", "download"):
            server.fail(step, error(401, "Lapsed."))
        queue.submit([{"prompt": "a"}, {"prompt": "b"}], via="batch")
        assert queue.run().statuses == {"succeeded": 2}
    assert (server.bought, runs(project)) == ({"a": 1, "b": 1}, 5)
