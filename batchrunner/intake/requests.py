"""From a row as the user wrote it, and the settings beneath it, to a request and a policy."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from batchrunner.config import Config
from batchrunner.core.endpoint import ProtocolName
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Policy, Request
from batchrunner.core.origin import digest
from batchrunner.core.parameters import PARAMETERS, plain_name
from batchrunner.core.settings import Fields, Settings, has_system, without
from batchrunner.protocols import responses

_DECIMAL = re.compile(r"-?[0-9]{1,15}[.,][0-9]{1,17}")
_CANONICAL = msgspec.json.Encoder(order="sorted")


def hash_of_cells(row: Mapping[str, Any]) -> str:
    """The id of a row that has none: the same in any format, however its columns are spelled."""
    cells = [(plain_name(name), cell) for name, value in row.items() if (cell := _as_cell(value))]
    return digest(sorted(cells))


def unwrap(row: dict[str, Any]) -> tuple[ProtocolName, dict[str, Any], dict[str, Any]] | None:
    """For a line of a provider's batch file: its protocol, its request, and its other keys."""
    if isinstance(body := row.get("body"), dict) and ("url" in row or "method" in row):
        rest = without(row, "body", "url", "method")
        return _protocol_at(str(row.get("url", "/v1/chat/completions"))), body, rest
    if isinstance(body := row.get("params"), dict) and "messages" in body:
        return "anthropic", body, without(row, "params")
    if isinstance(body := row.get("request"), dict) and "contents" in body:
        return "gemini", body, {"id": row.get("key"), **without(row, "request", "key")}
    return None


def home_of(config: Config, endpoint: str, request: Request, policy: Policy) -> str:
    """The built-in `openai` speaks two protocols, and has an endpoint for each."""
    if endpoint != "openai" or config.endpoint(endpoint).protocol != "chat":
        return endpoint
    has_tools = bool(request.get("tools") or policy.use_tools)
    needed = responses.is_needed(
        request["model"], request.get("reasoning_effort"), has_tools=has_tools
    )
    return "openai-responses" if needed else endpoint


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
            raise UsageError(
                'no prompt: add "prompt" or "messages", build one with --template, or name a '
                "conversation's field with --messages-field"
            )
        messages = [{"role": "user", "content": prompt}]
    elif not _says_nothing(prompt):
        raise UsageError('both "prompt" and "messages": keep one of them')
    _vet_last_turn(messages[-1])
    if (system := settings.get("system", usual_system)) and not has_system(messages):
        return [{"role": "system", "content": system}, *messages]
    return messages


def _vet_last_turn(turn: dict[str, Any]) -> None:
    role = turn.get("role")
    if role in ("assistant", "model"):
        raise UsageError(
            "the conversation ends with the assistant's turn: remove that message, "
            "or pass --drop-last-answer"
        )
    if role == "user" and _says_nothing(turn.get("content") or turn.get("parts")):
        raise UsageError("the prompt is empty: write one, or remove the row")


def _says_nothing(content: Any) -> bool:
    if isinstance(content, list):
        return all(map(_says_nothing, content))
    if isinstance(content, dict):
        is_text = "text" in content or content.get("type") == "text"
        return is_text and _says_nothing(content.get("text"))
    return not content or str(content).isspace()


def _as_cell(value: Any) -> str | None:
    """One spelling for what spreadsheets save in several."""
    if type(value) is str:
        if not _DECIMAL.fullmatch(text := value.strip()):
            return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text
        value = float(text.replace(",", "."))
    if type(value) is float and value.is_integer():
        value = int(value)
    return None if value is None else _CANONICAL.encode(value).decode()


def _protocol_at(url: str) -> ProtocolName:
    path = url.rstrip("/")
    if path.endswith("/chat/completions"):
        return "chat"
    if path.endswith("/responses"):
        return "responses"
    kind = "embeddings requests" if path.endswith("/embeddings") else f"requests to {url[:100]!r}"
    raise UsageError(f"{kind} cannot run: only /v1/chat/completions and /v1/responses can")
