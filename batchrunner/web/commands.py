"""Commands that a person can copy from the page and run as they stand."""

import re
import shlex
from collections.abc import Sequence

from batchrunner import Result

_BY_ARGUMENT = ("review approve", "review discard", "review undo", "show")
_BY_OPTION = ("retry", "recheck", "cancel")
_BY_BATCH = (*_BY_ARGUMENT, *_BY_OPTION, "run", "status", "export", "review list")


def completed(
    command: str, address: Sequence[str], batch: str | None = None, job: Result | None = None
) -> str:
    """A command from one of our messages, narrowed to a job or a batch at `address`."""
    words = command.removeprefix("batchrunner ")
    if batch:  # it is named below, so drop it, or the blank that a message leaves for it
        words = re.sub(rf"^retry (BATCH|{re.escape(shlex.quote(batch))})(?= |$)", "retry", words)
    more, last = [], []
    if job and words.startswith(_BY_OPTION):
        more += ["--id", job["custom_id"]]
    elif job and words.startswith(_BY_ARGUMENT):
        if job["custom_id"].startswith("-"):
            last += ["--", job["custom_id"]]
        else:
            more.append(job["custom_id"])
    if job and job["variant"] and (more or last):
        more += ["--variant", job["variant"]]
    if batch and words.startswith(_BY_BATCH) and "--batch " not in words:
        more += ["--batch", batch]
    return f"batchrunner {words} {shlex.join([*more, *address, *last])}"
