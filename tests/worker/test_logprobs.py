"""Log-probabilities are large, so fewer such calls are in flight at once."""

import pytest

from tests.protocols.reading import stream
from tests.support.provider import Say


@pytest.mark.both_databases
def test_only_as_many_run_at_once_as_their_replies_have_room_for(queue, provider, monkeypatch):
    monkeypatch.setattr("batchrunner.worker.live.MAX_BYTES", 5_000)
    provider.default = Say("Hi", logprobs=[-0.5] * 100, delay=0.02)  # about 3,000 bytes
    queue.submit([{"id": n, "prompt": "p"} for n in range(12)], logprobs=True)
    assert queue.run(concurrency=12).statuses == {"succeeded": 12}
    assert provider.most_in_flight <= 2
    assert queue.job("11").calls[0].extra["logprobs"] == [{"token": "t", "logprob": -0.5}] * 100


@pytest.mark.parametrize("scores", [[-0.5], []])
def test_short_replies_are_not_held_to_the_size_of_their_limit(queue, provider, scores):
    provider.default = Say("Hi", logprobs=scores, delay=0.1)
    rows = [{"id": n, "prompt": "p"} for n in range(30)]
    queue.submit(rows, logprobs=True, top_logprobs=20, max_tokens=100_000)
    queue.run(concurrency=30)
    assert provider.most_in_flight > 1


def test_tokens_that_a_database_refuses_are_replaced():
    scores = [{"token": token, "logprob": -1} for token in ("\0", "\ud83c", "a")]
    reply = stream("chat", *({"choices": [{"logprobs": {"content": [one]}}]} for one in scores))
    assert [one["token"] for one in reply.logprobs] == ["\ufffd", "\ufffd", "a"]
