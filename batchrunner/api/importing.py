"""`review import`: verdicts from an export that a person has filled in."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import cast

from batchrunner.answer.verdicts import DECIDED, Verdict, obstacle, stamp, text_of
from batchrunner.api.job_report import job_report
from batchrunner.api.reports import Result
from batchrunner.api.review import Reviewer
from batchrunner.config import Config
from batchrunner.core.errors import InputError, UsageError
from batchrunner.exports.columns import Row
from batchrunner.exports.worksheet import KEY, VERDICT, FilledRow
from batchrunner.intake.report import PROBLEMS_LISTED
from batchrunner.intake.rows import Reading
from batchrunner.intake.sources import sources_of
from batchrunner.store import reads
from batchrunner.store.database import Database

_STEP = 200
_HEADER = ("custom_id", "output", KEY, VERDICT)  # tells the table from titles and other sheets


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    approved: int = 0  # as they were
    corrected: int = 0
    discarded: int = 0
    refused: int = 0
    already: int = 0  # rows whose job has that very verdict, as after an earlier import
    blank: int = 0  # rows with no verdict
    overtaken: int = 0  # rows whose job changed between the check and the write, and is left so


def import_verdicts(
    database: Database, config: Config, path: str | os.PathLike[str], encoding: str, overrule: bool
) -> ImportReport:
    with closing(Reviewer(database, config, overrule=overrule)) as reviewer:
        verdicts = _Import(database, reviewer, path, encoding)
        verdicts.check()
        return verdicts.apply()


class _Import:
    def __init__(
        self, database: Database, reviewer: Reviewer, path: str | os.PathLike[str], encoding: str
    ) -> None:
        self._database = database
        self._reviewer = reviewer
        (self._source,) = sources_of(path, Reading(None, encoding, _HEADER))
        if self._source.is_folder:
            raise UsageError(f"{path} is a folder: name the file that holds the verdicts.")
        self._source.keeps_errors = True  # or a correction that became #NAME? would pass for none
        self._wanted: dict[int, tuple[int, Verdict]] = {}  # by job, with the row's number
        self._counts: Counter[str] = Counter()
        self._problems: list[tuple[int, str]] = []

    def check(self) -> None:
        rows = self._rows()
        while step := list(islice(rows, _STEP)):
            by_job: dict[int, list[tuple[int, FilledRow]]] = {}
            for number, row in step:
                by_job.setdefault(row.job_id, []).append((number, row))
            for result in reads.results_of(self._database, list(by_job)):
                for number, row in by_job.pop(result["job_id"]):
                    try:
                        self._counts[self._take(number, row, result)] += 1
                    except UsageError as error:
                        self._problems.append((number, str(error)))
            for number, row in (one for rows_left in by_job.values() for one in rows_left):
                self._counts["blank"] += 1
                if row.has_verdict:
                    self._problems.append((number, f"its job is not in {self._database}"))
        for page in self._pages():
            self._reviewer.weigh(page)
        for job_id, miss in self._reviewer.misses.items():
            cause = f"its answer fails a check: {miss}; correct it, or import with --overrule"
            self._problems.append((self._wanted[job_id][0], cause))
        if self._problems:
            first = sorted(self._problems)[:PROBLEMS_LISTED]
            listed = [f"{self._source.at(number)}: {cause}" for number, cause in first]
            advice = "Nothing was imported. Mend these rows, or delete them from the file."
            raise InputError(listed, len(self._problems), advice)

    def apply(self) -> ImportReport:
        for page in self._pages():
            for job_id in page.keys() - self._reviewer.store(self._reviewer.weigh(page)):
                self._counts.update({_outcome(page[job_id]): -1, "overtaken": 1})
        return ImportReport(**self._counts)

    def _pages(self) -> Iterator[dict[int, Verdict]]:
        for page in reads.pages_by_size(self._database, list(self._wanted)):
            yield {job_id: self._wanted[job_id][1] for job_id in page}

    def _rows(self) -> Iterator[tuple[int, FilledRow]]:
        for number, row in self._source.rows:
            if not isinstance(row, dict):
                self._problems.append((number, str(row)))
                continue
            if missing := sorted({KEY, VERDICT} - {name.casefold() for name in row}):
                raise UsageError(
                    f"{self._source.name} has no column {missing[0]}. Fill in the file that "
                    "`batchrunner export --status review -o FILE.xlsx` writes, and keep its header."
                )
            try:
                yield number, FilledRow(row)
            except UsageError as error:
                self._problems.append((number, str(error)))

    def _take(self, number: int, row: FilledRow, result: Row) -> str:
        """Note the row's verdict, and return what to count it as."""
        is_current = row.seen == stamp(result)
        if not (row.has_verdict or is_current):
            return "blank"
        row.check_id(result["custom_id"])
        if not is_current:
            if self._is_already_so(row, result):
                return "already"
            raise UsageError(obstacle(result, Verdict("approve", seen=row.seen)))
        if result["status"] == "succeeded" and row.only_shows(result["output"]):
            return "blank"
        if (verdict := row.verdict(text_of(result), result)) is None:
            return "blank"
        if cause := obstacle(result, verdict):
            raise UsageError(cause.replace("with --text", "in output"))
        first, same = self._wanted.setdefault(result["job_id"], (number, verdict))
        if same != verdict:
            raise UsageError(f"its job has another verdict at {self._source.at(first)}")
        return _outcome(verdict) if first == number else "already"

    def _is_already_so(self, row: FilledRow, result: Row) -> bool:
        if result["reason"] not in DECIDED:
            return False
        original = job_report(self._database, cast(Result, result)).corrected_from
        shown = text_of(result) if original is None else original
        verdict = row.verdict(shown, result)
        if verdict and verdict.kind == "approve":
            return bool((verdict.text or shown) == result["output"])
        return bool(
            result["reason"]
            == ("marked_refused" if verdict and verdict.kind == "refuse" else "discarded")
        )


def _outcome(verdict: Verdict) -> str:
    if verdict.kind != "approve":
        return "discarded" if verdict.kind == "discard" else "refused"
    return "approved" if verdict.text is None else "corrected"
