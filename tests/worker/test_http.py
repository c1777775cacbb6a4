"""The ways in which HTTP clients let batch runners down."""

import asyncio
import json
import resource
import ssl
import threading
from contextlib import suppress
from datetime import datetime

import pytest
import trustme

from batchrunner.config import Config
from batchrunner.protocols import chat
from batchrunner.servers.http import Client
from batchrunner.servers.network import certificate_fix, trusted
from tests.support.postgres import free_port
from tests.support.provider import Provider, Raw, Say, error


def configure(project, url, **keys):
    lines = [f"{key} = {value}" for key, value in keys.items()]
    table = ["[endpoints.default]", f'base_url = "{url}"', 'api_key_env = "LLM_API_KEY"', *lines]
    project.write("batchrunner.toml", "\n".join(table))


def outcomes(queue):
    return [call.outcome for call in queue.job("a").calls]


def test_more_than_a_hundred_connections_despite_a_low_open_file_limit(project, provider):
    go = threading.Event()
    provider.default = Say("Hi", hold=go)
    project.write("jobs.jsonl", [{"id": n, "prompt": "p"} for n in range(200)])
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    worker = project.spawn(
        *("submit", "jobs.jsonl", "--run", "--concurrency", 200),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard)),
    )
    provider.wait_until(lambda: provider.in_flight == 200)
    go.set()
    assert worker.wait() == 0


def test_a_hard_open_file_limit_narrows_the_run_and_fails_nothing(project, provider):
    project.write("jobs.jsonl", [{"id": n, "prompt": "p"} for n in range(300)])
    worker = project.spawn(
        *("submit", "jobs.jsonl", "--run", "--concurrency", 300),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
    )
    assert worker.wait() == 0
    assert project.sql("select outcome, count(*) from calls group by 1") == [("finished", 300)]


@pytest.mark.parametrize(
    ("stream", "text", "timeout"),
    [
        ("true", "Some text", "read_timeout"),
        ("true", "", "first_token_timeout"),
        ("false", "Some text", "first_token_timeout"),
    ],
)
def test_filler_does_not_defeat_a_timeout(project, queue, provider, stream, text, timeout):
    configure(project, provider.url, stream=stream, **{timeout: 0.2})
    provider.script("p", Say(text, drop="filler"))
    queue.submit([{"id": "a", "prompt": "p"}], max_retries=0)
    queue.run()
    assert outcomes(queue) == ["dropped"]
    assert timeout in queue.job("a").result["detail"]


def test_a_long_wait_for_the_first_token_is_not_a_read_timeout(project, queue, provider):
    configure(project, provider.url, read_timeout=0.3)
    provider.script("p", Say("Hi", delay=1))
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert outcomes(queue) == ["finished"]


def test_a_connection_closed_just_as_it_is_reused_costs_no_answer(queue, monkeypatch):
    body = json.dumps({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]})
    reply = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def serve_one_request(reader, writer):
        try:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(reply)
            await reader.readuntil(b" HTTP/1.1")  # the next request, which gets no answer
        except asyncio.IncompleteReadError:
            pass
        writer.close()

    async def main():
        async with await asyncio.start_server(serve_one_request, "127.0.0.1") as server:
            port = server.sockets[0].getsockname()[1]
            monkeypatch.setenv("LLM_BASE_URL", f"http://127.0.0.1:{port}/v1")
            queue.submit([{"id": "a", "prompt": "p", "model": "m"}])
            return await queue.start(patience=10)

    assert asyncio.run(main()).statuses == {"succeeded": 1}


@pytest.mark.parametrize(("owner", "asked"), [("llamacpp", "close"), ("vllm", None)])
def test_only_a_server_that_hangs_up_unannounced_is_asked_to_close(queue, provider, owner, asked):
    provider.pose_as(owner)
    queue.submit([{"prompt": "p"}])
    queue.run()
    assert [seen.headers.get("Connection") for seen in provider.seen] == [asked]


def test_extra_headers_and_query_are_sent_and_no_secret_is_kept(project, provider, monkeypatch):
    monkeypatch.setenv("GATEWAY", "gateway-secret")
    configure(
        project,
        provider.url,
        headers='{ "X-Team" = "blue" }',
        headers_env='{ "X-Gateway" = "GATEWAY" }',
        query='{ api-version = "2026-01", sig = "query-secret" }',
    )
    provider.default = error(400, "Bad: test-key-123, gateway-secret, query-secret")
    project.write("jobs.jsonl", [{"prompt": "p"}])
    done = project.cli("submit", "jobs.jsonl", "--run", "--verbose", status=3)

    (seen,) = provider.seen
    assert seen.query == {"api-version": "2026-01", "sig": "query-secret"}
    sent = [seen.headers[name] for name in ("X-Team", "X-Gateway", "Authorization")]
    assert sent == ["blue", "gateway-secret", "Bearer test-key-123"]
    kept = (
        b"".join(path.read_bytes() for path in project.folder.glob("*.db*")) + done.stderr.encode()
    )
    assert b"Bad: [hidden]" in kept
    assert not any(secret in kept for secret in (b"test-key-123", b"-secret"))


