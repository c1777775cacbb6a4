"""The errors that a caller can act on. Each message names the cause and the fix."""

from collections.abc import Sequence
from typing import Any


class BatchrunnerError(Exception):
    """The base of every error that batchrunner raises on purpose."""


class UsageError(BatchrunnerError):
    """A flag, the config or a name is wrong: mend it and try again."""


class InputError(UsageError):
    """Rows cannot become jobs. `problems` lists the first of `count`, each with its place."""

    def __init__(self, problems: Sequence[str], count: int, advice: str) -> None:
        more = [f"... and {count - len(problems):,} more"] if count > len(problems) else []
        super().__init__("\n".join([*problems, *more, advice]))
        self.problems = list(problems)
        self.count = count


class DatabaseError(BatchrunnerError):
    """The database cannot be reached, read or written."""


class CheckFailed(UsageError):
    """An answer that a person would approve fails one of its job's checks."""

    def __init__(self, message: str, miss: str) -> None:
        super().__init__(message)
        self.miss = miss  # the check's own message


class RunStopped(BatchrunnerError):
    """A run ended with work left, which the same call goes on with."""

    report: Any  # its `RunReport`
