"""Noticing, under --watch, that the config has been edited."""

import logging

from batchrunner import log
from batchrunner.config import Config, load_config
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Advice


class ConfigWatch:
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
