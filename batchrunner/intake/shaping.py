"""From a row as it was read to its id, its settings and its data, by the flags that say how."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import checked, plain_name
from batchrunner.core.settings import Fields, id_from, sort_row, without
from batchrunner.intake import attachments, conversations, derived_rows, requests
from batchrunner.intake.columns import column_named, field_of, from_cells, is_blank, respelled
from batchrunner.intake.rows import Record, Row, Source
from batchrunner.protocols import protocol_named

if TYPE_CHECKING:
    from batchrunner.intake.templates import Template

_ID_NAMES = ("id", "custom_id")
_ASKING = ("prompt", "messages")
_SAME_FOR_ALL = "uses no field, so every row would ask the same: write a field as {{ name }}"


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The flags that say what a row's fields are for."""

    template: str | None = None
    system_template: str | None = None
    id_field: str | None = None
    attach_fields: Sequence[str] = ()
    turns_field: str | None = None
    messages_field: str | None = None
    drop_last_answer: bool = False
    each: str | None = None
    where: str | None = None
    settings: Sequence[str] | None = None  # the columns with everyday names that are settings

    def __post_init__(self) -> None:
        if not isinstance(self.template, str | None):
            raise UsageError(
                f"The template must be text, such as 'Rate {{{{ text }}}}', not a "
                f"{type(self.template).__name__}. To make prompts with code, submit "
                "({'prompt': make(row), 'metadata': row} for row in rows)."
            )
        ways = {
            "--template": self.template is not None,
            "--turns-field": self.turns_field,
            "--messages-field or --drop-last-answer": self.messages_field or self.drop_last_answer,
        }
        if len(used := [flag for flag, value in ways.items() if value]) > 1:
            raise UsageError(f"{used[0]} says what to ask, as does {used[1]}: keep one.")

    @property
    def conversation(self) -> str | None:
        """The field that holds what to ask."""
        usual = "messages" if self.drop_last_answer else None
        return self.turns_field or self.messages_field or usual

    @property
    def builds_prompts(self) -> bool:
        return self.template is not None or self.conversation is not None


