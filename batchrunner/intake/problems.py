"""What can be wrong with a row, and as few messages as will name all the bad ones."""

from collections import Counter

from batchrunner.core.errors import InputError, UsageError

PROBLEMS_LISTED = 20
MAX_PROBLEMS = 10_000  # then the rest is not read, unless they are to be skipped


class CommonFault(UsageError):
    """What many rows are likely to have wrong alike, so that it is said once."""


class FatalFault(UsageError):
    """What is wrong with a row, when reading on would be of no use."""


class BadRow(UsageError):
    """What is wrong with a row whose id is known all the same."""

    def __init__(self, custom_id: str, cause: object) -> None:
        super().__init__(f"{custom_id}: {cause}")
        self.custom_id = custom_id


class Problems:
    def __init__(self, *, skipping: bool) -> None:
        self.count = 0
        self._skipping = skipping
        self._listed: list[tuple[str, str]] = []
        self._common: Counter[str] = Counter()

    def add(self, at: str, error: UsageError) -> None:
        cause = str(error)
        if isinstance(error, FatalFault):
            raise InputError([f"{at}: {cause}"], 1, "Nothing was queued.")
        self.count += 1
        if cause in self._common:
            self._common[cause] += 1
        elif len(self._listed) < PROBLEMS_LISTED:
            self._listed.append((at, cause))
            if isinstance(error, CommonFault):
                self._common[cause] = 1
        if self.count >= MAX_PROBLEMS and not self._skipping:
            raise self.error(f"Gave up at {at}, and nothing was queued. Mend these rows.")

    def listed(self) -> list[str]:
        return [
            f"{at}: {cause}" + (f" ({rows:,} rows)" if (rows := self._common[cause]) > 1 else "")
            for at, cause in self._listed
        ]

    def error(self, advice: str) -> InputError:
        return InputError(self.listed(), self.count, advice)
