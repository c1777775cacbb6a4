"""How a request travels is no difference."""

import pytest

from tests.uploads.conftest import server  # noqa: F401
from tests.uploads.helpers import once_each, submit


@pytest.mark.both_databases
def test_equal_lines_are_bought_once_and_serve_any_later_job(server, queue):  # noqa: F811
    submit(queue, ["p0"], batch="live", via="live")
    queue.run()
    rows = [{"id": n, "prompt": f"p{n % 3}"} for n in range(9)]
    queue.submit(rows, batch="lines", via="batch", reuse=True)
    server.running = False

    assert queue.run(no_wait=True).exit_status == 5
    server.running = True
    assert queue.run().exit_status == 0
    submit(queue, 3, batch="later", via="live", reuse=True)
    queue.run()

    assert (server.sizes, len(server.seen)) == ([2], 1)
    assert server.bought == once_each(3) - once_each(1)
    assert [r["output"] for r in queue.results(["lines", "later"])] == [
        f"Answer to p{n % 3}" for n in range(12)
    ]