def test_an_error_that_is_cut_inside_the_key_keeps_none_of_it(queue, provider):
    provider.default = Raw(400, f"{'x' * 186} test-key-123 is wrong", content_type="text/plain")
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert queue.job("a").calls[0].error.endswith("x [hidden]")


def test_a_fault_of_our_own_keeps_the_paid_call(queue, provider, monkeypatch):
    monkeypatch.setattr("batchrunner.money.prices.Prices.cost", lambda *_: 1 / 0)
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    job = queue.job("a")
    assert (job.result["reason"], job.calls[0].text) == ("internal_error", "Answer to p")


def test_a_redirect_is_not_followed(queue, provider):
    provider.script("p", Raw(307, headers={"Location": f"{provider.url}/chat/completions"}))
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert (outcomes(queue), len(provider.seen)) == (["rejected"], 1)


def test_a_huge_cookie_costs_no_answer(queue, provider):
    provider.default = Say(headers={"Set-Cookie": f"a={'b' * 60_000}"})
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert outcomes(queue) == ["finished"]


def test_an_endpoint_can_name_the_outcome_of_a_finish_word(project, queue, provider):
    configure(project, provider.url, finish_reasons='{ Done = "finished" }')
    provider.default = lambda seen: Say(finish_reason=seen.prompt)
    queue.submit([{"id": word, "prompt": word} for word in ("DONE", "over")])
    queue.run()
    reasons = [queue.job(word).result["reason"] for word in ("DONE", "over")]
    assert reasons == ["finished", "unknown_finish"]


@pytest.mark.parametrize(
    ("host", "bypassed", "expected"),
    [
        ("127.0.0.1", "", True),
        ("localhost", "", True),
        ("[::1]", "", True),
        ("localhost", "localhost", False),
        ("gpu1", "", False),
    ],
)
def test_a_proxy_before_this_machine_is_noticed(monkeypatch, host, bypassed, expected):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", bypassed)
    monkeypatch.setenv("LLM_BASE_URL", f"http://{host}:2/v1")

    async def main():
        client = Client(Config().address("default"), chat)
        await client.close()
        return client.proxied_loopback

    assert asyncio.run(main()) is expected


def test_the_proxy_variables(queue, provider, monkeypatch):
    direct = provider.url
    monkeypatch.setenv("HTTP_PROXY", direct.removesuffix("/v1"))
    monkeypatch.setenv("LLM_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    queue.submit([{"prompt": "through the proxy"}])
    assert queue.run(patience=0).statuses == {"succeeded": 1}

    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("LLM_BASE_URL", direct)
    queue.submit([{"prompt": "past the proxy"}])
    assert queue.run(patience=0).statuses == {"succeeded": 1}


def test_the_advice_names_no_proxy(project, provider):
    project.write("jobs.jsonl", [{"prompt": "p"}])
    proxy = {"HTTP_PROXY": provider.url.removesuffix("/v1")}
    provider.default = Raw(403, "Access denied", content_type="text/html")
    assert "NO_PROXY" in project.cli("submit", "jobs.jsonl", "--run", env=proxy, status=4).stderr


def test_a_private_certificate_blocks_until_it_is_trusted(project, provider):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("authority.pem")
    secure = Provider(ssl=context)
    try:
        url = {"LLM_BASE_URL": secure.url}
        project.write("jobs.jsonl", [{"prompt": "p"}])
        assert (
            "SSL_CERT_FILE"
            in project.cli("submit", "jobs.jsonl", "--run", env=url, status=4).stderr
        )
        project.cli("run", env=url | {"SSL_CERT_FILE": "authority.pem"})
    finally:
        secure.close()
    assert project.sql("select status, call_count from results") == [("succeeded", 1)]


@pytest.mark.parametrize(
    ("host", "issued", "trust", "fix"),
    [
        ("a.test", {}, True, "accepted"),
        ("a.test", {}, False, "SSL_CERT_FILE"),
        ("b.test", {}, True, "another host"),
        ("a.test", {"not_after": datetime(2001, 1, 1)}, True, "out of date"),
        (None, {}, True, "http://"),
    ],
)
def test_a_failed_handshake_names_its_cause(monkeypatch, host, issued, trust, fix):
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host or "a.test", **issued).configure_cert(server)
    authority.cert_pem.write_to_path("authority.pem")
    if trust:
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    context, up, down = trusted.__wrapped__(), ssl.MemoryBIO(), ssl.MemoryBIO()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    client = context.wrap_bio(down, up, server_hostname="a.test")
    if not host:
        down.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    advice = "accepted"
    try:
        for side in (client, server.wrap_bio(up, down, server_side=True)):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()
    except ssl.SSLError as failure:
        advice = certificate_fix(str(failure))
    assert fix in advice
