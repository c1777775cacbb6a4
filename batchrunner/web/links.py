"""Names and ids travel in the query, where a slash or `..` means nothing."""

from urllib.parse import urlencode

from batchrunner import Result


def url(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def job_url(result: Result, path: str = "/job", /, **query: object) -> str:
    which = {"batch": result["batch"], "id": result["custom_id"], "variant": result["variant"]}
    return url(path, **which, **query)
