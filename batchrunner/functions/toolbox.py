"""The user's functions, loaded by name: tools for the model, and checks of its answers."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import msgspec

from batchrunner.config import Config, FunctionEntry
from batchrunner.core.call import ToolCall, ToolResult
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Request
from batchrunner.core.text import storable
from batchrunner.functions import models, user_code
from batchrunner.functions.signatures import signature_of
from batchrunner.functions.user_code import FunctionFailed

MAX_PARALLEL_CALLS = 16  # of one turn; each takes a thread

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts


class _Tool:
    def __init__(self, name: str, function: Callable[..., Any], entry: FunctionEntry) -> None:
        if not _TOOL_NAME.fullmatch(name):
            raise UsageError(
                f"bad tool name {name!r}: use a letter, then up to 63 letters, digits, _ and -"
            )
        self._function, self._entry = function, entry
        try:
            self._signature = signature_of(function)
        except Exception as error:  # annotations are the user's code
            raise UsageError(
                f"cannot make a schema for the tool {name!r} ({user_code.describe(error)}): "
                "annotate it with JSON's types, Literal, enums, dataclasses, TypedDicts or "
                "Pydantic models"
            ) from None
        doc = inspect.getdoc(function.func if isinstance(function, partial) else function)
        described = {"description": doc} if doc else {}
        self.schema = {
            "type": "function",
            "function": {"name": name, **described, "parameters": self._signature.schema},
        }

    async def use(self, arguments: str) -> ToolResult:
        try:
            given = self._signature.read(arguments)
        except Exception as error:  # a dataclass may check its own fields
            return _error(f"bad arguments: {error}")
        try:
            value = await user_code.call(self._function, self._entry.timeout, **given)
            content = value if isinstance(value, str) else _as_json(value)
        except FunctionFailed as error:
            return _error(str(error))
        if len(content) > (limit := self._entry.max_result_size):
            return _error(f"the result has {len(content):,} characters; the limit is {limit:,}")
        return ToolResult(storable(content))


class Toolbox:
    def __init__(self, config: Config) -> None:
        self._tools: dict[str, _Tool] = {}
        self._checks: dict[str, tuple[Callable[..., Any], FunctionEntry, bool]] = {}
        self._models: dict[str, tuple[Any, FunctionEntry]] = {}  # by "module:Class"
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Load each function anew when next asked to. Running jobs keep the old until then."""
        self._config = config
        self._versions: dict[str, str] = {}

    def load(self, tables: Iterable[str]) -> None:
        """Import what `Policy.functions` names, or raise UsageError."""
        for table in tables:
            if table not in self._versions:
                section, _, name = table.partition(".")
                if section == "checks" and ":" in name and name not in self._config.checks:
                    function, entry = self._find_model(name)
                else:
                    function, entry = user_code.load(self._config, table)
                if section == "tools":
                    self._tools[name] = _Tool(name, function, entry)
                elif models.is_model(function):
                    self._models[name] = function, entry
                else:
                    self._checks[name] = function, entry, _takes_row(name, function)
                self._versions[table] = user_code.version_of(entry)

    def as_offered(self, job: Job) -> Request:
        """The request as a protocol takes it: with its tools' schemas, and no later turns."""
        request, tools = job.request, job.policy.use_tools
        if "turns" in request:
            request = {key: value for key, value in request.items() if key != "turns"}
        return self.with_tools(request, tools) if tools else request

    def with_tools(self, request: Request, names: Sequence[str]) -> Request:
        schemas = [self._tools[name].schema for name in dict.fromkeys(names)]
        own = request.get("tools", ())
        for tool in own:
            if isinstance(spec := tool.get("function"), dict) and spec.get("name") in names:
                raise UsageError(f"{spec['name']!r} is in both tools and use_tools: keep one")
        return request | {"tools": [*own, *schemas]}

    async def use(
        self, calls: Sequence[ToolCall], offered: Sequence[str]
    ) -> tuple[ToolResult, ...]:
        places = asyncio.Semaphore(MAX_PARALLEL_CALLS)

        async def one(call: ToolCall) -> ToolResult:
            if call.name not in offered:
                return _error(f"the tool {call.name!r} is denied; use only {', '.join(offered)}")
            async with places:
                return await self._tools[call.name].use(call.arguments)

        return tuple(await asyncio.gather(*map(one, calls)))

    async def ask(self, name: str, text: str, row: dict[str, Any] | None) -> Any:
        """Call a check, or raise FunctionFailed."""
        function, entry, takes_row = self._checks[name]
        given = {"row": row or {}} if takes_row else {}
        return await user_code.call(function, entry.timeout, text, **given)

    def is_model(self, name: str) -> bool:
        return name in self._models

    async def objection(self, name: str, text: str, schema: dict[str, Any] | None) -> str | None:
        """Validate by a Pydantic class, or raise FunctionFailed."""
        model, entry = self._models[name]
        model = models.named(name, schema) or model
        said: str | None = await user_code.call(models.objection, entry.timeout, model, text)
        return said

    def version(self, table: str) -> str | None:
        """A digest of the source file that a loaded function was read from."""
        return self._versions.get(table)

    def _find_model(self, name: str) -> tuple[Any, FunctionEntry]:
        """The class that a job was submitted with: the config's, or else this process's own."""
        config, (module, _, short) = self._config, name.partition(":")
        exact = (key for key, entry in config.checks.items() if entry.function == name)
        if (key := next(exact, None)) or (short in config.checks and not models.named(name)):
            return user_code.load(config, f"checks.{key or short}")
        if model := models.named(name):
            return model, FunctionEntry(name)
        move = "put the class in a module beside the config, and " if module == "__main__" else ""
        raise UsageError(
            f"the validators of the Pydantic class {short} check its answers, and this process "
            f"lacks it: {move}add [checks.{short}] with "
            f'function = "{"module" if move else module}:{short}" to {config.path}'
        )


def _takes_row(name: str, function: Callable[..., Any]) -> bool:
    """Refuse any other signature: every answer would be paid for, and then fail."""
    try:
        signature = inspect.signature(function)
        given: dict[str, object] = {"row": {}} if "row" in list(signature.parameters)[1:] else {}
        signature.bind("", **given)
    except TypeError:
        raise UsageError(
            f"the check {name!r} must take one argument, the answer's text, and may take `row`"
        ) from None
    except ValueError:
        return False  # some built-in functions do not tell
    return bool(given)


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except Exception as error:  # `str` runs the user's code
        raise FunctionFailed(f"the result cannot be written as JSON: {error}") from None


def _plain(value: Any) -> Any:
    is_pydantic = hasattr(type(value), "model_dump")
    return value.model_dump(mode="json") if is_pydantic else str(value)


def _error(message: str) -> ToolResult:
    return ToolResult(storable(f"Error: {message}"), is_error=True)
