import asyncio
import base64
import html
import http.client
import re
import threading
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from batchrunner.web import guards, site
from batchrunner.web.server import application
from tests.support.provider import Say, error

PNG = base64.b64decode(  # one grey dot
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGOoBwAAgQCA05RTSgAAAABJRU5ErkJggg=="
)
STORY = " ".join(f"Sentence {n} of the story." for n in range(12))


@dataclass
class Response:
    status: int
    headers: object
    body: bytes

    @property
    def text(self):
        return self.body.decode()


class Server:
    """The page on a thread of its own, with a plain HTTP client for it."""

    def __init__(self, queue, token, port=0):
        """With no `token` it is as if `serve` had made one, and this client has that."""
        self.token = token or "made"
        self._headers = {} if token else {"Authorization": "Bearer made"}
        app = application(queue, self.token, is_made=not token)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", port).start())
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"

    def get(self, path, headers=None, **query):
        return self._send("GET", f"{path}?{urlencode(query)}" if query else path, None, headers)

    def post(self, path, headers=None, **form):
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._send("POST", path, urlencode(form), kind | (headers or {}))

    def follow(self, response):
        assert response.status == 303, response.text
        return self.get(response.headers["Location"])

    def close(self):
        if not self._loop.is_closed():
            self._wait(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _send(self, method, path, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, self._headers | (headers or {}))
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def _wait(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


def link(response, pattern):
    """The first address on the page that `pattern` leads up to."""
    return html.unescape(re.search(rf'{pattern}="([^"]+)"', response.text)[1])


def metrics_of(server):
    """Each figure by its name, less the prefix, and its labels' values in sorted order."""
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    assert all(sample.name.startswith("batchrunner_") for sample in samples)
    return {
        (name.removeprefix("batchrunner_"), *sorted(labels.values())): value
        for name, labels, value, *_ in samples
    }


@pytest.fixture
def token():
    return None


@pytest.fixture
def server(queue, token, monkeypatch):
    monkeypatch.setattr(site, "MAX_SECONDS", 0.5)  # a loaded machine would keep reports long
    monkeypatch.setattr(guards, "SECONDS_A_GUESS", 0)
    opened = Server(queue, token)
    yield opened
    opened.close()


@pytest.fixture
def mixed(queue, provider):
    """The batch `b`, run to its end, with a job or two of each kind."""
    provider.script("cut", STORY)
    provider.script("refused", Say("", refusal="I will not."))
    provider.script("broken", error(500), "Mended.")
    provider.script("rejected", error(400), "Taken.")
    doubtful = ["doubt1", "doubt2", "doubt3"]
    for name in doubtful:
        provider.script(name, Say(f"Doubtful {name}", output_tokens=20))
    names = ["whole", "cut", "refused", "broken", "rejected", *doubtful]
    queue.submit([{"id": name, "prompt": name} for name in names], batch="b", max_tokens=20)
    queue.run()
