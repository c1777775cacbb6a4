"""Jinja as prompts need it: fields by loose names, no null as text, and bounds on its work."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.lexer import Lexer
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from batchrunner.intake.columns import column_named, is_blank, no_field, structure_in
from batchrunner.intake.rows import MAX_ROW_SIZE

MAX_SECONDS = 2  # of processor time

_ITEM = 64  # what a list's item weighs, in characters, beside its own text
_LARGEST_NUMBER = 100_000  # bits
_PADDING = frozenset("center ljust rjust zfill expandtabs indent batch slice tojson".split())
_WIDTH = re.compile(r"(?:%[-+ #0]*|\{[^{}:]*:[^{}\d]*)\d*\.?\d{8}")


class Runaway(Exception):
    """A bound was passed. It is no fault of one row's, and the next would take as long."""


class Meter:
    """What has been used on the row in hand."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self._deadline: float | None = None  # the clock is read only if the template loops or calls
        self._written = 0

    def tick(self) -> None:
        now = time.thread_time()
        if self._deadline is None:
            self._deadline = now + MAX_SECONDS
        elif now > self._deadline:
            raise Runaway(f"works for over {MAX_SECONDS} seconds")

    def each(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.tick()
            yield item

    def write(self, value: Any) -> None:
        self._written += size_of(value)
        _allow(self._written)


def size_of(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        value = tuple(value.values())
    if not isinstance(value, list | tuple):
        return 0
    size = _ITEM * len(value)
    for item in value:
        if (size := size + size_of(item)) > MAX_ROW_SIZE:
            break
    return size


def vet_value(value: Any) -> None:
    _allow(size_of(value))


def vet_operation(operator: str, left: Any, right: Any) -> None:
    """Refuse beforehand what would be too large to make."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        bits = (bits - 1) * right if operator == "**" else bits + right.bit_length()
        if bits > _LARGEST_NUMBER:
            raise Runaway("makes a number of over 30,000 digits")
    elif operator == "*" and isinstance(right, int):
        _allow(size_of(left) * right)
    elif operator == "*" and isinstance(left, int):
        _allow(size_of(right) * left)
    elif operator == "+":
        _allow(size_of(left) + size_of(right))
    elif operator == "%":
        vet_call("format", left, (), {})


