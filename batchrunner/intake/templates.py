"""Prompts made from a row's fields, with no gap left unnoticed."""

from collections.abc import Iterator
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import plain_name
from batchrunner.core.text import one_line
from batchrunner.intake import sandbox
from batchrunner.intake.columns import column_named, in_braces, refuse_clash, structure_in
from batchrunner.intake.report import CommonFault, FatalFault
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, Sides
from batchrunner.intake.sandbox import Runaway

_WHOLE_ROW = "row"
_SIDES = ("input", "answer")


class Template:
    _SPELLING = "{{ {} }}"  # of a field

    def __init__(self, what: str, text: str) -> None:
        self._what = what
        self._sides: Sides | None = None  # of the row in hand
        self._sandbox = environment = sandbox.Sandbox()
        environment.filters["_of_side"] = self._of_side
        try:
            text.encode()
            tree = environment.parse(text := text.removeprefix("\ufeff"))
            # Jinja's own names give way to columns, such as `range`, unless they are called.
            called = {getattr(call.node, "name", None) for call in tree.find_all(nodes.Call)}
            environment.globals = {k: v for k, v in environment.globals.items() if k in called}
            self._names = sorted(meta.find_undeclared_variables(tree))
            self.columns = [name for name in self._names if name != _WHOLE_ROW]
            self.columns += _items_of_row(tree)
            sided = _Sided(self._names)
            self._template = environment.metered(sided.visit(self._prepared(tree)))
            self._bare = [name for name in self.columns if name not in _SIDES or name in sided.bare]
            self.used = [*self._bare, *sided.named]
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(self._syntax_fault(error)) from None
        except (RecursionError, SyntaxError, ValueError) as error:
            raise UsageError(f"The {what} cannot be read: {one_line(str(error))}.") from None
        self.uses_fields = bool(self._names)
        self._unfilled = in_braces("\0".join(_plain_text(environment, text)))

    def render(self, row: dict[str, Any], sides: Sides | None = None) -> str:
        self._refuse_ambiguity(row, sides)
        self._sides = sides
        self._sandbox.meter.start()
        try:
            text = self._rendered({name: _field(row, name) for name in self._names})
        except sandbox.Empty as error:
            name = plain_name(str(error).removeprefix("the field ").removesuffix(" is empty"))
            if name not in map(plain_name, self.columns):  # it is a part of another field
                name = f"...{name}"
            raise CommonFault(
                f"{error}; the {self._what} needs it. If it may be empty, "
                f'write {{{{ {name} | default("") }}}}'
            ) from None
        except sandbox.Unparsed:
            raise CommonFault(self._unparsed(row)) from None
        except jinja2.UndefinedError as error:
            raise UsageError(f"{error}; the {self._what} needs it") from None
        except (Runaway, RecursionError) as error:
            cause = error if isinstance(error, Runaway) else "calls itself without end"
            raise FatalFault(
                f"the {self._what} {cause} on this row: mend its loops and repeats"
            ) from None
        except Exception as error:  # a template's expressions can raise whatever Python's can
            cause = one_line(str(error) or type(error).__name__)
            raise UsageError(f"the {self._what} fails on this row: {cause}") from None
        if len(text) > MAX_ROW_SIZE:
            raise UsageError(TOO_LONG)
        return text

    def _prepared(self, tree: nodes.Template) -> nodes.Template:
        return tree

    def _rendered(self, fields: dict[str, Any]) -> str:
        return self._template.render(fields)

    def _syntax_fault(self, error: jinja2.TemplateSyntaxError) -> str:
        return (
            f"The {self._what} has a fault on line {error.lineno}: {error.message} "
            '(write the column "Review text" as {{ review_text }}).'
        )

    def _refuse_ambiguity(self, row: dict[str, Any], sides: Sides | None) -> None:
        if self._unfilled and (names := self._unfilled.keys() & map(plain_name, row)):
            written = self._unfilled[name := min(names)]
            raise FatalFault(
                f"the {self._what} has {written}, and {name!r} is a field. To fill it in, write "
                f"{{{{ {name} }}}}; to send the braces, {{% raw %}}{written}{{% endraw %}}"
            )
        if sides:
            for name in self._bare:
                refuse_clash(name, sides, self._SPELLING)

    @jinja2.pass_context
    def _of_side(self, _: Context, value: Any, side: str, name: str) -> Any:
        """`answer.grade`, where the row may also have a field that is called `answer`."""
        is_part = type(value) is dict and column_named(value, name) is not None
        if self._sides and not is_part:
            found = self._sides[side]
            is_method = not isinstance(value, sandbox.Gap) and hasattr(value, name)
            if column_named(found, name) is not None or not is_method:
                return sandbox.field(found, name)
        return self._sandbox.getattr(value, name)

    def _unparsed(self, row: dict[str, Any]) -> str:
        values = {name: sandbox.field(row, name) for name in self.columns}
        texts = (
            name for name, v in values.items() if type(v) is str and structure_in(v) is not None
        )
        name = plain_name(next(texts, "field"))
        return (
            f"the {self._what} takes apart text that only spells a list or an object. "
            f"Read it first, as in {{{{ ({name} | fromjson)[0] }}}}"
        )


class _Sided(NodeTransformer):
    def __init__(self, names: list[str]) -> None:
        self.bare: set[str] = set()
        self.named: list[str] = []
        self._sides = set(_SIDES).intersection(names)  # and not a loop's own `answer`

    def generic_visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        if isinstance(node, nodes.Name):
            self.bare.add(node.name)
        elif isinstance(node, nodes.Getattr | nodes.Getitem):
            name = node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", 0)
            owner = node.node
            if type(name) is str and isinstance(owner, nodes.Name) and owner.name in self._sides:
                self.named.append(name)
                return sandbox.through("_of_side", owner, *map(nodes.Const, (owner.name, name)))
        return super().generic_visit(node, *arguments, **named)


def _plain_text(environment: jinja2.Environment, text: str) -> Iterator[str]:
    """What is outside tags and raw blocks."""
    before = None
    for _, kind, value in environment.lex(text):
        if kind == "data" and before != "raw_begin":
            yield value
        before = kind


def _items_of_row(tree: nodes.Template) -> list[str]:
    return [
        str(item.arg.value)
        for item in tree.find_all(nodes.Getitem)
        if getattr(item.node, "name", None) == _WHOLE_ROW and isinstance(item.arg, nodes.Const)
    ]


def _field(row: dict[str, Any], name: str) -> Any:
    if name == _WHOLE_ROW and column_named(row, name) is None:
        return row
    return sandbox.field(row, name)
