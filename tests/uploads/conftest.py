import pytest

from batchrunner.worker import pool
from batchrunner.worker.uploads import provider, source
from tests.support.batch_provider import BatchProvider
from tests.uploads.helpers import configure


@pytest.fixture
def server(scrubbed, monkeypatch):
    """The scripted provider as OpenAI's Batch API, and a worker whose waits are short."""
    monkeypatch.setenv("KEY", "test-key-123")
    monkeypatch.setattr(pool, "TICK", 0.02)
    monkeypatch.setattr(pool, "IDLE_TICK", 0.02)
    monkeypatch.setattr(source, "_QUIET", 0.005)
    monkeypatch.setattr(provider, "SHORTEST_LAG", provider.LONGEST_LAG)
    started = BatchProvider()
    configure(started)
    yield started
    started.close()


@pytest.fixture
def no_lag(monkeypatch):
    """What the provider does not show at the second time of asking is taken not to exist."""
    monkeypatch.setattr(provider, "LONGEST_LAG", 0)
