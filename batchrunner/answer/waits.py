"""After a call that got no answer: how long its job waits, and when it stops trying."""

from batchrunner.answer.chain import Counters
from batchrunner.core.call import BROKEN_OFF, TURNED_AWAY, Call, Reply
from batchrunner.core.job import Job, Reason
from batchrunner.core.steps import Wait

MAX_DROPS = 20
MAX_WORKERS_LOST = 5
MAX_OWN_FAULTS = 5  # turned away for what, on the evidence, is the job's own size
MAX_PASSED_OVER = 40  # turned away while others got through, which chance can explain
MAX_UNANSWERED = 5  # lines that a provider's batch never ran

# Other jobs go before one that was turned away, and so show whose fault that was.
_OTHERS_FIRST = 0.5
_TO_THE_BACK = 3  # busy calls in a row
_LONGEST_BACKOFF = 8.0


def worn_out(job: Job, used: Counters, latest: Call) -> Reason | None:
    if used.workers_lost >= MAX_WORKERS_LOST:
        return "worker_lost"
    if used.drops_in_a_row > job.policy.max_retries or used.drops >= MAX_DROPS:
        return "dropped"
    if used.unanswered >= MAX_UNANSWERED:
        return "unanswered"
    hopeless = used.own_faults >= MAX_OWN_FAULTS or used.passed_over >= MAX_PASSED_OVER
    just_busy = latest.reply.outcome == "busy" and latest.attempt == job.attempt
    just_busy &= latest.reply.cause != "unanswered"
    return "busy" if just_busy and (hopeless or job.policy.on_busy == "fail") else None


def after(reply: Reply, used: Counters) -> Wait | None:
    if reply.outcome not in TURNED_AWAY and reply.outcome not in BROKEN_OFF:
        return None
    if reply.cause == "unanswered":  # it has waited long enough, but may be why its upload failed
        return Wait(to_back=True)
    if reply.outcome == "busy":
        to_back = used.busy_in_a_row == _TO_THE_BACK and reply.cause != "own"
        return Wait(reply.retry_after or 0, _OTHERS_FIRST, to_back)
    if reply.outcome == "dropped":
        # The next call is another job's, in case this one is what brings the server down.
        spread = min(0.25 * 2**used.drops_in_a_row, _LONGEST_BACKOFF)
        return Wait(0, spread, to_back=reply.cause == "down")
    if reply.outcome == "blocked" and reply.cause != "down":
        return Wait(0, _OTHERS_FIRST, to_back=True)
    return Wait()
