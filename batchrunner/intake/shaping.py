"""From a row as it was read to its id, its settings and its data, by the flags that say how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import EVERYDAY, as_key, checked, key_for, plain_name
from batchrunner.core.settings import Fields, id_from, sort_row, without
from batchrunner.intake import attachments, requests
from batchrunner.intake.columns import (
    answer_in,
    column_named,
    field_of,
    from_cells,
    in_braces,
    is_blank,
    messages_in,
    respelled,
    turns_in,
)
from batchrunner.intake.report import FatalFault
from batchrunner.intake.rows import Record, Sides, Source, names_in
from batchrunner.protocols import protocol_named

if TYPE_CHECKING:
    from batchrunner.intake.conditions import Condition
    from batchrunner.intake.templates import Template

_ID_NAMES = ("id", "custom_id")
_ASKING = ("prompt", "messages")
# Whoever writes "model" in JSON knows it as a key, but these are more often their own.
_EVERYDAY_IN_JSON = frozenset({"user", "store"})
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
    split: str | None = None  # the field that is cut into parts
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
        self._where = None if shape.where is None else _condition(shape.where)
        self._settings = None if shape.settings is None else _keys_named(shape.settings)
        self._unfilled = {} if self._templates else in_braces(shape.system_template or "")
        named = (shape.id_field, shape.conversation, *shape.attach_fields)
        self._named = [name for name in named if name]
        self.used = [name for template in self._templates.values() for name in template.used]
        self._varies = not self._templates or bool(shape.attach_fields)
        self._varies |= any(template.uses_fields for template in self._templates.values())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a table is expected to have."""
        shape = self._shape
        filled = [name for template in self._templates.values() for name in template.columns]
        asking = filled if shape.builds_prompts else _ASKING
        return (*asking, *self._named, *filter(None, [shape.each, shape.split]))

    def keeps(self, row: dict[str, Any] | Record, source: Source) -> bool:
        if self._where is None:
            return True
        fields, sides = (row.fields, row.sides) if isinstance(row, Record) else (row, None)
        kept = bool(self._where.render(fields, sides))
        source.left_out["for which --where is not true"] += not kept
        return kept

    def finish(self) -> None:
        """Refuse what only the last row can show to be wrong."""
        if self._where:
            self._where.refuse_unknown_fields()

    def record(self, row: dict[str, Any] | Record) -> Record:
        """The row as data with an id, to be taken apart."""
        if not isinstance(row, Record):
            custom_id, column = self._id_in(row)
            row = Record(custom_id, row, [column] if column else [])
        if self._shape.id_field:
            row.custom_id = id_from(field_of(row.fields, self._shape.id_field, row.sides))
        return row

    def fields(self, row: dict[str, Any] | Record, source: Source) -> Fields:
        shape = self._shape
        sides = None
        if isinstance(row, Record):
            fields, sides, row = self._made(row, source), row.sides, row.fields
        elif self._templates:
            custom_id, column = self._id_in(row)
            fields = Fields(custom_id, self._asked(row), without(row, column))
            if not self._varies:
                raise FatalFault(f"the template {_SAME_FOR_ALL}")
        else:
            fields = self._sorted(row, source)
        if self._unfilled and "system" not in fields.settings:
            self._refuse_unfilled(fields.metadata)
        if shape.id_field and not (shape.each or shape.split):
            fields.custom_id = id_from(field_of(row, shape.id_field, sides))
        if shape.conversation:
            self._converse(fields, row, shape.conversation, sides)
        if shape.attach_fields:
            values = [field_of(row, name, sides) for name in shape.attach_fields]
            names = [n for value in values for n in (value if type(value) is list else [value])]
            requests.attach(fields, attachments.parts_for(source.folder, names))
        return fields

    def _made(self, record: Record, source: Source) -> Fields:
        settings = self._asked(record.fields, record.sides)
        settings.setdefault("prompt", record.prompt)
        if not (self._varies or record.attachment):
            fault = UsageError if source.is_folder else FatalFault  # its pictures do vary
            raise fault(f"the template {_SAME_FOR_ALL}")
        unkept = [name for name in record.bulky if record.attachment or name not in self.used]
        custom_id = record.custom_id and id_from(record.custom_id)
        fields = Fields(custom_id, settings, without(record.fields, *unkept))
        if record.attachment:
            parts = [attachments.part_for(record.attachment)]
            if (text := settings.pop("prompt")).strip():
                parts.insert(0, {"type": "text", "text": text})
            settings["messages"] = [{"role": "user", "content": parts}]
        return fields

    def _asked(self, row: dict[str, Any], sides: Sides | None = None) -> dict[str, Any]:
        """What the templates make of a row, with those of its fields that are named as settings."""
        filled = {key: template.render(row, sides) for key, template in self._templates.items()}
        if not self._settings:
            return filled
        named = {name: value for name, value in row.items() if as_key(name) in self._settings}
        return filled | _sorted_leniently(from_cells(named)).settings

    def _refuse_unfilled(self, data: dict[str, Any]) -> None:
        if names := self._unfilled.keys() & map(plain_name, data):
            written = self._unfilled[name := min(names)]
            raise FatalFault(
                f"the system prompt has {written}, and {name!r} is a field. To fill it in, write "
                f"{{{{ {name} }}}} and add --template '{{{{ prompt }}}}'; to send {written} as it "
                "is, rename the field"
            )

    def _id_in(self, row: dict[str, Any]) -> tuple[str | None, str | None]:
        """The id of a row that is otherwise all data, and the column that it is in."""
        id_field = self._shape.id_field
        for name in _ID_NAMES:
            wanted = id_field is None or plain_name(id_field) == name
            if wanted and (column := column_named(row, name)) is not None:
                return None if is_blank(row[column]) else id_from(row[column]), column
        return None, None

    def _sorted(self, row: dict[str, Any], source: Source) -> Fields:
        data = self._named_in(row) if self._named else set()
        if not EVERYDAY.isdisjoint(map(as_key, row)):
            data |= self._own_columns(without(row, *data), source)
        if not data:
            return _sorted(row, source)
        fields = _sorted(without(row, *data), source)
        own = fields.metadata
        fields.metadata = {k: v for k, v in row.items() if k in data or k in own} | own
        return fields

    def _named_in(self, row: dict[str, Any]) -> set[str | None]:
        """The columns that flags name are data, as is an `id` or a `prompt` that one displaces."""
        data = {column_named(row, name) for name in self._named}
        if self._shape.id_field:
            ids = {column_named(row, name) for name in _ID_NAMES}
            data ^= ids - {None}
        asking = {column for column in row if plain_name(column) in _ASKING}
        return data | asking if self._shape.conversation else data - asking

    def _own_columns(self, row: dict[str, Any], source: Source) -> set[str]:
        """Those that only share a setting's name. Which they are is never guessed."""
        keys = {as_key(name): name for name in row}
        if not source.is_table:
            doubtful = frozenset() if row.get("messages") else _EVERYDAY_IN_JSON
        elif keys.keys() & {"url", "method"} and not keys.keys() & set(_ASKING):
            doubtful = EVERYDAY - {"body"}  # of a provider's batch file
        else:
            doubtful = EVERYDAY
        found = {key: name for key, name in keys.items() if key in doubtful}
        if self._settings is not None:
            return {name for key, name in found.items() if key not in self._settings}
        if all(row[name] in (None, "") for name in found.values()):
            return set()
        raise FatalFault(
            f"{', '.join(map(repr, found.values()))} could be your own data, or what the request "
            f"is to be sent with. Name those that are settings, as in --settings {','.join(found)}"
            ", or keep them all as data with --settings none"
        )

    def _converse(
        self, fields: Fields, row: dict[str, Any], name: str, sides: Sides | None
    ) -> None:
        value = field_of(row, name, sides)
        fields.settings.pop("prompt", None)
        if self._shape.turns_field:
            fields.settings["prompt"], *fields.turns = turns_in(value, name)
            return
        messages = messages_in(value, name)
        fields.metadata.pop(column_named(row, name) or name, None)  # the request has it
        if self._shape.drop_last_answer and messages[1:] and messages[-1]["role"] == "assistant":
            fields.metadata.setdefault("original_answer", answer_in(messages.pop()))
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


def _keys_named(given: Sequence[str]) -> set[str]:
    keys = set(map(as_key, names_in(given)))
    if keys == {"none"}:
        return set()
    for key in keys:
        if key_for(key) in (None, "id", "metadata", *_ASKING):
            raise UsageError(
                f"--settings: no column can set {key!r}. Name those such as model and "
                "temperature, or write none."
            )
    return keys


def _condition(expression: str) -> "Condition":
    from batchrunner.intake.conditions import Condition  # Jinja is slow to import

    return Condition(expression)


def _compiled(shape: Shape) -> dict[str, "Template"]:
    from batchrunner.intake.templates import Template  # Jinja is slow to import

    templates = {"prompt": Template("template", shape.template or "")}
    if shape.system_template:
        templates["system"] = Template("system prompt's template", shape.system_template)
    return templates
