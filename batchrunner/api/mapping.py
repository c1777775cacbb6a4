"""A column in and a column out: `Queue.map`."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import narwhals as nw
from msgspec.json import encode

from batchrunner.answer.checks import json_in
from batchrunner.api.arguments import listed
from batchrunner.api.export import Rows
from batchrunner.api.reports import RunReport
from batchrunner.api.scope import Base
from batchrunner.api.submit import submit
from batchrunner.core.errors import RunStopped, UsageError
from batchrunner.exports.columns import Row
from batchrunner.intake.formats.frames import is_frame, records
from batchrunner.intake.report import SubmitReport
from batchrunner.store import reads

if TYPE_CHECKING:
    from batchrunner.api.run import Run

_BAR = 24
_REDRAW = 0.25


def answer_each(
    queue: Base,
    start: Callable[..., "Run"],
    data: Any,
    submitting: dict[str, Any],
    running: dict[str, Any],
) -> Any:
    """With the options of `submit`, and those of `start`."""
    several = any(len(listed(submitting.get(key))) > 1 for key in ("model", "endpoint"))
    if several or {"repeat", "each", "dry_run", "watch"} & {*submitting, *running}:
        raise UsageError(
            "map gives one answer for each row: for several models, repeat, each, dry_run or "
            "watch, use submit and run."
        )
    schema, split = submitting.get("schema"), bool(submitting.get("split"))
    how: dict[str, Any] = {"sync": True, "on_conflict": "replace", "track": True} | submitting
    if split and how["template"] is None:
        how["template"] = "{{ text }}"
    column = _Column(data, templated=how["template"] is not None)
    if not column.length:
        return column.like_the_input([], None)
    report = submit(queue, column.rows, **how)
    _to_its_end(start(report.batches, follow=False, **running))
    rows = Rows(queue._scope(report.batches), reads.Selection(), report.job_ids)
    return column.filled(report, rows.read(parts=False), schema, split=split)


class _Column:
    """What `Queue.map` was given, which says what it gives back."""

    def __init__(self, data: Any, *, templated: bool) -> None:
        if isinstance(data, str | bytes | Mapping):
            raise UsageError("map takes a list, a Series or a DataFrame. For files, use submit.")
        self._given = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(self._given, nw.LazyFrame):
            self._given = self._given.collect()
        if isinstance(self._given, nw.DataFrame):
            self.rows, self.length = self._given.to_native(), len(self._given)
            return
        if isinstance(self._given, nw.Series):
            values, name = self._given.to_list(), self._given.name
        elif is_frame(data):
            values, name = list(records(data)), None
        elif isinstance(data, Iterable):
            values, name = list(data), None
        else:
            raise UsageError(f"map takes a list, a Series or a DataFrame, not {type(data)}.")
        keys = ["text", str(name or "text")] if templated else ["prompt"]
        self.rows = [v if isinstance(v, Mapping) else dict.fromkeys(keys, v) for v in values]
        self.length = len(values)

    def filled(
        self, report: SubmitReport, results: Iterable[Row], schema: Any, *, split: bool
    ) -> Any:
        numbers = dict(zip(report.job_ids, report.row_numbers, strict=True))
        values: list[Any] = [None] * self.length
        lacking = Counter({"left out": self.length})
        for result in results:
            lacking["left out"] -= 1
            if (output := result["output"]) is None:
                lacking[result["reason"] or result["status"]] += 1
                continue
            try:
                values[numbers[result["job_id"]] - 1] = _parsed(output, schema, split)
            except ValueError:  # a person overruled the check
                lacking["not in the schema"] += 1
        if counts := ", ".join(f"{count:,} {why}" for why, count in (+lacking).most_common()):
            where = f"`queue.status({report.batches[0]!r})` says more"
            warnings.warn(f"Rows with no whole answer are None: {counts}. {where}.", stacklevel=4)
        return self.like_the_input(values, schema)

    def like_the_input(self, values: list[Any], schema: Any) -> Any:
        if not isinstance(self._given, nw.DataFrame | nw.Series):
            return values
        library: Any = nw.get_native_namespace(self._given)
        if (index := nw.maybe_get_index(self._given)) is not None:
            return library.Series(values, index, object, "output")  # a text type has no None
        # Answers that fit a schema may still fit no one type of column.
        for dtype in (nw.String if schema is None else None, nw.Object):
            with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
                series = nw.new_series("output", values, dtype, backend=library)
                if all(map(_is_kept, values, series.to_list())):
                    return series.to_native()
        return values


def _to_its_end(run: "Run") -> None:
    """With a bar, if somebody is watching."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with run:
        while True:
            report = run.wait(_REDRAW)
            is_over = report.exit_status is not None
            if is_watched and (report.statuses or report.remaining):
                print(_bar(report), end="\n" * is_over, file=sys.stderr, flush=True)
            if is_over:
                break
    if report.remaining:
        cause = report.stopped_by or "jobs are at a provider"
        head = f"The run stopped with {report.remaining:,} to go ({cause}). The same call goes on."
        stop = RunStopped(" ".join([head, *report.holds]))
        stop.report = report
        raise stop


def _bar(report: RunReport) -> str:
    done = sum(report.statuses.values())
    total = done + report.remaining
    filled = _BAR * done // total
    cost = "" if report.usage.cost_usd is None else f", ${report.usage.cost_usd:,.2f}"
    return f"\r{'━' * filled}{'─' * (_BAR - filled)}  {done:,} of {total:,} done{cost}"


def _parsed(output: str, schema: Any, split: bool) -> Any:
    if schema is None:
        return output
    value = json_in(output)
    if not (validate := getattr(schema, "model_validate_json", None)):
        return value
    # As JSON, where even a strict model takes a string for a date.
    return [validate(encode(part)) for part in value] if split else validate(encode(value))


def _is_kept(value: Any, stored: Any) -> bool:
    """But for fields that it lacked, which a column of structs has as None."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return all(_is_kept(one, stored.get(key)) for key, one in value.items())
    if isinstance(value, list) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(_is_kept, value, stored))
    return bool(value == stored)
