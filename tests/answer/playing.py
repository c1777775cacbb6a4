"""A job's calls from first to last, as a worker makes them, with a function for the server."""

from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.decide import decide
from batchrunner.core.steps import Send


def play(job, traits, server):
    """The ending, and each Send on the way. `server` gives the Reply to a Send."""
    calls, sends = [], []
    while isinstance(step := decide(job, calls, traits), Send):
        assert len(sends) < 200, "the job never ends"
        sends.append(step)
        calls.append(conclude(job, calls, step, server(step), Evidence(traits, 0.0)))
    return step, sends
