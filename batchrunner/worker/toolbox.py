"""Tools for the model, and the checks of its answers."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import msgspec

from batchrunner.answer import checks
from batchrunner.config import Config, FunctionEntry
from batchrunner.core.call import Call, ToolCall, ToolResult
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Check, Confidence, Job, Request
from batchrunner.core.steps import Ending
from batchrunner.core.text import storable
from batchrunner.worker import functions
from batchrunner.worker.functions import FunctionFailed

MAX_PARALLEL_CALLS = 16  # of one turn; each takes a thread
PATTERN_TIMEOUT = 5.0

_PATTERN_ON_LOOP = 0.002
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts


class _Tool:
    def __init__(self, name: str, function: Callable[..., Any], entry: FunctionEntry) -> None:
        if not _TOOL_NAME.fullmatch(name):
            raise UsageError(
                f"bad tool name {name!r}: use a letter, then up to 63 letters, digits, _ and -"
            )
        self._function, self._entry = function, entry
        try:
            self._arguments = _arguments_of(function)
            (_,), types = msgspec.json.schema_components(
                [self._arguments], ref_template="#/$defs/{name}"
            )
        except Exception as error:  # annotations are the user's code
            raise UsageError(
                f"cannot make a schema for the tool {name!r} ({functions.describe(error)}): "
                "annotate it with JSON's types, Literal, enums, dataclasses or TypedDicts"
            ) from None
        parameters = types.pop(self._arguments.__name__)
        del parameters["title"]
        doc = inspect.getdoc(function.func if isinstance(function, partial) else function)
        described = {"description": doc} if doc else {}
        parameters |= {"$defs": types} if types else {}
        self.schema = {
            "type": "function",
            "function": {"name": name, **described, "parameters": parameters},
        }

    async def use(self, arguments: str) -> ToolResult:
        try:
            given = msgspec.structs.asdict(msgspec.json.decode(arguments, type=self._arguments))
        except Exception as error:  # a dataclass may check its own fields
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
        self._checks: dict[str, tuple[Callable[..., Any], FunctionEntry]] = {}

    def load(self, tables: Iterable[str]) -> None:
        """Import what `Policy.functions` names, or raise UsageError."""
        for table in tables:
            section, _, name = table.partition(".")
            if section == "tools" and name not in self._tools:
                self._tools[name] = _Tool(name, *functions.load(self._config, table))
            elif section == "checks" and name not in self._checks:
                self._checks[name] = functions.load(self._config, table)
                _check_takes_text(name, self._checks[name][0])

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

    async def judge(self, job: Job, calls: Sequence[Call], ending: Ending) -> Ending:
        """The ending of a whole answer, once it has been through its checks and confidence."""
        for check in checks.checks_of(job.request, job.policy):
            if how := await self._miss(check, ending.text):
                return checks.after_miss(ending, how)
        if rule := job.policy.confidence:
            score, why_none = await self._score(rule, ending.text, calls)
            return checks.after_score(ending, job, rule, score, why_none)
        return ending

    async def _miss(self, check: Check, text: str) -> str | None:
        if check.pattern is not None:
            return await _pattern_miss(check.pattern, text)
        if check.function is None:
            return checks.schema_miss(check.json_schema or {}, text)
        try:
            verdict = await self._ask(check.function, text)
            return None if verdict else f"{check.function} returned {verdict!r}"
        except Exception as error:  # it failed, or returned what is neither true nor false
            return f"{check.function}: {error}"

    async def _score(
        self, rule: Confidence, text: str, calls: Sequence[Call]
    ) -> tuple[float | None, str]:
        """The score, and what to say if there is none."""
        if rule.logprob:
            return checks.score(rule, text, calls), "the server sent no log-probabilities"
        if rule.function is None:
            return checks.score(rule, text, calls), f"the answer has no number at {rule.field}"
        try:
            value = await self._ask(rule.function, text)
        except FunctionFailed as error:
            return None, f"{rule.function}: {error}"
        return checks.as_score(value), f"{rule.function} returned no number"

    async def _ask(self, name: str, text: str) -> Any:
        function, entry = self._checks[name]
        return await functions.call(function, entry.timeout, text)


async def _pattern_miss(pattern: str, text: str) -> str | None:
    """A pattern can backtrack for years on an unlucky answer, so a slow one leaves the loop."""
    try:
        return checks.pattern_miss(pattern, text, _PATTERN_ON_LOOP)
    except TimeoutError:
        search = partial(checks.pattern_miss, pattern, text, PATTERN_TIMEOUT)
    try:
        how: str | None = await functions.call(search, 2 * PATTERN_TIMEOUT)
    except FunctionFailed:
        return f"matching took over {PATTERN_TIMEOUT:g} s; simplify {pattern}"
    return how


def _check_takes_text(name: str, function: Callable[..., Any]) -> None:
    """Otherwise every answer would be paid for, and then fail."""
    try:
        inspect.signature(function).bind("")
    except TypeError:
        raise UsageError(f"the check {name!r} must take one argument, the answer's text") from None
    except ValueError:
        pass  # some built-in functions do not tell


def _arguments_of(function: Callable[..., Any]) -> type[msgspec.Struct]:
    fields: list[Any] = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{name} must be a parameter that can be named")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            kind = Any if parameter.annotation is parameter.empty else parameter.annotation
            optional = parameter.default is not parameter.empty
            fields.append((name, kind, _default(parameter.default)) if optional else (name, kind))
    return msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _default(value: Any) -> Any:
    """Only a plain value is shown to the model; any other may be mutable, or not JSON at all."""
    plain = isinstance(value, str | int | float | None)
    return value if plain else msgspec.field(default_factory=lambda: value)


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except Exception as error:  # `str` runs the user's code
        raise FunctionFailed(f"the result cannot be written as JSON: {error}") from None


def _error(message: str) -> ToolResult:
    return ToolResult(storable(f"Error: {message}"), is_error=True)
