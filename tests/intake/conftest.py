import pytest


@pytest.fixture(autouse=True)
def model(scrubbed, monkeypatch):
    monkeypatch.setenv("LLM_MODEL", "m")


@pytest.fixture
def stored(queue):
    """One part of each job, in order; `prompt` is the content of its last message."""

    def part(name, batch=None):
        if name == "prompt":
            return [job["request"]["messages"][-1]["content"] for job in queue.results(batch)]
        return [job[name] for job in queue.results(batch)]

    return part
