import pytest

from batchrunner.worker import pool


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(pool, "TICK", 0.01)
    monkeypatch.setattr(pool, "IDLE_TICK", 0.01)


@pytest.fixture
def ask(queue, provider):
    """Submit prompts or rows and run them. Return how many calls that bought."""

    def submit_and_run(rows, batch, **settings):
        before = len(provider.seen)
        rows = [{"id": row, "prompt": row} if isinstance(row, str) else row for row in rows]
        queue.submit(rows, batch=batch, **settings)
        queue.run(batch)
        return len(provider.seen) - before

    return submit_and_run


@pytest.fixture
def ended(queue):
    """Each job of a batch as (status, reason, text), by its id."""

    def read(batch):
        return {
            r["custom_id"]: (r["status"], r["reason"], r["output"] or r["partial_output"])
            for r in queue.results(batch)
        }

    return read
