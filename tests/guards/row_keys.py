"""Which names a row cannot use for its own data, found by submitting them."""

import re
from pathlib import Path

import regex

import batchrunner

_VALUES = (None, ["x"])  # a key takes null for "not set"; a list might be read where text is not


def notable(db):
    """The names that are read or refused, and those that are data though close to one."""
    with batchrunner.Queue(db) as queue:
        fates = fates_of(queue, vocabulary())
    keys = [name for name, fate in fates.items() if fate == "read"]
    return {name: fate for name, fate in fates.items() if fate != "data" or is_slip(name, keys)}


def vocabulary():
    """Every word in the source, since a name that the code treats specially is written there."""
    files = Path(batchrunner.__file__).parent.rglob("*.py")
    return {word for file in files for word in re.findall(r"\b[a-z_]\w*", file.read_text("utf-8"))}


def fates_of(queue, names):
    """For each name, whether a column of that name is `data`, `read` or `refused`."""
    rows = (
        {name: value, "id": f"{name} {n}", "prompt": "p"}
        for name in names
        for n, value in enumerate(_VALUES)
    )
    queue.submit(rows, batch="keys", skip_invalid=True)
    kept = {result["custom_id"]: result["metadata"] for result in queue.results("keys")}

    def fate(name):
        found = [kept.get(f"{name} {n}") for n in range(len(_VALUES))]
        if found == [{name: value} for value in _VALUES]:
            return "data"
        return "refused" if found == [None] * len(_VALUES) else "read"

    return {name: fate(name) for name in sorted(names)}


def is_slip(name, keys):
    """Whether `name` could be one of `keys`, mistyped."""
    letters = sorted(name.lower().replace("_", ""))
    return any(
        letters == sorted(key.replace("_", "")) or regex.fullmatch(f"(?i:{key}){{e<=1}}", name)
        for key in keys
        if abs(len(key) - len(name)) < 3
    )
