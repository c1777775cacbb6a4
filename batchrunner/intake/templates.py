"""Prompts made from a row's fields, in a sandbox, with no gap left unnoticed."""

import json
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line
from batchrunner.intake.columns import column_named, is_blank, no_field
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG

_WHOLE_ROW = "row"


class Template:
    def __init__(self, what: str, text: str) -> None:
        self._what = what
        sandbox = _Sandbox(undefined=_Gap, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)
        sandbox.filters["tojson"] = _as_json
        try:
            text.encode()
            tree = sandbox.parse(text.removeprefix("\ufeff"))
            # Jinja's own names give way to columns, such as `range`, unless they are called.
            called = {getattr(call.node, "name", None) for call in tree.find_all(nodes.Call)}
            sandbox.globals = {k: v for k, v in sandbox.globals.items() if k in called}
            self._names = sorted(meta.find_undeclared_variables(tree))
            self._template = sandbox.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"The {what} has a fault on line {error.lineno}: {error.message} "
                '(write the column "Review text" as {{ review_text }}).'
            ) from None
        except (RecursionError, SyntaxError, ValueError) as error:
            raise UsageError(f"The {what} cannot be read: {one_line(str(error))}.") from None
        self.uses_fields = bool(self._names)
        self.columns = [name for name in self._names if name != _WHOLE_ROW] + [
            str(item.arg.value)
            for item in tree.find_all(nodes.Getitem)
            if getattr(item.node, "name", None) == _WHOLE_ROW and isinstance(item.arg, nodes.Const)
        ]

    def render(self, row: dict[str, Any]) -> str:
        try:
            text = self._template.render({name: _field(row, name) for name in self._names})
        except jinja2.UndefinedError as error:
            raise UsageError(f"{error}; the {self._what} needs it") from None
        except Exception as error:  # a template's expressions can raise whatever Python's can
            cause = one_line(str(error) or type(error).__name__)
            raise UsageError(f"the {self._what} fails on this row: {cause}") from None
        if len(text) > MAX_ROW_SIZE:
            raise UsageError(TOO_LONG)
        return text


class _Gap(jinja2.StrictUndefined):
    """A field that is missing, null or empty. It may be asked about, but never written."""

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field called `items` or `values` beats the method of that name.
        if type(obj) is dict and (attribute in obj or not hasattr(obj, attribute)):
            return self.getitem(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and isinstance(argument, str):
            name = column_named(obj, argument)
            if name is None or is_blank(obj[name]):
                return _Gap(no_field(obj, argument))
            return obj[name]
        value = super().getitem(obj, argument)
        return _Gap(f"item {argument!r} of a list is empty") if is_blank(value) else value


def _field(row: dict[str, Any], name: str) -> Any:
    column = column_named(row, name)
    if column is None and name == _WHOLE_ROW:
        return row
    return _Gap(no_field(row, name)) if column is None or is_blank(row[column]) else row[column]


def _as_text(value: Any) -> Any:
    if type(value) is str or isinstance(value, jinja2.Undefined):
        return value
    if value is None or callable(value):
        return _Gap("a value is null or missing")
    if type(value) is float and value.is_integer() and abs(value) < 1e15:
        return int(value)  # as it was before pandas met a gap in its column
    return _as_json(value) if isinstance(value, dict | list) else value


def _as_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own filter escapes for HTML, which a model would read as noise."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)
