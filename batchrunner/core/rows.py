"""From a row as the user wrote it, and the settings beneath it, to a request and a policy."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.endpoint import ProtocolName
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.parameters import ALIASES, PARAMETERS, checked, key_for, plain_name

MAX_ID_LENGTH = 500

Settings = dict[str, Any]

# Keys of a `body` that decisions read or that the worker sets, so they cannot pass as given.
_LIFTED = (
    "model messages max_tokens max_completion_tokens stop response_format n stream stream_options"
).split()
_DECIMAL = re.compile(r"-?[0-9]{1,15}[.,][0-9]{1,17}")
_CANONICAL = msgspec.json.Encoder(order="sorted")


class Fields(Struct, gc=False):
    """A row, sorted into its parts."""

    custom_id: str | None
    settings: Settings
    metadata: dict[str, Any]
    adopted: Request | None = None  # the request, if it is in a protocol other than Chat


def digest(value: Any) -> str:
    return hashlib.blake2b(_CANONICAL.encode(value), digest_size=10).hexdigest()


def hashed_id(row: Mapping[str, Any]) -> str:
    """The id of a row that has none: the same in any format, however its columns are spelled."""
    cells = [(plain_name(name), cell) for name, value in row.items() if (cell := _as_cell(value))]
    return digest(sorted(cells))


def unwrap(row: dict[str, Any]) -> tuple[ProtocolName, dict[str, Any], dict[str, Any]] | None:
    """For a line of a provider's batch file: its protocol, its request, and its other keys."""
    if isinstance(body := row.get("body"), dict) and ("url" in row or "method" in row):
        rest = _without(row, "body", "url", "method")
        return _protocol_at(str(row.get("url", "/v1/chat/completions"))), body, rest
    if isinstance(body := row.get("params"), dict) and "messages" in body:
        return "anthropic", body, _without(row, "params")
    if isinstance(body := row.get("request"), dict) and "contents" in body:
        return "gemini", body, {"id": row.get("key"), **_without(row, "request", "key")}
    return None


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
    if settings.get("system") and "messages" in settings and _has_system(settings["messages"]):
        raise UsageError('both "system" and a system message: keep one of them')
    return fields


def settings_from(given: Mapping[str, Any]) -> Settings:
    """Check the settings that a flag, the API or `[defaults]` gives to many jobs."""
    for name, value in given.items():
        if key_for(name) in (None, "id", "prompt", "messages"):
            raise UsageError(f"{name!r} is not a setting: docs/job-files.md lists them")
        if name == "metadata" and value is not None:
            checked(name, value)  # only a row may have a plain column of that name
    fields = sort_row(given)
    return fields.settings | ({"metadata": fields.metadata} if fields.metadata else {})


def layered(under: Settings, over: Settings) -> Settings:
    """`over` beats `under`; vendor fields and metadata do so key by key."""
    merged = under | over
    for key in ("body", "metadata"):
        if key in under and key in over:
            merged[key] = under[key] | over[key]
    return merged


def attach(fields: Fields, parts: list[dict[str, Any]]) -> None:
    """Add images or documents to the row's last message."""
    if fields.adopted:
        raise UsageError("--attach-field needs a row with a prompt or messages")
    *earlier, last = messages_from(fields.settings | {"system": None})
    content = last.get("content") or []
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    fields.settings.pop("prompt", None)
    fields.settings["messages"] = [*earlier, last | {"content": [*content, *parts]}]


def id_from(value: Any) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) not in (str, int):
        raise UsageError("bad id: use a string or a whole number")
    custom_id = str(value)
    if not custom_id.strip() or len(custom_id) > MAX_ID_LENGTH or "\0" in custom_id:
        raise UsageError(f"bad id: use 1 to {MAX_ID_LENGTH} characters and no NUL")
    return custom_id


def request_from(settings: Settings) -> Request:
    """The request in `settings`, in Chat form."""
    return parameters_from(settings) | {"messages": messages_from(settings)}


def parameters_from(settings: Settings) -> Request:
    """All of the request but its messages, whose place it keeps."""
    request = {"model": settings["model"], "messages": None}
    for key, value in settings.items():
        if key != "messages" and (key in PARAMETERS or key == "body"):
            request[key] = value
    return request


def native_request(adopted: Request, settings: Settings) -> Request:
    """Another protocol's request, which settings can give a model and a limit and no more."""
    for key in settings:
        if key not in ("model", "max_tokens") and (key in PARAMETERS or key in ("body", "system")):
            raise UsageError(
                f"{key} cannot be added to a request in the {adopted['protocol']} protocol: "
                "put it in the request itself"
            )
    body = adopted["native"]
    turns = body.get("messages") or body.get("contents") or body.get("input")
    if turns and isinstance(turns, list) and isinstance(turns[-1], dict):
        _vet_last_turn(turns[-1])
    return {key: settings[key] for key in ("model", "max_tokens") if key in settings} | adopted


def messages_from(settings: Settings, usual_system: str | None = None) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] | None = settings.get("messages")
    prompt = settings.get("prompt")
    if messages is None:
        if prompt is None:
            raise UsageError('no prompt: add "prompt" or "messages", or build one with --template')
        messages = [{"role": "user", "content": prompt}]
    elif not _says_nothing(prompt):
        raise UsageError('both "prompt" and "messages": keep one of them')
    _vet_last_turn(messages[-1])
    if (system := settings.get("system", usual_system)) and not _has_system(messages):
        return [{"role": "system", "content": system}, *messages]
    return messages


def _vet_last_turn(turn: dict[str, Any]) -> None:
    role = turn.get("role")
    if role in ("assistant", "model"):
        raise UsageError("the conversation ends with the assistant's turn: remove that message")
    if role == "user" and _says_nothing(turn.get("content") or turn.get("parts")):
        raise UsageError("the prompt is empty: write one, or remove the row")


def _says_nothing(content: Any) -> bool:
    if isinstance(content, list):
        return all(map(_says_nothing, content))
    if isinstance(content, dict):
        is_text = "text" in content or content.get("type") == "text"
        return is_text and _says_nothing(content.get("text"))
    return not content or str(content).isspace()


def _has_system(messages: list[dict[str, Any]]) -> bool:
    return messages[0]["role"] in ("system", "developer")


def _as_cell(value: Any) -> str | None:
    """One spelling for what spreadsheets save in several."""
    if type(value) is str:
        if not _DECIMAL.fullmatch(text := value.strip()):
            return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text
        value = float(text.replace(",", "."))
    if type(value) is float and value.is_integer():
        value = int(value)
    return None if value is None else _CANONICAL.encode(value).decode()


def _lift(settings: Settings) -> None:
    body = settings.pop("body")
    for written in _LIFTED:
        if body.get(written) is not None:
            key = ALIASES.get(written, written)
            if settings.setdefault(key, value := checked(key, body[written])) != value:
                raise UsageError(f"{key} is given twice, with different values: keep one")
    if vendor := _without(body, *_LIFTED):
        settings["body"] = vendor


def _protocol_at(url: str) -> ProtocolName:
    path = url.rstrip("/")
    if path.endswith("/chat/completions"):
        return "chat"
    if path.endswith("/responses"):
        return "responses"
    kind = "embeddings requests" if path.endswith("/embeddings") else f"requests to {url[:100]!r}"
    raise UsageError(f"{kind} cannot run: only /v1/chat/completions and /v1/responses can")


def _without(row: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in keys}
