"""Prompts made from a row's fields, with no gap left unnoticed."""

import re
from typing import Any

import jinja2
from jinja2 import meta, nodes

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import plain_name
from batchrunner.core.text import one_line
from batchrunner.intake import sandbox
from batchrunner.intake.columns import column_named, structure_in
from batchrunner.intake.rows import MAX_ROW_SIZE, TOO_LONG, CommonFault, FatalFault
from batchrunner.intake.template_limits import Runaway

_WHOLE_ROW = "row"
_IN_SINGLE_BRACES = re.compile(r"(?<!\{)\{\s*(\w[\w -]{0,100}?)\s*\}(?!\})")


class Template:
    def __init__(self, what: str, text: str) -> None:
        self.warnings: list[str] = []
        self._what = what
        self._sandbox = environment = sandbox.Sandbox()
        try:
            text.encode()
            tree = environment.parse(text.removeprefix("\ufeff"))
            # Jinja's own names give way to columns, such as `range`, unless they are called.
            called = {getattr(call.node, "name", None) for call in tree.find_all(nodes.Call)}
            environment.globals = {k: v for k, v in environment.globals.items() if k in called}
            self._names = sorted(meta.find_undeclared_variables(tree))
            self.columns = [name for name in self._names if name != _WHOLE_ROW]
            self.columns += _items_of_row(tree)
            plain = "\0".join(part.data for part in tree.find_all(nodes.TemplateData))
            self._template = environment.metered(tree)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"The {what} has a fault on line {error.lineno}: {error.message} "
                '(write the column "Review text" as {{ review_text }}).'
            ) from None
        except (RecursionError, SyntaxError, ValueError) as error:
            raise UsageError(f"The {what} cannot be read: {one_line(str(error))}.") from None
        self.uses_fields = bool(self._names)
        self._unfilled = {plain_name(name): name for name in _IN_SINGLE_BRACES.findall(plain)}

    def render(self, row: dict[str, Any]) -> str:
        if self._unfilled:
            self._warn_of_single_braces(row)
        self._sandbox.meter.start()
        try:
            text = self._template.render({name: _field(row, name) for name in self._names})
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

    def _warn_of_single_braces(self, row: dict[str, Any]) -> None:
        for name in sorted(self._unfilled.keys() & map(plain_name, row)):
            self.warnings.append(
                f"The {self._what} sends {{{self._unfilled.pop(name)}}} as it is. "
                f"For the field, write {{{{ {name} }}}}."
            )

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
