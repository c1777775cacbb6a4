"""Figures, sentences, addresses and commands as the templates show them."""

import json
import re
import shlex
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from batchrunner import Result
from batchrunner.api.terms import one_line, prompts_of, turn_of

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


UNKNOWN = "\N{EN DASH}"

_BASE64 = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/_-]{200}")
_CODE = Markup("<code>{}</code>")


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def compact(value: float | None) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value is not None and value >= max(size, 1e4):
            return number(value / size) + letter
    return number(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: int, whole: int) -> str:
    """Never 0% for some, nor 100% for nearly all."""
    share = 100 * part / (whole or 1)
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def share(part: float | None) -> str:
    return UNKNOWN if part is None else f"{round(100 * part, 1):g}%"


def score(value: float) -> str:
    """With the digits that tell 0.9996 from 1, since confidence gathers there."""
    return f"{value:.{6 if 0.99 < value < 1 else 3}g}"


def interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(share, ends)) if ends else UNKNOWN


def money(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{number(round(seconds / size, 1 if seconds < 10 * size else 0))} {unit}"
    return f"{number(round(seconds, 1 if seconds < 10 else 0))} s"


def seconds_since(then: datetime) -> float:
    """Never negative, though another machine's clock gave the time."""
    return max(0.0, time.time() - then.timestamp())


def sentence(text: str) -> Markup:
    """One of our messages, with what it quotes in `backticks` set as code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]  # a provider's may be stray
    return Markup().join(_CODE.format(part) if at % 2 else part for at, part in enumerate(parts))


def as_json(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def abridged(value: Any) -> Any:
    """With each long string cut, so that a picture or a book hides nothing that follows it."""
    if isinstance(value, dict):
        return {key: abridged(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [abridged(inner) for inner in value]
    if isinstance(value, str) and len(value) > (kept := 48 if _BASE64.match(value) else 5000):
        return f"{value[:kept]}\N{HORIZONTAL ELLIPSIS} ({len(value):,} characters)"
    return value


def job_name(result: Result) -> str:
    return result["custom_id"] + (f" ({result['variant']})" if result["variant"] else "")


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(
            number,
            compact,
            counted,
            percent,
            share,
            score,
            interval,
            money,
            duration,
            seconds_since,
        ),
        *(sentence, one_line, as_json, abridged),
        *(job_name, prompts_of, turn_of),
    )
}
