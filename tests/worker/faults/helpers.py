import time
from collections import Counter

STORY = " ".join(f"Sentence {n} of the story." for n in range(12))


def jobs(count, prefix="p", **keys):
    return [{"id": f"{prefix}{n}", "prompt": f"{prefix}{n}", **keys} for n in range(count)]


def endings(queue):
    return Counter((result["status"], result["reason"]) for result in queue.results())


def outcomes(queue, id):
    return [call.outcome for call in queue.job(id).calls]


def ended(process, status):
    """Wait for a command, check its exit status, and return its standard error."""
    _, said = process.communicate(timeout=60)
    assert "Traceback" not in said, said
    assert process.returncode == status, f"exit {process.returncode}\n{said}"
    return said


def await_line(process, words):
    for line in process.stderr:
        if words in line:
            return
    raise AssertionError(f"the command ended without saying {words!r}")


def eventually(condition, timeout=60):
    """Poll, for what has no event to wait on."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