class Shaper:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._templates = _compiled(shape) if shape.template is not None else {}
        named = (shape.id_field, shape.conversation, *shape.attach_fields)
        self._named = [name for name in named if name]
        self._used = [name for template in self._templates.values() for name in template.columns]
        self._varies = not self._templates or bool(shape.attach_fields)
        self._varies |= any(template.uses_fields for template in self._templates.values())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a table is expected to have."""
        asking = self._used if self._shape.builds_prompts else _ASKING
        return (*asking, *self._named, *filter(None, [self._shape.each]))

    @property
    def warnings(self) -> list[str]:
        return [warning for template in self._templates.values() for warning in template.warnings]

    def rows(self, source: Source) -> Iterator[Row]:
        if not (self._varies or source.is_folder):
            raise UsageError(f"The template {_SAME_FOR_ALL}.")
        each = self._shape.each
        return self._items(source, each) if each else iter(source.rows)

    def record(self, row: dict[str, Any] | Record) -> Record:
        """The row as data with an id, to be taken apart."""
        if not isinstance(row, Record):
            custom_id, column = self._id_in(row)
            row = Record(custom_id, row, [column] if column else [])
        if self._shape.id_field:
            row.custom_id = id_from(field_of(row.fields, self._shape.id_field))
        return row

    def fields(self, row: dict[str, Any] | Record, source: Source) -> Fields:
        shape = self._shape
        if isinstance(row, Record):
            fields, row = self._made(row), row.fields
        elif self._templates:
            custom_id, column = self._id_in(row)
            fields = Fields(custom_id, self._filled(row), without(row, column))
        elif self._named:
            fields = self._sorted_around_named(row, source)
        else:
            return _sorted(row, source)
        if shape.id_field and not shape.each:
            fields.custom_id = id_from(field_of(row, shape.id_field))
        if shape.conversation:
            self._converse(fields, row, shape.conversation)
        if shape.attach_fields:
            values = [field_of(row, name) for name in shape.attach_fields]
            names = [n for value in values for n in (value if type(value) is list else [value])]
            requests.attach(fields, attachments.parts_for(source.folder, names))
        return fields

    def _items(self, source: Source, field: str) -> Iterator[Row]:
        for number, row in source.rows:
            try:
                if isinstance(row, UsageError):
                    raise row
                items = derived_rows.items_in(source, self.record(row), field)
                yield from ((number, item) for item in items)
            except UsageError as error:
                yield number, error

    def _made(self, record: Record) -> Fields:
        if not (self._varies or record.attachment):
            raise UsageError(f"the template {_SAME_FOR_ALL}")
        settings: dict[str, Any] = self._filled(record.fields) or {"prompt": record.prompt}
        unkept = [name for name in record.bulky if record.attachment or name not in self._used]
        custom_id = record.custom_id and id_from(record.custom_id)
        fields = Fields(custom_id, settings, without(record.fields, *unkept))
        if record.attachment:
            parts = [attachments.part_for(record.attachment)]
            if (text := settings.pop("prompt")).strip():
                parts.insert(0, {"type": "text", "text": text})
            settings["messages"] = [{"role": "user", "content": parts}]
        return fields

    def _filled(self, row: dict[str, Any]) -> dict[str, Any]:
        return {key: template.render(row) for key, template in self._templates.items()}

    def _id_in(self, row: dict[str, Any]) -> tuple[str | None, str | None]:
        """The id of a row that is otherwise all data, and the column that it is in."""
        id_field = self._shape.id_field
        for name in _ID_NAMES:
            wanted = id_field is None or plain_name(id_field) == name
            if wanted and (column := column_named(row, name)) is not None:
                return None if is_blank(row[column]) else id_from(row[column]), column
        return None, None

    def _sorted_around_named(self, row: dict[str, Any], source: Source) -> Fields:
        """The columns that flags name are data, as is an `id` or a `prompt` that one displaces."""
        data = {column_named(row, name) for name in self._named}
        if self._shape.id_field:
            ids = {column_named(row, name) for name in _ID_NAMES}
            data ^= ids - {None}
        asking = {column for column in row if plain_name(column) in _ASKING}
        data = data | asking if self._shape.conversation else data - asking
        fields = _sorted({k: v for k, v in row.items() if k not in data}, source)
        own = fields.metadata
        fields.metadata = {k: v for k, v in row.items() if k in data or k in own} | own
        return fields

    def _converse(self, fields: Fields, row: dict[str, Any], name: str) -> None:
        value = field_of(row, name)
        fields.settings.pop("prompt", None)
        if self._shape.turns_field:
            fields.settings["prompt"], *fields.turns = conversations.turns_in(value, name)
            return
        messages = conversations.messages_in(value, name)
        fields.metadata.pop(column_named(row, name) or name, None)  # the request has it
        if self._shape.drop_last_answer and messages[1:] and messages[-1]["role"] == "assistant":
            fields.metadata.setdefault("original_answer", messages.pop().get("content"))
        fields.settings["messages"] = checked("messages", messages)


def hashed_id(row: dict[str, Any] | Record) -> str:
    if isinstance(row, Record):
        row = row.fields if row.prompt is None else {"prompt": row.prompt}
    return requests.hash_of_cells(row)


def _sorted(row: dict[str, Any], source: Source) -> Fields:
    if source.has_cells:
        row = from_cells(row)
    wrapped = requests.unwrap(row)
    if wrapped is None:
        return _sorted_leniently(row)
    name, body, rest = wrapped
    adopted = protocol_named(name).adopt(body)
    if name == "chat":
        return _sorted_leniently(rest | adopted)
    sort_row({key: adopted[key] for key in ("model", "max_tokens") if key in adopted})
    fields = _sorted_leniently(rest)
    fields.adopted = adopted
    return fields


def _sorted_leniently(row: dict[str, Any]) -> Fields:
    try:
        return sort_row(row)
    except UsageError:
        return sort_row(respelled(row))


def _compiled(shape: Shape) -> dict[str, "Template"]:
    from batchrunner.intake.templates import Template  # Jinja is slow to import

    templates = {"prompt": Template("template", shape.template or "")}
    if shape.system_template:
        templates["system"] = Template("system prompt's template", shape.system_template)
    return templates
