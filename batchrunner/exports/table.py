"""Results as flat rows, for CSV, xlsx and Parquet.

A header, a column's type and its longest text are known only after the last row. So the rows are
first set aside in a temporary file: reading the database twice would race with its workers.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any

from batchrunner.core.conversation import prompt_at
from batchrunner.exports import worksheet
from batchrunner.exports.columns import (
    EXCEL_CELL,
    EXTRA_PREFIX,
    WHERE_USED,
    Expander,
    Row,
    as_text,
    excel_length,
    free_names,
)

Cell = str | int | float | bool | datetime | None

MAX_ADDED_COLUMNS = 2000  # from the input, and as many from the answers

_OWN: dict[str, type] = {
    **dict.fromkeys("status reason detail partial_output doubts variant model".split(), str),
    "batch": str,
    "position": int,
    "finish_reason": str,
    "input_tokens": int,
    "output_tokens": int,
    "cost_usd": float,
    "finished_at": datetime,
}
_LEADING = ("custom_id", "prompt", "output")
_LAST = {worksheet.VERDICT: 1, worksheet.KEY: 2, "confidence": 3}
_EXACT_IN_A_DOUBLE = 10**15


@dataclass(slots=True, eq=False)
class Column:
    name: str
    place: int  # in a row as it is set aside
    kinds: set[type] = field(default_factory=set)
    longest: int = 0  # as Excel counts

    def admit(self, value: Any) -> Cell:
        """The cell for a JSON value. What a spreadsheet would round or cannot hold is text."""
        kind = type(value)
        if kind in (dict, list) or (kind is int and abs(value) >= _EXACT_IN_A_DOUBLE):
            kind, value = str, as_text(value)
        if kind is str and 2 * len(value) > self.longest:
            self.longest = max(self.longest, excel_length(value))
        self.kinds.add(kind)
        cell: Cell = value
        return cell


class Table:
    def __init__(
        self, spool: IO[bytes], inputs: Iterable[str], expander: Expander | None, *, form: bool
    ) -> None:
        """A `form` has the columns that `review import` needs."""
        self.length = 0
        self._spool = spool
        self._expander = expander
        self._form = form
        self._width = 0
        self._too_wide = False
        self._own: dict[str, Column] = {}
        self._inputs: dict[str, Column] = {}
        self._fields: dict[str, Column] = {}
        self._extras: dict[str, Column] = {}  # only where their feature is used
        for name, kind in (dict.fromkeys(_LEADING, str) | _OWN).items():
            self._add_column(self._own, name)
            self._own[name].kinds.add(kind)
        for name in inputs:
            self._add_column(self._inputs, name)

    def add(self, result: Row) -> None:
        own = {name: result.get(name) for name in self._own}
        own["prompt"] = prompt_at(result)
        own["doubts"] = ", ".join(result["doubts"])
        cells: dict[int, Cell] = {}
        self._fill(cells, self._own, own)
        self._fill(cells, self._inputs, result["metadata"])
        if self._expander:
            self._fill(cells, self._fields, self._expander.fields(result))
            self._fill(cells, self._extras, self._expander.doubted_fields(result))
        answers = enumerate(result.get("answers", ()), 1)
        self._fill(cells, self._extras, {f"answer_{turn}": text for turn, text in answers})
        used = {name: result[name] for name in WHERE_USED if result.get(name) is not None}
        self._fill(cells, self._extras, used)
        if self._form:
            form = {worksheet.VERDICT: None, worksheet.KEY: worksheet.key_for(result)}
            self._fill(cells, self._extras, form)
        pickle.dump(cells, self._spool)
        self.length += 1

    def columns(self) -> list[Column]:
        """In the order to write them, under names that differ. Ours keep their names."""
        taken = list(self._own)
        groups = (self._inputs, "input_"), (self._fields, "output_"), (self._extras, EXTRA_PREFIX)
        for added, prefix in groups:
            for column, name in zip(added.values(), free_names(added, taken, prefix), strict=True):
                column.name = name
                taken.append(name)
        custom_id, prompt, output, *rest = self._own.values()
        if self._inputs:  # these say what was asked, and the prompt would part them from the answer
            asked, rest = list(self._inputs.values()), [*rest, prompt]
        else:
            asked = [prompt]
        extras = [
            self._extras[name] for name in sorted(self._extras, key=lambda n: _LAST.get(n, 0))
        ]
        return [custom_id, *asked, output, *self._fields.values(), *rest, *extras]

    def rows(self, columns: Iterable[Column]) -> Iterator[list[Cell]]:
        places = [column.place for column in columns]
        self._spool.seek(0)
        for _ in range(self.length):
            yield list(map(pickle.load(self._spool).get, places))

    def warnings(self) -> list[str]:
        warning = (
            f"Only the first {MAX_ADDED_COLUMNS:,} fields of the input, and of the answers, have "
            "columns; export to .jsonl for all of them."
        )
        return [warning] if self._too_wide else []

    def _fill(
        self, cells: dict[int, Cell], columns: dict[str, Column], values: Mapping[str, Any]
    ) -> None:
        for name, value in values.items():
            column = columns.get(name) or self._add_column(columns, name)
            if column and value is not None:
                cells[column.place] = column.admit(value)

    def _add_column(self, columns: dict[str, Column], name: str) -> Column | None:
        if len(columns) == MAX_ADDED_COLUMNS or 2 * len(name) > EXCEL_CELL:
            self._too_wide = True
            return None
        columns[name] = Column(name, self._width)
        self._width += 1
        return columns[name]
