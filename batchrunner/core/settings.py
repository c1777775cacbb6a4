"""Settings as rows, flags and the config give them: checked, sorted and laid over each other."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.parameters import ALIASES, NOT_IN_ROWS, as_key, checked, key_for

MAX_ID_LENGTH = 500

Settings = dict[str, Any]

# Keys of a `body` that decisions read or that the worker sets, so they cannot pass as given.
_LIFTED = (
    "model messages max_tokens max_completion_tokens stop response_format n stream stream_options"
).split()


class Fields(Struct, gc=False):
    """A row, sorted into its parts."""

    custom_id: str | None
    settings: Settings
    metadata: dict[str, Any]
    adopted: Request | None = None
    turns: Sequence[str] = ()  # what the user says after the first answer


def sort_row(row: Mapping[str, Any]) -> Fields:
    fields = Fields(None, {}, {})
    settings = fields.settings
    for written, value in row.items():
        key = key_for(written)
        if key is None or (key == "metadata" and not isinstance(value, dict | None)):
            fields.metadata[written] = value
        elif value is None:
            continue
        elif key == "id":
            custom_id = id_from(value)
            if fields.custom_id not in (None, custom_id):
                raise UsageError("id and custom_id differ: keep one of them")
            fields.custom_id = custom_id
        elif key == "metadata":
            fields.metadata |= value
        elif settings.setdefault(key, value := checked(key, value)) != value:
            raise UsageError(f"{key} is given twice, with different values: keep one")
    if "body" in settings:
        _lift(settings)
    if settings.get("system") and "messages" in settings and has_system(settings["messages"]):
        raise UsageError('both "system" and a system message: keep one of them')
    return fields


def settings_from(given: Mapping[str, Any]) -> Settings:
    """Check the settings that a flag, the API or `[defaults]` gives to many jobs."""
    apart: Settings = {}
    as_in_rows = {}
    for name, value in given.items():
        if (key := as_key(name)) in NOT_IN_ROWS:
            apart |= {} if value is None else {key: checked(key, value)}
        elif key_for(name) in (None, "id", "prompt", "messages"):
            raise UsageError(f"{name!r} is not a setting: docs/job-files.md lists them")
        else:
            as_in_rows[name] = value
    if given.get("metadata") is not None:
        checked("metadata", given["metadata"])  # only a row may have a plain column of that name
    fields = sort_row(as_in_rows)
    return fields.settings | apart | ({"metadata": fields.metadata} if fields.metadata else {})


def layered(under: Settings, over: Settings) -> Settings:
    """`over` beats `under`; vendor fields and metadata do so key by key."""
    merged = under | over
    for key in ("body", "metadata"):
        if key in under and key in over:
            merged[key] = under[key] | over[key]
    return merged


def id_from(value: Any) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) not in (str, int):
        raise UsageError("bad id: use a string or a whole number")
    custom_id = str(value)
    if not custom_id.strip() or len(custom_id) > MAX_ID_LENGTH or "\0" in custom_id:
        raise UsageError(f"bad id: use 1 to {MAX_ID_LENGTH} characters and no NUL")
    return custom_id


def has_system(messages: list[dict[str, Any]]) -> bool:
    return messages[0]["role"] in ("system", "developer")


def _lift(settings: Settings) -> None:
    body = settings.pop("body")
    for written in _LIFTED:
        if body.get(written) is not None:
            key = ALIASES.get(written, written)
            if settings.setdefault(key, value := checked(key, body[written])) != value:
                raise UsageError(f"{key} is given twice, with different values: keep one")
    if vendor := without(body, *_LIFTED):
        settings["body"] = vendor


def without(row: Mapping[str, Any], *keys: str | None) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in keys}