def vet_call(name: str, subject: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
    """Likewise for the filters and methods that can make far more than they are given."""
    given = [*arguments, *named.values()]
    if name in _PADDING:
        width = max((n if isinstance(n, int) else size_of(n) for n in given), default=0)
        times = 1
        if name in ("indent", "expandtabs", "tojson"):
            times = sum(map(str(subject).count, "\n\t" if name != "tojson" else ",[{")) or 1
        _allow(width * (_ITEM if name in ("batch", "slice") else times))
    elif name == "replace" and len(given) == 2:
        _allow(str(subject).count(str(given[0])) * size_of(given[1]))
    elif name == "join" and given:
        _allow(len(subject) * len(given[0]) if _sized(subject) and _sized(given[0]) else 0)
    elif name == "format" and isinstance(subject, str) and _WIDTH.search(subject):
        _allow(MAX_ROW_SIZE + 1)
    elif name in ("lipsum", "generate_lorem_ipsum", "round"):
        _allow(max((n for n in given if isinstance(n, int)), default=0) * 10_000)


def _sized(value: Any) -> bool:
    return isinstance(value, str | list | tuple | dict | range)


def _allow(size: int) -> None:
    if size > MAX_ROW_SIZE:
        raise Runaway(f"makes over {MAX_ROW_SIZE >> 20} MiB of text")


# Filters that would spell a null as "None", and those that would take a list's text apart.
_OF_TEXT = frozenset(
    "capitalize center e escape format lower pprint replace safe string title trim upper".split()
)
_OF_LISTS = frozenset("first last join list map random reject select sort unique".split())
_NO_COMMENT = re.compile(r"\{#(?![\s-])")
_HIDDEN = "{\udfff"  # in no template, which must be UTF-8


class Empty(jinja2.UndefinedError):
    """A field that the row has, but with nothing in it."""


class Unparsed(jinja2.TemplateRuntimeError):
    """Text that spells a list or an object was used as if it were one."""


class Gap(jinja2.StrictUndefined):
    """A field that is missing, null or empty. It may be asked about, but never written."""

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()


class _Lexer(Lexer):
    """`{#billing}` is text, and a tag takes the line break after it only if it is alone."""

    def tokeniter(
        self, source: str, name: str | None, filename: str | None = None, state: str | None = None
    ) -> Iterator[tuple[int, str, str]]:
        written, alone = 0, True  # the last line that has more than tags
        source = _NO_COMMENT.sub(_HIDDEN, source)
        for line, kind, text in super().tokeniter(source, name, filename, state):
            yield line, kind, text.replace(_HIDDEN, "{#")
            if kind in ("data", "variable_end") and text.strip():
                written = line + text.rstrip().count("\n")
            if kind in ("block_begin", "comment_begin", "raw_end"):
                alone = line != written
            if kind in ("block_end", "comment_end", "raw_end") and not alone:
                written = line
                if text.endswith("}\n") and not text.endswith(("-%}\n", "-#}\n")):
                    yield line, "data", "\n"


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%", "+"))

    def __init__(self) -> None:
        super().__init__(undefined=Gap, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)
        self.meter = Meter()
        self.filters |= {"tojson": _as_json, "fromjson": _from_json}
        self.filters = {name: _guarded(name, plain) for name, plain in self.filters.items()}
        self.filters |= {"_each": self._each, "_made": self._made, "_written": self._written}

    @cached_property
    def lexer(self) -> Lexer:
        return _Lexer(self)

    def metered(self, tree: nodes.Template) -> jinja2.Template:
        return self.from_string(_Metering().visit(tree).set_environment(self))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field called `items` or `values` beats the method of that name.
        if type(obj) is dict and (attribute in obj or not hasattr(obj, attribute)):
            return self.getitem(obj, attribute)
        if type(obj) is str and not hasattr(obj, attribute):
            _refuse_unparsed(obj)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and isinstance(argument, str):
            return field(obj, argument)
        _refuse_unparsed(obj)
        value = super().getitem(obj, argument)
        return Gap(f"item {argument!r} of a list is empty") if is_blank(value) else value

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        self.meter.tick()
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        own = {key: value for key, value in named.items() if not key.startswith("_")}
        vet_call(getattr(function, "__name__", ""), subject, arguments, own)
        return super().call(context, function, *arguments, **named)

    def call_filter(self, *arguments: Any, **named: Any) -> Any:
        """`map` comes here with each item, so it is a loop like any other."""
        self.meter.tick()
        self.meter.write(value := super().call_filter(*arguments, **named))
        return value

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        vet_operation(operator, left, right)
        if operator == "%" and isinstance(left, str):
            right = tuple(map(_not_null, right)) if type(right) is tuple else _not_null(right)
        return super().call_binop(context, operator, left, right)

    # Taking the context keeps Jinja from working these out once, as it compiles.
    @jinja2.pass_context
    def _each(self, _: Context, items: Iterable[Any]) -> Iterable[Any]:
        _refuse_unparsed(items)
        return self.meter.each(items)

    @jinja2.pass_context
    def _made(self, _: Context, value: Any, as_text: bool = False) -> Any:
        vet_value(value)
        return _not_null(value) if as_text else value

    @jinja2.pass_context
    def _written(self, _: Context, value: Any) -> Any:
        self.meter.write(value)
        return value


class _Metering(NodeTransformer):
    """Pass what a template loops over, makes and writes through the sandbox's own filters."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        node = super().generic_visit(node, *arguments, **named)
        if isinstance(node, nodes.For):
            node.iter = through("_each", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [through("_written", part) for part in node.nodes]
        elif isinstance(node, nodes.Assign):
            node.node = through("_made", node.node)
        elif isinstance(node, nodes.Concat):
            node.nodes = [through("_made", part, nodes.Const(True)) for part in node.nodes]
        elif isinstance(node, nodes.Call):
            node.args = [through("_made", argument) for argument in node.args]
        return node


def field(row: Mapping[str, Any], name: str) -> Any:
    column = column_named(row, name)
    if column is not None and not is_blank(row[column]):
        return row[column]
    return Gap(no_field(row, name), exc=jinja2.UndefinedError if column is None else Empty)


def through(name: str, node: Any, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _guarded(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    at = int(hasattr(plain, "jinja_pass_arg"))  # some filters take Jinja's own state first

    @wraps(plain)
    def guarded(*arguments: Any, **named: Any) -> Any:
        subject, rest = arguments[at], arguments[at + 1 :]
        if name in _OF_LISTS:
            _refuse_unparsed(subject)
        if name == "join":
            by_attribute = len(rest) > 1 or "attribute" in named
            subject = [i if by_attribute else _not_null(i) for i in subject if i is not None]
        elif name in _OF_TEXT:
            subject, *others = map(_not_null, (subject, *rest))
            rest = tuple(others)
        vet_call(name, subject, rest, named)
        return plain(*arguments[:at], subject, *rest, **named)

    return guarded


def _refuse_unparsed(value: Any) -> None:
    if type(value) is str and structure_in(value) is not None:
        raise Unparsed


def _from_json(value: Any) -> Any:
    """A value that is not text has been read already, as Postgres and JSON files do."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if (found := structure_in(value)) is None else found


def _not_null(value: Any) -> Any:
    """What is about to become text by Python's rules, which would write a null as `None`."""
    return _as_text(value) if _has_null(value) else value


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _as_text(value: Any) -> Any:
    if type(value) is str or isinstance(value, jinja2.Undefined):
        return value
    if value is None or callable(value):
        return Gap("a value is null or missing")
    if type(value) is float and value.is_integer() and abs(value) < 1e15:
        return int(value)  # as it was before pandas met a gap in its column
    return _as_json(value) if isinstance(value, dict | list) else value


def _as_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own filter escapes for HTML, which a model would read as noise."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)
