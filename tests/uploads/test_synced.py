"""An input that changes while its jobs are at a provider."""

from collections import Counter

import pytest

from tests.uploads.helpers import leave_at_provider


@pytest.mark.parametrize("collected_meanwhile", [False, True])
def test_a_line_is_bought_once_though_its_row_goes_and_comes_back(
    server, queue, collected_meanwhile
):
    def sync(*prompts):
        rows = [{"id": f"p{n}", "prompt": prompt} for n, prompt in enumerate(prompts)]
        queue.submit(rows, batch="b", via="batch", sync=True)

    leave_at_provider(queue, server, 3)
    sync("edited", "p2")
    server.running = True
    if collected_meanwhile:
        queue.run()
    sync("p0", "p1", "p2")
    queue.run()

    answers = [job["output"] for job in queue.results(status="succeeded")]
    assert answers == ["Answer to p0", "Answer to p1", "Answer to p2"]
    assert server.bought == Counter(["p0", "p1", "p2", *["edited"] * collected_meanwhile])
