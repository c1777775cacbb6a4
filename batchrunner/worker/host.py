"""What this host allows the process."""

import resource
from contextlib import suppress

_SPARE_FILES = 64
_ENOUGH_FILES = 1 << 16


def sockets_allowed() -> int:
    """Raise the open-file limit as far as is needed and allowed; return the room under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return max(1, soft - _SPARE_FILES) if soft >= 0 else _ENOUGH_FILES
