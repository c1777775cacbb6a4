import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchrunner.web import guards

with_token = pytest.mark.parametrize("token", ["s3cret"])
PRIVATE = ["/", "/batch?name=b", "/job?id=a", "/review", "/metrics", "/download?batch=b"]
NOBODY = {"Authorization": ""}


@pytest.fixture(autouse=True)
def one_job(queue, provider):
    queue.submit([{"id": "a", "prompt": "private words"}], batch="b")


def test_only_a_loopback_name_is_answered(server):
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8765"):
        assert server.get("/", {"Host": host}).status == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "x@localhost", ""):
        assert {server.get(path, {"Host": host}).status for path in PRIVATE} == {403}


def test_another_site_cannot_change_anything(server, queue):
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},  # another port of this host
        {"Origin": "http://other.test"},
        {"Origin": f"{server.url}0"},
        {"Origin": "null"},
    ):
        assert server.post("/cancel", headers, batch="b").status == 403
    assert server.get("/cancel", batch="b").status == 405
    assert queue.job("a").result["status"] == "queued"

    assert server.post("/cancel", {"Origin": server.url}, batch="b").status == 303
    assert queue.job("a").result["status"] == "cancelled"


def test_every_response_carries_the_policy(server):
    for path in [*PRIVATE, "/nowhere", "/static/page.js", "/cancel"]:
        headers = server.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["X-Content-Type-Options"] == "nosniff"


@with_token
def test_with_a_token_only_health_and_styles_are_open(server, queue):
    for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Bearer é"}):
        for path in PRIVATE:
            response = server.get(path, headers)
            assert response.status == 401
            assert "private words" not in response.text
            assert str(queue) not in response.text
        assert server.post("/cancel", headers, batch="b").status == 401
    assert [server.get(path).status for path in ("/healthz", "/static/page.css")] == [200, 200]

    bearer = {"Authorization": "Bearer s3cret", "Host": "behind-a-proxy.test"}
    assert {server.get(path, bearer).status for path in PRIVATE} == {200}
    assert server.post("/cancel", bearer | {"Origin": "null"}, batch="b").status == 403


@with_token
def test_signing_in_earns_a_cookie_that_is_not_the_token(server):
    assert "Set-Cookie" not in server.post("/sign-in", token="wrong").headers

    response = server.post("/sign-in?to=/job%3Fid%3Da", token="s3cret")
    cookie = response.headers["Set-Cookie"]
    assert response.headers["Location"] == "/job?id=a"
    assert "HttpOnly" in cookie
    assert "s3cret" not in cookie
    assert "private words" in server.get("/job?id=a", {"Cookie": cookie.split(";")[0]}).text

    for elsewhere in ("//other.test", "/%5Cother.test", "http://other.test"):
        assert server.post(f"/sign-in?to={elsewhere}", token="s3cret").headers["Location"] == "/"


def test_by_default_only_health_and_metrics_are_open(server, queue):
    paths = [*PRIVATE, "/healthz", "/compare?a=b", "/attachment?id=a&n=1", "/?token=", "/?token=x"]
    assert {path for path in paths if server.get(path, NOBODY).status != 401} == {
        "/healthz",
        "/metrics",
    }
    assert server.post("/cancel", NOBODY, batch="b").status == 401
    assert queue.job("a").result["status"] == "queued"


def test_the_link_signs_in_whether_it_is_opened_or_pasted(server):
    for response in (
        server.get("/", NOBODY, token=server.token),
        server.post("/sign-in", NOBODY, token=f" {server.url}/?token={server.token}\n"),
    ):
        cookie = {"Cookie": response.headers["Set-Cookie"].split(";")[0]}
        assert "private words" in server.get("/job?id=a", NOBODY | cookie).text
    assert "Set-Cookie" not in server.get("/", NOBODY, token="wrong").headers


def test_guesses_wait_their_turn_however_they_are_sent(server, monkeypatch):
    monkeypatch.setattr(guards, "SECONDS_A_GUESS", 0.1)
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        pool.submit(server.get, "/", NOBODY, token="one")
        pool.submit(server.get, "/", {"Authorization": "Bearer two"})
        pool.submit(server.post, "/sign-in", NOBODY, token="three")
    assert server.get("/").status == 200
    assert time.monotonic() - began >= 0.3
