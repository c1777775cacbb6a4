"""Making several rows of one: `--each` for the items of a list, `--split` for a long text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from batchrunner.core.errors import UsageError
from batchrunner.core.origin import Cut, Origin, Part, digest
from batchrunner.core.parameters import plain_name
from batchrunner.core.text import one_line
from batchrunner.intake import cutting
from batchrunner.intake.columns import NOTHING, column_named, is_blank, no_field, structure_in
from batchrunner.intake.cutting import Old, Outline, Span
from batchrunner.intake.derived_rows import Derived, column_for, json_or_none, newest
from batchrunner.intake.report import CommonFault, FatalFault
from batchrunner.intake.rows import Record, Source
from batchrunner.store import origins
from batchrunner.store.database import Database

_BEFORE = 500  # characters of the part before that a template may quote
_END = 200  # characters by which a text's start and end are known
_NOT_TEXT = "it is a picture, which --split cannot divide: move it out of the folder"


def items_in(source: Source, record: Record, parent: str, field: str) -> Iterator[Derived]:
    """A row for each item of one of the record's lists."""
    column = column_for(record, field)
    if column is None:
        if not source.left_out[why := f"with no field {field!r}"]:
            names = one_line(", ".join(record.fields))
            source.notes.append(f"The first row with no field {field!r} has: {names}.")
        source.left_out[why] += 1
        return
    items = record.fields[column]
    if type(items) is str:
        items = structure_in(items) or json_or_none(items)
    if not isinstance(items, list):
        source.left_out[f"whose {field!r} is not a list"] += 1
        return
    if not items:
        source.left_out[f"whose {field!r} is an empty list"] += 1
    filled = [(place, item) for place, item in enumerate(items, 1) if not is_blank(item)]
    source.left_out["whose item is empty"] += len(items) - len(filled)
    bulky = {*record.bulky, column} - {"item"}
    own = tuple(name for name in record.fields if name not in bulky and name != "item")
    version = digest(items)
    for number, (place, item) in enumerate(filled, 1):
        custom_id = record.custom_id and f"{record.custom_id}/{place}"
        origin = _within(record, Part(parent, number, len(filled), version, own))
        fields = newest(record.fields, {"item": item})
        yield Derived(custom_id, fields, bulky, sides=record.sides, origin=origin)


