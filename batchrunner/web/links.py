"""Names and ids travel in the query, where a slash or `..` means nothing."""

import re
from urllib.parse import urlencode

from batchrunner import Result

_OWN_PATH = re.compile(r"/(?:[a-z]+)?(?:\?[!-~]*)?")


def own(address: str | None) -> str | None:
    """The address if it is one of this site's, so that no link can lead through it to another."""
    return address if address and _OWN_PATH.fullmatch(address) else None


def url(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def job_url(result: Result, path: str = "/job", /, **query: object) -> str:
    which = {"batch": result["batch"], "id": result["custom_id"], "variant": result["variant"]}
    return url(path, **which, **query)
