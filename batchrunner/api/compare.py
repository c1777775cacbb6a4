"""`compare`: the jobs of one batch or two, side by side by their id."""

import re
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from batchrunner.api.compare_reports import Answer, ComparedRow, Comparison, Side, SideBySide
from batchrunner.api.reports import Usage
from batchrunner.core.conversation import prompt_of
from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.exports.agreement import gist
from batchrunner.exports.columns import Row, as_text, fields_of
from batchrunner.intake.columns import column_named, is_blank
from batchrunner.store import comparison as store
from batchrunner.store import reads
from batchrunner.store.database import Database

MAX_SIZE = 1000
MAX_FIELDS = 100
SEARCH_SECONDS = 0.4

_STEP = 250
_HAS_RUN = ("succeeded", "failed", "refused", "review")
_SUMMED = ("input_tokens", "output_tokens", "cost_usd")
_CURSOR = re.compile(r"(after|before)-([01])-([0-9]{1,18})")


class _Place(NamedTuple):
    """Of a row: the first of the batches that has its id, and its first position there."""

    part: int
    position: int


class _Job(NamedTuple):
    answer: Answer
    fields: list[str]
    amounts: dict[str, float]


@dataclass(frozen=True)
class Comparer:
    database: Database
    batches: Sequence[reads.Batch]
    truth: str | None
    field: str | None

    def __post_init__(self) -> None:
        columns = dict.fromkeys(name for batch in self.batches for name in batch.columns)
        if self.truth is not None and column_named(columns, self.truth) is None:
            known = one_line(", ".join(columns)) or "none"
            raise UsageError(f"The input has no field {self.truth!r} for --truth. It has: {known}.")

    def summary(self) -> Comparison:
        tallies: dict[str, _Tally] = {}
        fields: dict[str, None] = {}
        rows = compared = agreed = differing = 0
        for _, row, jobs in self._rows(None, backward=False):
            for job in jobs:
                if job.answer.side not in tallies:
                    tallies[job.answer.side] = _Tally(job.answer)
                tallies[job.answer.side].add(job)
                if len(fields) < MAX_FIELDS:
                    fields |= dict.fromkeys(job.fields)
            values = [answer.value for answer in row.answers if answer.value is not None]
            rows += 1
            differing += row.differs
            if len(values) > 1:
                compared += 1
                agreed += len(set(map(gist, values))) == 1
        self._vet(list(tallies.values()), list(fields))
        names = [batch.name for batch in self.batches]
        return Comparison(
            sides=sorted((t.side() for t in tallies.values()), key=lambda s: names.index(s.batch)),
            rows=rows,
            compared=compared,
            agreed=agreed,
            differing=differing,
            fields=list(fields)[:MAX_FIELDS],
        )

    def page(self, differing: bool, cursor: str | None, size: int) -> SideBySide:
        if not 1 <= size <= MAX_SIZE:
            raise UsageError(f"A page holds from 1 to {MAX_SIZE:,} rows, not {size}.")
        backward, start = _read_cursor(cursor)
        onward, back = ("before", "after") if backward else ("after", "before")
        deadline = time.monotonic() + SEARCH_SECONDS
        found: list[ComparedRow] = []
        ahead = passed = None
        for place, row, _ in self._rows(start, backward=backward):
            if passed and (len(found) == size or (differing and time.monotonic() > deadline)):
                ahead = _cursor(onward, passed)
                break
            found += [row] if row.differs or not differing else []
            passed = place
        # A cursor leaves out its own place, so the way back starts one step beyond it.
        behind = start and _cursor(back, start, -1 if backward else +1)
        if backward:
            return SideBySide(rows=found[::-1], previous=ahead, next=behind)
        return SideBySide(rows=found, previous=behind, next=ahead)

    def _vet(self, tallies: Sequence["_Tally"], fields: Sequence[str]) -> None:
        if len(tallies) < 2 and self.truth is None:
            raise UsageError(
                f"{self.batches[0].name!r} has one job for each id: name a second batch, or a "
                "field of the input to score against with --truth."
            )
        has_answers = any(tally.statuses["succeeded"] for tally in tallies)
        if self.field is not None and has_answers and not any(t.values for t in tallies):
            known = f"They have: {one_line(', '.join(fields))}" if fields else "None is an object"
            raise UsageError(f"No answer has a field {self.field!r}. {known}.")

    def _rows(
        self, start: _Place | None, *, backward: bool
    ) -> Iterator[tuple[_Place, ComparedRow, list[_Job]]]:
        for part, groups in self._groups(start, backward=backward):
            places = {i: _Place(part, group.position) for group in groups for i in group.job_ids}
            with self.database.read() as connection:
                took = store.milliseconds(connection, list(places))
            # A request may hold photos, so no more of it is kept than its text.
            results = (
                result | {"request": None, "prompt": prompt_of(result["request"])}
                for result in reads.results_of(self.database, list(places))
            )
            for _, of_one_id in groupby(results, itemgetter("custom_id")):
                row, jobs = self._row(list(of_one_id), took)
                yield places[row.answers[0].job_id], row, jobs

    def _groups(
        self, start: _Place | None, *, backward: bool
    ) -> Iterator[tuple[int, list[store.Group]]]:
        ids = [batch.id for batch in self.batches]
        for part in sorted(range(len(ids)), reverse=backward):
            if start and (part > start.part if backward else part < start.part):
                continue
            beyond = start.position if start and start.part == part else None
            while True:
                with self.database.read() as connection:
                    groups = store.groups(
                        connection, ids, ids[part], beyond, backward=backward, count=_STEP
                    )
                yield part, groups
                if len(groups) < _STEP:
                    break
                beyond = groups[-1].position

    def _row(self, results: Sequence[Row], took: dict[int, int]) -> tuple[ComparedRow, list[_Job]]:
        truths = (_named(r["metadata"], self.truth) for r in results if self.truth is not None)
        truth = next((as_text(one) for one in truths if not is_blank(one)), None)
        jobs = [self._job(result, truth, took.get(result["job_id"])) for result in results]
        answers = [job.answer for job in jobs]
        said = [answer.value for answer in answers if answer.status in _HAS_RUN]
        gists: set[Hashable] = {None if value is None else gist(value) for value in said}
        differs = len(gists) > 1 or any(answer.right is False for answer in answers)
        custom_id = results[0]["custom_id"]
        return ComparedRow(custom_id=custom_id, truth=truth, differs=differs, answers=answers), jobs

    def _job(self, result: Row, truth: str | None, milliseconds: int | None) -> _Job:
        value, fields = result["output"], fields_of(result["output"]) or {}
        if self.field is not None:
            column = column_named(fields, self.field)
            value = None if column is None else as_text(fields[column])
        right = None
        if truth is not None and result["status"] in _HAS_RUN:
            right = value is not None and gist(value) == gist(truth)
        names = [result["batch"]] * (len(self.batches) > 1) + [result["variant"]]
        answer = Answer(
            side=" ".join(filter(None, names)) or result["batch"],
            text=result["partial_output"] if result["output"] is None else result["output"],
            value=value,
            right=right,
            **{
                key: result[key]
                for key in "job_id batch variant model status reason prompt".split()
            },
        )
        amounts = {key: result[key] for key in ("call_count", *_SUMMED) if result[key] is not None}
        if milliseconds is not None:
            amounts |= {"timed": 1, "seconds": milliseconds / 1000}
        return _Job(answer, list(fields), amounts)


