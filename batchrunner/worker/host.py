"""What a worker has from the process and the host that it runs in."""

import asyncio
import gc
import logging
import resource
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from batchrunner import log
from batchrunner.config import Config, load_config
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Advice

_SPARE_FILES = 64
_ENOUGH_FILES = 1 << 16
# Jobs make next to no cycles, yet at the usual threshold a quarter of a run goes on seeking them.
_GC_THRESHOLD = 20_000
# Beside a busy event loop, the database thread waits this long after each statement.
_SWITCH_INTERVAL = 0.0001


def run(work: Coroutine[Any, Any, None]) -> None:
    """On a loop of its own, with the interpreter set for it meanwhile."""
    threshold, interval = gc.get_threshold()[0], sys.getswitchinterval()
    if is_first := interval > 2 * _SWITCH_INTERVAL:  # of runs that overlap, or the program's own
        gc.set_threshold(threshold and max(threshold, _GC_THRESHOLD))
        sys.setswitchinterval(_SWITCH_INTERVAL)
    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(work)
    finally:
        if is_first:
            gc.set_threshold(threshold)
            sys.setswitchinterval(interval)


def sockets_allowed() -> int:
    """Raise the open-file limit as far as is needed and allowed; return the room under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return max(1, soft - _SPARE_FILES) if soft >= 0 else _ENOUGH_FILES


class ConfigWatch:
    """Notices, under --watch, that the config has been edited."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._stamp: tuple[int, int] | None = None  # it may have changed since it was loaded

    def changed(self) -> Config | None:
        """The new config. A file that is missing or wrong leaves the old one in force."""
        try:
            stat = self._config.path.stat()
            stamp, self._stamp = self._stamp, (stat.st_mtime_ns, stat.st_size)
            if stamp == self._stamp or (config := load_config(self._config.path)) == self._config:
                return None
        except OSError:
            return None
        except UsageError as error:
            kept = (Advice("The run keeps the config that it had."),)
            log.event(logging.WARNING, "bad config", cause=f"{error}.", advice=kept)
            return None
        log.event(logging.INFO, "read the changed config", path=str(config.path))
        self._config = config
        return config
