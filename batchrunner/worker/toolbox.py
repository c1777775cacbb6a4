"""Tools for the model, and the checks of its answers."""

import asyncio
import inspect
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from batchrunner.config import Config, Function
from batchrunner.core import checks
from batchrunner.core.call import Call, ToolCall, ToolResult
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Check, Confidence, Job, Request
from batchrunner.core.steps import Ending
from batchrunner.core.text import storable
from batchrunner.worker import functions
from batchrunner.worker.functions import FunctionFailed


class _Tool:
    def __init__(self, name: str, function: Callable[..., Any], entry: Function) -> None:
        self._function, self._entry = function, entry
        try:
            self._arguments = _arguments_of(function)
            (_,), types = msgspec.json.schema_components(
                [self._arguments], ref_template="#/$defs/{name}"
            )
        except (TypeError, NameError, ValueError) as error:
            raise UsageError(f"cannot make a schema for the tool {name!r}: {error}") from None
        parameters = types.pop(self._arguments.__name__)
        del parameters["title"]
        described = {"description": doc} if (doc := inspect.getdoc(function)) else {}
        parameters |= {"$defs": types} if types else {}
        self.schema = {
            "type": "function",
            "function": {"name": name, **described, "parameters": parameters},
        }

    async def use(self, arguments: str) -> ToolResult:
        try:
            given = msgspec.structs.asdict(msgspec.json.decode(arguments, type=self._arguments))
        except (ValueError, RecursionError) as error:
            return _error(f"bad arguments: {error}")
        try:
            value = await functions.call(self._function, self._entry.timeout, **given)
            content = value if isinstance(value, str) else _as_json(value)
        except FunctionFailed as error:
            return _error(str(error))
        if len(content) > (limit := self._entry.max_result_size):
            return _error(f"the result has {len(content):,} characters; the limit is {limit:,}")
        return ToolResult(storable(content))


class Toolbox:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._tools: dict[str, _Tool] = {}
        self._checks: dict[str, tuple[Callable[..., Any], Function]] = {}

    def load(self, tables: Iterable[str]) -> None:
        """Import what `Policy.functions` names, or raise UsageError."""
        for table in tables:
            section, _, name = table.partition(".")
            if section == "tools" and name not in self._tools:
                self._tools[name] = _Tool(name, *functions.load(self._config, table))
            elif section == "checks" and name not in self._checks:
                self._checks[name] = functions.load(self._config, table)

    def with_tools(self, request: Request, names: Sequence[str]) -> Request:
        schemas = [self._tools[name].schema for name in dict.fromkeys(names)]
        return request | {"tools": [*request.get("tools", ()), *schemas]}

    async def use(
        self, calls: Sequence[ToolCall], offered: Sequence[str]
    ) -> tuple[ToolResult, ...]:
        async def one(call: ToolCall) -> ToolResult:
            if call.name not in offered:
                return _error(f"the tool {call.name!r} is denied; use only {', '.join(offered)}")
            return await self._tools[call.name].use(call.arguments)

        return tuple(await asyncio.gather(*map(one, calls)))

    async def judge(self, job: Job, calls: Sequence[Call], ending: Ending) -> Ending:
        """The ending of a whole answer, once it has been through its checks and confidence."""
        for check in checks.checks_of(job.request, job.policy):
            if how := await self._miss(check, ending.text):
                return checks.after_miss(ending, how)
        if rule := job.policy.confidence:
            return checks.after_score(
                ending, job, rule, await self._score(rule, ending.text, calls)
            )
        return ending

    async def _miss(self, check: Check, text: str) -> str | None:
        if check.function is None:
            return checks.miss(check, text)
        try:
            verdict = await self._ask(check.function, text)
        except FunctionFailed as error:
            return storable(f"{check.function}: {error}")
        return None if verdict else f"{check.function} returned {verdict!r}"

    async def _score(self, rule: Confidence, text: str, calls: Sequence[Call]) -> float | None:
        if rule.function is None:
            return checks.score(rule, text, calls)
        try:
            return checks.as_score(await self._ask(rule.function, text))
        except FunctionFailed:
            return None

    async def _ask(self, name: str, text: str) -> Any:
        function, entry = self._checks[name]
        return await functions.call(function, entry.timeout, text)


def _arguments_of(function: Callable[..., Any]) -> type[msgspec.Struct]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{name} must be a parameter that can be named")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = () if parameter.default is parameter.empty else (parameter.default,)
            fields.append((name, hints.get(name, Any), *default))
    return msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise FunctionFailed(f"the result cannot be written as JSON: {error}") from None


def _error(message: str) -> ToolResult:
    return ToolResult(storable(f"Error: {message}"), is_error=True)
