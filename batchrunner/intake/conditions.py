"""`--where`: a template's expression as a test of a row, whose cells count as what they spell."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from batchrunner.core.errors import UsageError
from batchrunner.intake import sandbox
from batchrunner.intake.columns import THOUSANDS, is_blank, is_no_number, structure_in
from batchrunner.intake.templates import Template

_WHOLE = re.compile(r"[-+]?\d{1,100}")
_DECIMAL = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|\d+,\d\d?)")
_OF_NUMBERS = frozenset("abs round odd even divisibleby number true false".split())
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}


class Condition(Template):
    """Renders as something for a row that passes, and as nothing for any other."""

    _SPELLING = "{}"

    def __init__(self, expression: str) -> None:
        if not isinstance(expression, str):
            raise UsageError("--where must be text, such as 'grade < 5'.")
        self._missing: dict[int, str | None] = {}  # why each use of a field has found none so far
        if (expression := expression.strip()).startswith("{{"):
            expression = expression.removeprefix("{{").removesuffix("}}")
        super().__init__("--where expression", f"{{% if {expression} %}}1{{% endif %}}")
        if not self.uses_fields:
            raise UsageError("--where uses no field: write one without quotes, as in grade < 5.")

    def refuse_unknown_fields(self) -> None:
        """Some rows may lack a field, but one that all of them lack is misspelt."""
        for cause in filter(None, self._missing.values()):
            cause = cause.replace("the row has no field", "no row has the field")
            raise UsageError(
                f"--where: {cause}. Mend the name, or if it is text, put it in quotes. "
                "Nothing was queued."
            )

    def _prepared(self, tree: nodes.Template) -> nodes.Template:
        self._sandbox.filters |= {"_seen": self._seen, "_spelled": _spelled, "_is": _compares}
        self._sandbox.tests["none"] = _is_empty
        return _Loosening().visit(tree)  # type: ignore[no-any-return]

    def _rendered(self, fields: dict[str, Any]) -> str:
        try:
            return super()._rendered(fields)
        except jinja2.UndefinedError:  # a sum or a length of nothing
            return ""

    def _syntax_fault(self, error: jinja2.TemplateSyntaxError) -> str:
        return (
            f"--where cannot be read: {error.message}. Write it like: "
            'grade < 5 and review_text != "none"'
        )

    @jinja2.pass_context
    def _seen(self, _: Context, value: Any, use: int) -> Any:
        if isinstance(value, sandbox.Gap) and value._undefined_exception is not sandbox.Empty:
            self._missing.setdefault(use, value._undefined_message)
        else:
            self._missing[use] = None
        return value


class _Loosening(NodeTransformer):
    """Wherever a number or a truth is needed, take the one that a cell spells."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        if _is_field(node):
            return sandbox.through("_seen", node, nodes.Const(id(node)))
        if isinstance(node, nodes.Call) and isinstance(method := node.node, nodes.Getattr):
            method.node = self.visit(method.node)
            node.args = list(map(self.visit, node.args))
            return node
        if isinstance(node, nodes.Call):
            return node
        node = super().generic_visit(node, *arguments, **named)
        if isinstance(node, nodes.Compare):
            lefts = [node.expr, *(one.expr for one in node.ops)]
            return reduce(nodes.And, map(_comparison, lefts, node.ops))
        if isinstance(node, nodes.BinExpr):
            node.left, node.right = _as_spelled(node.left), _as_spelled(node.right)
        elif isinstance(node, nodes.If | nodes.CondExpr):
            node.test = _as_spelled(node.test)
        elif isinstance(node, nodes.UnaryExpr) or getattr(node, "name", None) in _OF_NUMBERS:
            node.node = _as_spelled(node.node)  # type: ignore[attr-defined]
        return node


def _is_field(node: nodes.Node) -> bool:
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        node = node.node
    return isinstance(node, nodes.Name)


def _as_spelled(node: nodes.Node) -> nodes.Expr:
    return sandbox.through("_spelled", node)


def _comparison(left: nodes.Expr, right: nodes.Operand) -> nodes.Expr:
    """What is in quotes is text, so that `code == "007"` does not find 7."""
    written = [one for side in (left, right.expr) for one in getattr(side, "items", [side])]
    quoted = any(isinstance(one, nodes.Const) and type(one.value) is str for one in written)
    return sandbox.through("_is", left, nodes.Const(right.op), right.expr, nodes.Const(quoted))


def _compares(left: Any, how: str, right: Any, quoted: bool) -> bool:
    if how in ("in", "notin"):
        return _is_in(left, right, quoted) == (how == "in")
    if _is_empty(left) or _is_empty(right):
        return how == ("eq" if _is_empty(left) and _is_empty(right) else "ne")
    if how in _ORDERS or not (quoted and type(left) is type(right)):
        spelled = _spelled(left), _spelled(right)
        if not any(isinstance(one, str) for one in spelled):
            left, right = spelled
    if isinstance(left, str) != isinstance(right, str):
        text = left if isinstance(left, str) else right
        if is_no_number(text):
            return how == "ne"
        if THOUSANDS.fullmatch(text.strip()) and not quoted:
            raise ValueError(f"{text!r} could be thousands: write it with digits alone")
        if how in _ORDERS:
            raise ValueError(f"{text[:60]!r} is not a number: mend it, or leave it out with !=")
    return _ORDERS[how](left, right) if how in _ORDERS else bool(left == right) == (how == "eq")


def _is_in(one: Any, many: Any, quoted: bool) -> bool:
    if _is_empty(many):
        return False
    if isinstance(many, str | int | float):
        if (listed := structure_in(str(many))) is None:
            return not _is_empty(one) and str(one) in str(many)
        many = listed
    return any(_compares(one, "eq", item, quoted) for item in many)


def _is_empty(value: Any) -> bool:
    return isinstance(value, jinja2.Undefined) or is_blank(value) or value == ""


def _spelled(value: Any) -> Any:
    if type(value) is not str:
        return value
    if _WHOLE.fullmatch(text := value.strip().lower()):
        return int(text)
    if len(text) < 100 and _DECIMAL.fullmatch(text):
        return float(text.replace(",", "."))
    return {"true": True, "false": False}.get(text, value)
