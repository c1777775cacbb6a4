"""An export may be given its own input's path, and must not be the end of that file.

The database does not say where rows came from: they may have been piped in, or the file moved. So
the file itself is asked.
"""

import shutil
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any


def predates(path: Path, submitted: datetime | None) -> bool:
    """What was there before the jobs were cannot be an export of them."""
    return bool(submitted and path.is_file() and path.stat().st_mtime <= submitted.timestamp())


def may_be_input(first_row: Mapping[str, Any], columns: Collection[str], *, older: bool) -> bool:
    """`columns` are the input's own, by which it is known even if it was edited since."""
    if "partial_output" in first_row:  # an export, though one may have been submitted
        return older and "partial_output" in columns
    if {"custom_id", "response", "error"} <= first_row.keys():
        return False
    return older or any(name in columns or name.lower() == "prompt" for name in first_row)


def keep(path: Path) -> Path:
    """Copy a file to a free name, which a pattern such as *.csv does not take for more input."""
    names = (f"{path.name}.bak" if n == 1 else f"{path.name}.{n}.bak" for n in count(1))
    copy = next(c for c in map(path.with_name, names) if not (c.exists() or c.is_symlink()))
    shutil.copy2(path, copy)
    return copy
