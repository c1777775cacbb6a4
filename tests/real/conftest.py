"""A real llama.cpp server. `make test-real` downloads it and runs this folder."""

import json
import urllib.request

import pytest

from scripts import llama

CONTEXT = 256  # small, so that a test can fill it


class Model:
    def __init__(self, server):
        self.server = server
        self.context = CONTEXT
        self._answers = {}

    def uncut(self, prompt):
        """The whole answer from one plain request, with batchrunner left out of it."""
        if prompt not in self._answers:
            body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0}
            request = urllib.request.Request(
                f"{self.server.url}/chat/completions",
                json.dumps(body).encode(),
                {"Authorization": f"Bearer {self.server.key}", "Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as response:
                (choice,) = json.load(response)["choices"]
            assert choice["finish_reason"] == "stop"
            self._answers[prompt] = choice["message"]["content"]
        return self._answers[prompt]


@pytest.fixture(scope="session")
def shared_model(tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "server.log"
    server = llama.Server(log, context=CONTEXT, exact=True)
    yield Model(server)
    server.kill()


@pytest.fixture
def model(shared_model, scrubbed, monkeypatch):
    """The real model, as the endpoint `default`."""
    for name, value in shared_model.server.variables.items():
        monkeypatch.setenv(name, value)
    return shared_model
