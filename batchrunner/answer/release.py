"""Handing a job back to the queue, and how long it then waits."""

from msgspec import Struct

from batchrunner.answer.chain import Counters
from batchrunner.answer.decide import MAX_PASSED_OVER
from batchrunner.core.call import Reply

_LONGEST_BACKOFF = 8.0


class Release(Struct, frozen=True, gc=False):
    delay: float = 0.0
    to_back: bool = False


def release_after(reply: Reply, used: Counters, jitter: float, *, trial: bool) -> Release:
    """The wait before a call that was turned away or broke off is sent again.

    A `trial` went to a server that seemed down. The next is another job's, in case this one is
    what brings the server down.
    """
    if reply.outcome == "busy":
        to_back = reply.cause == "passed_over" and used.passed_over == MAX_PASSED_OVER
        return Release((reply.retry_after or 0) + 0.1 * jitter, to_back)
    if reply.cause == "forbidden":
        return Release(jitter, to_back=True)
    if reply.outcome == "dropped":
        return Release(min(0.25 * 2**used.drops_in_a_row, _LONGEST_BACKOFF) * jitter, trial)
    return Release()