class _Tally:
    def __init__(self, first: Answer) -> None:
        self.statuses: Counter[str] = Counter()
        self.values = 0
        self._first = first
        self._models: dict[str, None] = {}
        self._scores: Counter[bool | None] = Counter()
        self._sums: dict[str, Any] = {}

    def add(self, job: _Job) -> None:
        self.statuses[job.answer.status] += 1
        self.values += job.answer.value is not None
        self._models[job.answer.model] = None
        self._scores[job.answer.right] += 1
        for key, amount in job.amounts.items():
            self._sums[key] = self._sums.get(key, 0) + amount

    def side(self) -> Side:
        sums = self._sums
        used: dict[str, Any] = {key: sums.get(key) for key in _SUMMED}
        return Side(
            name=self._first.side,
            batch=self._first.batch,
            variant=self._first.variant,
            models=list(self._models),
            jobs=self.statuses.total(),
            statuses=dict(self.statuses),
            usage=Usage(calls=sums["call_count"], **used),
            seconds_per_job=sums["seconds"] / sums["timed"] if "timed" in sums else None,
            scored=self._scores[True] + self._scores[False],
            right=self._scores[True],
        )


def _named(values: Row, name: str) -> Any:
    column = column_named(values, name)
    return None if column is None else values[column]


def _cursor(direction: str, place: _Place, shift: int = 0) -> str:
    return f"{direction}-{place.part}-{max(0, place.position + shift)}"


def _read_cursor(cursor: str | None) -> tuple[bool, _Place | None]:
    if not cursor:
        return False, None
    if not (match := _CURSOR.fullmatch(cursor)):
        raise UsageError("That cursor is not from an earlier page: start again from the first.")
    return match[1] == "before", _Place(int(match[2]), int(match[3]))
