"""Commands that a person can copy from the page and run as they stand."""

import shlex
from collections.abc import Sequence

from batchrunner import Result

_BY_ARGUMENT = ("review approve", "review discard", "review undo", "show")
_BY_OPTION = ("retry", "cancel")
_BY_BATCH = (*_BY_ARGUMENT, *_BY_OPTION, "run", "status", "export", "review list")


def completed(
    command: str, address: Sequence[str], batch: str | None = None, job: Result | None = None
) -> str:
    """A command from one of our messages, narrowed to a job or a batch at `address`."""
    words = command.removeprefix("batchrunner ")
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
    return f"{command} {shlex.join([*more, *address, *last])}"
