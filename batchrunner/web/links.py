"""What leads to a job or a batch: an address, or a command that can be run as it stands.

Names and ids travel in the query, where a slash or `..` means nothing.
"""

import re
import shlex
from collections.abc import Sequence
from urllib.parse import urlencode

from batchrunner import Result

_OWN_PATH = re.compile(r"/(?:[a-z]+)?(?:\?[!-~]*)?")
_TAKE_AN_ID = ("retry", "recheck", "cancel")
_TAKE_A_BATCH = (*_TAKE_AN_ID, "review", "run", "status")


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


def command(
    words: Sequence[str], address: Sequence[str], batches: Sequence[str], job: Result | None
) -> str:
    """Narrowed to the batches, or the job, in the database at `address`."""
    flags, last = [], []
    if job and words[0] in (*_TAKE_AN_ID, "review"):
        name = job["custom_id"]
        if words[0] != "review":
            flags = ["--id", name]
        elif name.startswith("-"):
            last = ["--", name]
        else:
            flags = [name]
        flags += ["--variant", job["variant"]] if job["variant"] else []
    for batch in batches if words[0] in _TAKE_A_BATCH else ():
        flags += ["--batch", batch]
    return shlex.join(["batchrunner", *words, *flags, *address, *last])