class Splitter:
    """Splits the rows of one batch, as its stored jobs were split where it can."""

    def __init__(
        self, size: int, field: str, used: Sequence[str], database: Database, batch: int | None
    ) -> None:
        """`used` are the names that the templates use."""
        if type(size) is not int or size < 1:
            raise UsageError("--split must be a number of characters, 1 or more.")
        self._size = size
        self._field = field
        self._used = set(map(plain_name, used))
        if used and self._used.isdisjoint(map(plain_name, ["row", field, field.split(".")[-1]])):
            raise UsageError(
                f"--split divides {field!r}, which the template does not use: "
                f"write {{{{ {field} }}}} in it, or name another with --split-field."
            )
        self._database = database
        self._batch = batch

    def parts_of(self, record: Record, parent: str) -> Iterator[Derived]:
        column, text = self._text_in(record)
        version, ends = digest(text), (digest(text[:_END])[:8], digest(text[-_END:])[:8])
        outline = Outline(text)
        spans = self._spans(text, outline, parent, version, ends, column)
        own = tuple(name for name in record.fields if name not in record.bulky or name == column)
        bulky = {*record.bulky, "headings", "before"} - {column}
        before, inked = "", 0  # the last is where the part before ends, but for white space
        for number, (start, end) in enumerate(spans, 1):
            piece = text[start:end]
            ink = end - len(piece.lstrip())
            breaks = cutting.break_at(text, start), cutting.break_at(text, end)
            part = Part(
                *(parent, number, len(spans), version, own, column),
                gap=text[inked:ink] if number > 1 else text[:start],
                end=text[end:] if number == len(spans) else "",
                cut=Cut(self._size, (start, end), breaks, ends if number == 1 else ()),
            )
            about = {
                "part": number,
                "parts": len(spans),
                "headings": outline.headings_at(text.rfind("\n", start, ink) + 1 or start),
                "before": before[-_BEFORE:].strip() or NOTHING,
            }
            about = {name: value for name, value in about.items() if name in self._used}
            yield Derived(
                f"{parent}/{number}",
                record.fields | {column: piece} | about,
                bulky,
                record.prompt and piece,
                sides=_with_piece(record, text, piece),
                origin=_within(record, part),
            )
            before, inked = piece, start + len(piece.rstrip())

    def _text_in(self, record: Record) -> tuple[str, str]:
        if record.attachment:
            raise UsageError(_NOT_TEXT)
        if not self._used and record.prompt is None:
            raise FatalFault("--split needs a --template, such as 'Translate: {{ text }}'")
        column = column_for(record, self._field)
        if column is None or is_blank(text := record.fields[column]):
            raise CommonFault(f"{no_field(record.fields, self._field)}; --split needs it")
        if type(text) is not str:
            raise CommonFault(f"the field {column!r} is not text: name another with --split-field")
        was_split = isinstance(record, Derived) and any(p.split for p in record.origin.parts)
        for name in () if was_split else self._used & {"part", "parts", "headings", "before"}:
            if theirs := column_named(record.fields, name):
                raise CommonFault(f"{name!r} could be the field {theirs!r} or --split's: rename it")
        return column, text

    def _spans(
        self, text: str, outline: Outline, parent: str, version: str, ends: Sequence[str], name: str
    ) -> list[Span]:
        if len(text) <= self._size or not self._batch:
            return cutting.cut(text, self._size, outline)
        stored = self._stored([parent]) or self._stored(
            [other for end in ends for other in self._parents_by_end.get(end, ())]
        )
        # The same text is cut the same way, whatever edits have led to it.
        same = {part.number: cut.span for part, cut in stored.values() if part.version == version}
        if _covers(text, spans := sorted(same.values())):
            return spans
        with self._database.read() as connection:
            texts = origins.field_of(connection, [*stored], name)
        olds = [Old(old, stored[i][1].breaks) for i, old in texts.items() if type(old) is str]
        return cutting.cut(text, self._size, outline, olds)

    def _stored(self, parents: Sequence[str]) -> dict[int, tuple[Part, Cut]]:
        """By job, the parents' parts that were cut to this size. Current ones come last."""
        with self._database.read() as connection:
            members = origins.members(connection, self._batch or 0, parents) if parents else []
        members.sort(key=lambda member: member.reason != "withdrawn")
        parts = ((member.job_id, member.parts[-1]) for member in members)
        return {
            i: (part, part.cut) for i, part in parts if part.cut and part.cut.size == self._size
        }

    @cached_property
    def _parents_by_end(self) -> dict[str, list[str]]:
        """A text that has no id, or a new one, is known by an end that its edit left alone."""
        parents: dict[str, list[str]] = defaultdict(list)
        for part in origins.every_part(self._database, self._batch or 0):
            for end in part.cut.ends if part.cut and part.count > 1 else ():
                parents[end] = [*parents[end][-3:], part.parent]
        return parents


def _covers(text: str, spans: Sequence[Span]) -> bool:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    between = zip(edges[::2], edges[1::2], strict=True)
    return all(start <= end and not text[start:end].strip() for start, end in between)


def _within(record: Record, part: Part) -> Origin:
    origin = record.origin if isinstance(record, Derived) else Origin()
    return replace(origin, parts=(*origin.parts, part))


def _with_piece(record: Record, text: str, piece: str) -> dict[str, dict[str, Any]] | None:
    if not record.sides:
        return None
    return {
        side: {name: piece if value is text else value for name, value in fields.items()}
        for side, fields in record.sides.items()
    }
