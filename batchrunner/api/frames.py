"""A column in and a column out: `Queue.map`, and giving a DataFrame its index and ids back."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID

import msgspec
import narwhals as nw
from msgspec import Struct

from batchrunner.answer.checks import json_in
from batchrunner.api.reports import RunReport
from batchrunner.core.errors import RunStopped, UsageError
from batchrunner.core.parameters import key_for
from batchrunner.exports.columns import Row
from batchrunner.intake.columns import column_named
from batchrunner.intake.formats.frames import is_frame, records
from batchrunner.intake.report import SubmitReport
from batchrunner.store import origins
from batchrunner.store.database import Database

if TYPE_CHECKING:
    from batchrunner.api.run import Run

_BAR = 24
_REDRAW = 0.25
_TYPES = {kind.__name__: kind for kind in (int, float, datetime, date, UUID, Decimal)}
_encode = msgspec.json.Encoder(enc_hook=str).encode


class _Level(Struct):
    """Of an index, or the ids: enough to make text what it was."""

    kind: str | None  # one of `_TYPES`
    name: Any = None
    dtype: str = "object"


class _Layout(Struct):
    levels: list[_Level]
    ids: _Level


def remember(database: Database, data: Any, report: SubmitReport, id_field: str | None) -> None:
    """Store each job's label in the index of the frame that was just submitted."""
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or not report.job_ids:
        return
    names = {str(name): name for name in frame.columns}
    ours = next((name for name in names if key_for(name) == "id"), None)
    column = column_named(names, id_field) if id_field else ours
    ids = _Level(_kind_of(frame[:1].get_column(names[column]).to_list()) if column else None)
    index = nw.maybe_get_index(frame)
    levels = [] if index is None else list(map(index.get_level_values, range(index.nlevels)))
    labels = list(zip(*(level.tolist() for level in levels), strict=True))
    layout = _Layout([_Level(_kind_of(one), one.name, _dtype_of(one)) for one in levels], ids)
    labelled = zip(report.job_ids, report.row_numbers, strict=True) if levels else ()
    pairs = ((job_id, _encode(labels[number - 1]).decode()) for job_id, number in labelled)
    origins.label(database, report.batches[0], _encode(layout).decode(), pairs)


def as_submitted(pandas: Any, frame: Any, layout: str, labels: Sequence[str | None]) -> Any:
    """`frame` with the index and the type of ids that `remember` stored."""
    was = msgspec.json.decode(layout, type=_Layout)
    frame["custom_id"] = _typed(frame["custom_id"].tolist(), was.ids)
    if not was.levels or not any(labels):
        return frame
    rows: list[list[Any]] = [msgspec.json.decode(label) if label else [] for label in labels]
    indexes = []
    for at, level in enumerate(was.levels):
        values = [row[at] if len(row) == len(was.levels) else None for row in rows]
        index = pandas.Index(_typed(values, level), name=level.name, dtype=object)
        with suppress(TypeError, ValueError):  # rows from elsewhere have joined the batch
            index = index.astype(level.dtype)
        indexes.append(index)
    return frame.set_axis(pandas.MultiIndex.from_arrays(indexes) if indexes[1:] else indexes[0])


class Column:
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
            warnings.warn(f"Rows with no whole answer are None: {counts}. {where}.", stacklevel=3)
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


def to_its_end(run: "Run") -> None:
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
    return [validate(_encode(part)) for part in value] if split else validate(_encode(value))


def _is_kept(value: Any, stored: Any) -> bool:
    """But for fields that it lacked, which a column of structs has as None."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return all(_is_kept(one, stored.get(key)) for key, one in value.items())
    if isinstance(value, list) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(_is_kept, value, stored))
    return bool(value == stored)


def _kind_of(values: Sequence[Any]) -> str | None:
    first = next(iter(values), None)
    return next((name for name, kind in _TYPES.items() if isinstance(first, kind)), None)


def _dtype_of(level: Any) -> str:
    return str(getattr(level.dtype, "categories", level).dtype)


def _typed(values: list[Any], level: _Level) -> list[Any]:
    """Unchanged if any is of another type."""
    kind: Any = _TYPES.get(level.kind or "", Any)
    try:
        return [None if v is None else msgspec.convert(v, kind, strict=False) for v in values]
    except msgspec.ValidationError:
        return values
