"""From a row as it was read to its id, its settings and its data, by the flags that say how."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import plain_name
from batchrunner.core.settings import Fields, id_from, sort_row
from batchrunner.intake import attachments, requests
from batchrunner.intake.columns import column_named, field_of, from_cells, is_blank
from batchrunner.intake.rows import Source
from batchrunner.protocols import protocol_named

if TYPE_CHECKING:
    from batchrunner.intake.templates import Template

_ID_NAMES = ("id", "custom_id")


class Shaper:
    def __init__(
        self, templates: dict[str, str], id_field: str | None, attach_fields: Sequence[str]
    ) -> None:
        """`templates` is empty, or has the `prompt` and perhaps the `system`."""
        self._templates = _compiled(templates) if templates else {}
        self._id_field = id_field
        self._attach_fields = attach_fields
        self._named = [*([id_field] if id_field else []), *attach_fields]
        used = [template.uses_fields for template in self._templates.values()]
        if used and not any(used) and not attach_fields:
            raise UsageError(
                "The template uses no field, so every row would ask the same: "
                "write a field as {{ name }}."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a table is expected to have."""
        used = [name for template in self._templates.values() for name in template.columns]
        return (*(used if self._templates else ("prompt", "messages")), *self._named)

    def fields(self, row: dict[str, Any], source: Source) -> Fields:
        if self._templates:
            fields = self._filled(row)
        elif self._named:
            fields = self._sorted_around_named(row, source)
        else:
            fields = _sorted(row, source)
        if self._id_field:
            fields.custom_id = id_from(field_of(row, self._id_field))
        if self._attach_fields:
            values = [field_of(row, name) for name in self._attach_fields]
            names = [n for value in values for n in (value if type(value) is list else [value])]
            requests.attach(fields, attachments.parts_for(source.folder, names))
        return fields

    def _filled(self, row: dict[str, Any]) -> Fields:
        settings = {key: template.render(row) for key, template in self._templates.items()}
        fields = Fields(None, settings, dict(row))
        id_field = self._id_field
        for name in _ID_NAMES:
            if id_field is None or plain_name(id_field) == name:
                column = column_named(row, name)
                if column is not None:
                    value = fields.metadata.pop(column)
                    fields.custom_id = None if is_blank(value) else id_from(value)
                    break
        return fields

    def _sorted_around_named(self, row: dict[str, Any], source: Source) -> Fields:
        """The columns that flags name are data, as is an `id` that one displaces."""
        data = {column_named(row, name) for name in self._named}
        if self._id_field:
            ids = {column_named(row, name) for name in _ID_NAMES}
            data ^= ids - {None}
        data -= {c for c in data if c and plain_name(c) in ("prompt", "messages")}
        fields = _sorted({k: v for k, v in row.items() if k not in data}, source)
        own = fields.metadata
        fields.metadata = {k: v for k, v in row.items() if k in data or k in own} | own
        return fields


def _sorted(row: dict[str, Any], source: Source) -> Fields:
    if source.has_cells:
        row = from_cells(row)
    wrapped = requests.unwrap(row)
    if wrapped is None:
        return sort_row(row)
    name, body, rest = wrapped
    adopted = protocol_named(name).adopt(body)
    if name == "chat":
        return sort_row(rest | adopted)
    sort_row({key: adopted[key] for key in ("model", "max_tokens") if key in adopted})
    fields = sort_row(rest)
    fields.adopted = adopted
    return fields


def _compiled(templates: dict[str, str]) -> dict[str, "Template"]:
    from batchrunner.intake.templates import Template  # Jinja is slow to import

    what = {"prompt": "template", "system": "system prompt's template"}
    return {key: Template(what[key], text) for key, text in templates.items()}
