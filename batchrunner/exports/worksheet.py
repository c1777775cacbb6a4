"""An export of doubted answers is a form: its extra columns, and what a filled-in row asks for."""

import re
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

from batchrunner.answer import checks
from batchrunner.answer.verdicts import Kind, Verdict, stamp
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Policy, Request
from batchrunner.core.text import one_line, storable
from batchrunner.exports import cells
from batchrunner.exports.columns import DOUBTED, EXTRA_PREFIX, Row, as_text, fields_of

VERDICT = "review_verdict"
KEY = "review_key"

_KEY = re.compile(r"job-([0-9]{1,18})-(\w+)")
_WORDS: dict[str, Kind] = {
    **dict.fromkeys("approve approved accept a yes y ok true".split(), "approve"),
    **dict.fromkeys("discard discarded reject d no n false".split(), "discard"),
    **dict.fromkeys("refuse refused refusal".split(), "refuse"),
}
_LATER_PART = re.compile(r".* \(\d+\)")


def key_for(result: Row) -> str:
    """Names the job, since a spreadsheet may rewrite an id, and the answer that was shown."""
    return f"job-{result['job_id']}-{stamp(result)}"


class FilledRow:
    """Its methods raise UsageError with a clause on what is wrong."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self._row = row
        self._names = {name.casefold(): name for name in row}
        word = (self._text(self._ours(VERDICT)) or "").strip()
        self._kind = _WORDS.get(word.casefold())
        if word and not self._kind:
            raise UsageError(
                f"{one_line(word, 40)!r} is no verdict: write approve, discard or refuse"
            )
        self._output = self._text("output") or ""
        self.has_verdict = bool(self._kind or self._output.strip())
        key = _KEY.fullmatch((self._text(self._ours(KEY)) or "").strip().lower())
        if self.has_verdict and not key:
            raise UsageError(f"its {KEY} is not as it was exported: export the answers again")
        self.job_id, self.seen = (int(key[1]), key[2]) if key else (0, "")

    def check_id(self, custom_id: str) -> None:
        shown = self._text("custom_id")
        if shown is not None and not cells.shows(shown, custom_id):
            raise UsageError(
                f"its {KEY} is that of the job {custom_id!r}: if only some columns were sorted, "
                "undo that"
            )

    def only_shows(self, output: str) -> bool:
        """Whether the row is that of a job which had its whole answer, and is left as it was."""
        return self._kind in (None, "approve") and cells.shows(self._output, output)

    def verdict(self, text: str, result: Row) -> Verdict | None:
        """`text` is the model's answer, as it was exported."""
        if self._kind in ("discard", "refuse"):
            return Verdict(self._kind, seen=self.seen)
        if self._output.strip():
            return Verdict("approve", storable(cells.typed("output", self._output)), self.seen)
        correction = self._correction(text, result)
        if correction is not None and not self._kind:
            raise UsageError(f"its answer was edited: to take that, write approve in {VERDICT}")
        return self._kind and Verdict(self._kind, correction and storable(correction), self.seen)

    def _correction(self, text: str, result: Row) -> str | None:
        whole = cells.edit("partial_output", self._text("partial_output"), text)
        fields = fields_of(text) or {}
        edits = self._edited_fields(fields, result)
        if edits and whole is not None:
            raise UsageError("both partial_output and its fields were edited: keep one of the two")
        if whole is not None and not whole.strip():
            raise UsageError("partial_output is now empty: put its text back, or write discard")
        if edits and not fields:
            raise UsageError("its answer has no fields to correct: write the whole in output")
        return as_text(fields | edits) if edits else whole

    def _edited_fields(self, fields: dict[str, Any], result: Row) -> dict[str, Any]:
        own_spelling = {name.casefold(): name for name in fields}
        edits = {}
        for column in self._row:
            if not column.casefold().startswith(DOUBTED) or _LATER_PART.fullmatch(column):
                continue
            name, column = column[len(DOUBTED) :], self._ours(column)
            if column in result["metadata"]:
                continue  # the input was itself such an export
            name = name if name in fields else own_spelling.get(name.casefold(), name)
            was = fields.get(name)
            text = cells.edit(column, self._text(column), "" if was is None else as_text(was))
            if text is not None:
                edits[name] = _value(column, text, _holds_text(name, was, result["request"]))
        return edits

    def _ours(self, name: str) -> str:
        while EXTRA_PREFIX + name.casefold() in self._names:  # the input had a column of that name
            name = EXTRA_PREFIX + name
        return name

    def _text(self, name: str) -> str | None:
        """A cell, with the later parts that xlsx has for a long text. None without its column."""
        column = name if name in self._row else self._names.get(name.casefold())
        if column is None:
            return None
        later = takewhile(self._row.__contains__, (f"{column} ({n})" for n in count(2)))
        parts = (self._row[part] for part in (column, *later))
        return "".join(as_text(part) for part in parts if part is not None)


def _value(column: str, text: str, holds_text: bool | None) -> Any:
    return text if holds_text else cells.value(column, text, may_be_text=holds_text is None)


def _holds_text(name: str, was: Any, request: Request) -> bool | None:
    """By the schema first, as the wrong type may be what is corrected. None if nothing tells."""
    for check in checks.checks_of(request, Policy()):
        match (check.json_schema or {}).get("properties", {}).get(name):
            case {"type": str(kind)}:
                return kind == "string"
    return None if was is None else isinstance(was, str)
