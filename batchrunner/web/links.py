"""What leads to a job or a batch: an address, or a command that can be run as it stands.

Names and ids travel in the query, where a slash or `..` means nothing.
"""

import re
import shlex
from collections.abc import Sequence
from urllib.parse import urlencode

from batchrunner import Result

_OWN_PATH = re.compile(r"/(?:[a-z]+)?(?:\?[!-~]*)?")
_BY_ARGUMENT = ("review approve", "review discard", "review refuse", "review undo", "show")
_BY_OPTION = ("retry", "recheck", "cancel")
_BY_BATCH = (*_BY_ARGUMENT, *_BY_OPTION, "run", "status", "export", "review list")


def with_query(address: str, /, **query: str) -> str:
    path, _, fragment = address.partition("#")
    return f"{path}{'&' if '?' in path else '?'}{urlencode(query)}" + (fragment and f"#{fragment}")


def own(address: str | None) -> str | None:
    """The address if it is one of this site's, so that no link can lead through it to another."""
    return address if address and _OWN_PATH.fullmatch(address) else None


def url(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


def job_url(result: Result, path: str = "/job", /, **query: object) -> str:
    which = {"batch": result["batch"], "id": result["custom_id"], "variant": result["variant"]}
    return url(path, **which, **query)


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
