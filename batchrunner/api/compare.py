"""`compare`: the jobs of some batches, side by side by their id."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from batchrunner.api.compare_reports import (
    SUMMED,
    Answer,
    ComparedRow,
    Comparison,
    Labels,
    SideBySide,
    Tally,
    paired_tests,
)
from batchrunner.core.conversation import prompt_at, turn_of
from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.exports import scores
from batchrunner.exports.columns import Row
from batchrunner.intake.columns import column_named, is_blank, structure_in
from batchrunner.store import comparison as store
from batchrunner.store import reads
from batchrunner.store.database import Database

MAX_SIZE = 1000
MAX_FIELDS = 100
SEARCH_SECONDS = 0.4

_STEP = 250
_HAS_RUN = ("succeeded", "failed", "refused", "review")
_COPIED = "job_id batch variant model status reason prompt turn turns".split()
_CURSOR = re.compile(r"(after|before)-([0-9]{1,4})-([0-9]{1,18})")


class _Place(NamedTuple):
    """Of a row: the first of the batches that has its id, and its first position there."""

    part: int
    position: int


class _Job(NamedTuple):
    answer: Answer
    fields: list[str]
    amounts: dict[str, float]
    gist: str | None  # of its value, or else of the text that it has


@dataclass(frozen=True)
class Comparer:
    database: Database
    batches: Sequence[reads.Batch]
    truth: str | None
    field: str | None
    exact: bool | None

    def __post_init__(self) -> None:
        columns = dict.fromkeys(name for batch in self.batches for name in batch.columns)
        names = [] if self.truth is None else [self.truth, self.truth.partition(".")[0]]
        if names and not any(column_named(columns, name) for name in names):
            known = one_line(", ".join(columns)) or "none"
            raise UsageError(f"The input has no field {self.truth!r} for --truth. It has: {known}.")

    def summary(self) -> Comparison:
        tallies: dict[str, Tally] = {}
        labels = Labels(exact=bool(self.exact))
        fields: dict[str, None] = {}
        rows = compared = agreed = differing = 0
        for _, row, jobs in self._rows(None, backward=False):
            for job in jobs:
                if job.answer.side not in tallies:
                    tallies[job.answer.side] = Tally(job.answer)
                tallies[job.answer.side].add(rows, job.answer, job.amounts)
                if len(fields) < MAX_FIELDS:
                    fields |= dict.fromkeys(job.fields)
            labels.add(row)
            gists = [job.gist for job in jobs if job.answer.value is not None]
            rows += 1
            differing += row.differs
            if len(gists) > 1:
                compared += 1
                agreed += len(set(gists)) == 1
        self._vet(list(tallies.values()), list(fields))
        names = [batch.name for batch in self.batches]
        sides = (tally.side(labels) for tally in tallies.values())
        return Comparison(
            sides=sorted(sides, key=lambda side: names.index(side.batch)),
            rows=rows,
            compared=compared,
            agreed=agreed,
            differing=differing,
            fields=list(fields)[:MAX_FIELDS],
            interval=scores.interval(agreed, compared),
            tests=paired_tests(tallies.values()),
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

    def _vet(self, tallies: Sequence[Tally], fields: Sequence[str]) -> None:
        if len(tallies) < 2 and self.truth is None:
            raise UsageError(
                f"{self.batches[0].name!r} has one job for each id: name a second batch, or a "
                "field of the input to score against with --truth."
            )
        has_answers = any(tally.statuses["succeeded"] for tally in tallies)
        if self.field is not None and has_answers and not any(t.values for t in tallies):
            raise no_such_field(self.field, fields)

    def _rows(
        self, start: _Place | None, *, backward: bool
    ) -> Iterator[tuple[_Place, ComparedRow, list[_Job]]]:
        for part, groups in self._groups(start, backward=backward):
            places = {i: _Place(part, group.position) for group in groups for i in group.job_ids}
            with self.database.read() as connection:
                took = store.milliseconds(connection, list(places))
            results = map(_without_request, reads.results_of(self.database, list(places)))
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
        truths = (_field_in(r["metadata"], self.truth) for r in results if self.truth is not None)
        truth = next((one for found in truths for one in found if not is_blank(one)), None)
        jobs = [self._job(result, truth, took.get(result["job_id"])) for result in results]
        answers = [job.answer for job in jobs]
        ran = [answer for answer in answers if answer.status in _HAS_RUN]
        present = {answer.batch for answer in answers}
        ended = [answer for answer in answers if ran and answer.reason]
        missing = [answer.side for answer in ended if answer.value is None]
        missing += [batch.name for batch in self.batches if ran and batch.name not in present]
        disagrees = len({job.gist for job in jobs} - {None}) > 1
        row = ComparedRow(
            custom_id=results[0]["custom_id"],
            truth=None if truth is None else scores.spelled(truth),
            differs=disagrees or bool(missing) or any(answer.right is False for answer in ran),
            disagrees=disagrees,
            missing=missing,
            answers=answers,
        )
        return row, jobs

    def _job(self, result: Row, truth: Any, milliseconds: int | None) -> _Job:
        has_run, is_whole = result["status"] in _HAS_RUN, result["output"] is not None
        text = result["output" if is_whole else "partial_output"]
        said = compared_part(text, self.field) if has_run else None
        value, mark = said if is_whole else None, None
        if truth is not None and has_run:
            listed = structure_in(truth) if isinstance(truth, str) else truth
            accepted = listed if isinstance(listed, list) else []
            truth = listed if accepted else truth
            mark = "wrong" if value is None else scores.mark(value, truth, accepted, self.exact)
        names = [result["batch"]] * (len(self.batches) > 1) + [result["variant"]]
        answer = Answer(
            side=" ".join(filter(None, names)) or result["batch"],
            text=text,
            value=value,
            right=None if mark in (None, "ambiguous") else mark == "right",
            ambiguous=mark == "ambiguous",
            **{key: result[key] for key in _COPIED},
        )
        amounts = {key: result[key] for key in ("call_count", *SUMMED) if result[key] is not None}
        if milliseconds is not None:
            amounts |= {"timed": 1, "seconds": milliseconds / 1000}
        gist = None if said is None else scores.gist(said, exact=bool(self.exact))
        return _Job(answer, fields_in(result["output"]), amounts, gist)


def compared_part(answer: str | None, field: str | None) -> str | None:
    """The answer, or its field. None if there is no such thing."""
    if answer is None or field is None:
        return answer
    return next(map(scores.spelled, _field_in(scores.value_in(answer), field)), None)


def fields_in(answer: str | None) -> list[str]:
    value = answer and scores.value_in(answer)
    return list(value) if isinstance(value, dict) else []


def no_such_field(field: str, fields: Sequence[str]) -> UsageError:
    known = f"They have: {one_line(', '.join(fields))}" if fields else "None is an object"
    return UsageError(f"No answer has a field {field!r}. {known}.")


def _field_in(value: Any, name: str) -> list[Any]:
    """A list of the field, or an empty one. `a.b` is a field of that name, or else b within a."""
    if not isinstance(value, dict):
        return []
    outer, _, inner = name.partition(".")
    if inner and name not in value and (column := column_named(value, outer)) is not None:
        within = value[column]  # in a table, an object is the text that spells it
        return _field_in(structure_in(within) if isinstance(within, str) else within, inner)
    return [] if (column := column_named(value, name)) is None else [value[column]]


def _without_request(result: dict[str, Any]) -> Row:
    """It may hold photos, so no more of it is kept than its text."""
    turns = len(result["request"].get("turns", ())) + 1
    asked = {"prompt": prompt_at(result), "turn": turn_of(result), "turns": turns}
    return result | asked | {"request": None}


def _cursor(direction: str, place: _Place, shift: int = 0) -> str:
    return f"{direction}-{place.part}-{max(0, place.position + shift)}"


def _read_cursor(cursor: str | None) -> tuple[bool, _Place | None]:
    if not cursor:
        return False, None
    if not (match := _CURSOR.fullmatch(cursor)):
        raise UsageError("That cursor is not from an earlier page: start again from the first.")
    return match[1] == "before", _Place(int(match[2]), int(match[3]))
