"""Giving a DataFrame its index and its ids back, as they were submitted."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import narwhals as nw
from msgspec import Struct

from batchrunner.core.parameters import key_for
from batchrunner.intake.columns import column_named
from batchrunner.intake.report import SubmitReport
from batchrunner.store import origins
from batchrunner.store.database import Database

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
