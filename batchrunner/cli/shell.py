"""What a command works with: the queue, the console, and the way to spell the next command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

import batchrunner
from batchrunner.cli.console import Console

_PASSWORD = re.compile(r"://.*(:.*@|password)", re.IGNORECASE | re.DOTALL)


class Shell:
    def __init__(self) -> None:
        self.db: str | None = None
        self.config: str | None = None
        self.run_flags: list[list[str]] = []  # those that no advice to run again may drop
        self.rerun: str | None = None  # what to advise in place of `run`
        self.console = Console(self.spell)

    @cached_property
    def queue(self) -> batchrunner.Queue:
        return batchrunner.Queue(self.db, config=self.config)

    def command(self, words: str, batches: Sequence[str] = (), *more: str, id: str = "") -> str:
        """A command to paste, which acts on the same database as this one."""
        if words == "run" and self.rerun and not more:
            return self.rerun
        parts = ["batchrunner", *words.split()]
        if id and not id.startswith("-"):
            parts.append(id)
        for batch in batches:
            parts += ["--batch", batch]
        parts += more
        if words == "run" or "--run" in more:
            parts += (word for flag in self.run_flags if flag[0] not in more for word in flag)
        if self.db:
            parts += ["--db", str(self.queue) if _PASSWORD.search(self.db) else self.db]
        if self.config:
            parts += ["--config", self.config]
        if id.startswith("-"):
            parts += ["--", id]
        return shlex.join(parts)

    def spell(self, command: Sequence[str], batches: Sequence[str]) -> str:
        """The command of an `Advice`, in the same way."""
        words = list(takewhile(lambda word: not word.startswith("-"), command))
        return self.command(" ".join(words), batches, *command[len(words) :])

    def command_on(self, job: batchrunner.Result, words: str) -> str:
        variant = ["--variant", job["variant"]] if job["variant"] else []
        return self.command(words, [job["batch"]], *variant, id=job["custom_id"])

    def close(self) -> None:
        self.console.live([])
        if "queue" in vars(self):
            self.queue.close()
