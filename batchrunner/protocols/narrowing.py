"""Cutting a JSON schema down to what a provider can hold its model to.

A keyword that the provider lacks moves into a description, which only lets more answers through.
An object is closed to the fields that it names, so one that asks for others cannot be narrowed.
"""

import re
from collections import Counter
from functools import reduce
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from batchrunner.core.parameters import Object

_MOST_PARTS = 20_000  # references that are written out can double them at each level
_NAMED = re.compile(r"#(/(\$defs|definitions)/[^/~%]+)?")
_NOT_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9]")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_NOTES = frozenset({"title", "description"})
_UNSAID = frozenset("$schema $id $comment $defs definitions".split())
_CHOICES = ("anyOf", "oneOf")
_OF_OBJECTS = ("properties", "required", "additionalProperties")
_OF_ARRAYS = ("items", "prefixItems", "additionalItems")
_MAY_ADD_FIELDS = """additionalProperties unevaluatedProperties patternProperties then else
    dependentSchemas dependentRequired dependencies""".split()
_BOUNDS = {
    "string": "format pattern minLength maxLength".split(),
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf".split(),
    "array": ["minItems", "maxItems"],
}
_BOUNDS["integer"] = _BOUNDS["number"]
_SHAPE = frozenset(
    ["type", "enum", "const", *_OF_OBJECTS, *_OF_ARRAYS, *_MAY_ADD_FIELDS, "minProperties"]
).union(*_BOUNDS.values())
_OPEN = "it has a part whose shape is left open"


class Rules(Struct, frozen=True, kw_only=True):
    """What a provider takes."""

    bounds: dict[str, tuple[Any, ...] | None]  # keywords, with their values if not all are taken
    most: dict[str, int] = {}
    references: bool = True
    described_references: bool = False
    recursion: bool = False
    optional_fields: bool = True
    any_root: bool = True  # or only an object
    type_lists: bool = True
    typed_literals: bool = True  # `enum` and `const` have a `type` beside them, or else never
    literals: tuple[type, ...] = tuple(_TYPES)


class Unfit(Exception):
    """Any schema that the provider takes would rule out answers that this one asks for."""


def narrowed(schema: Object, rules: Rules) -> Object:
    try:
        return _Narrowing(schema, rules).whole()
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise Unfit("it has a part that cannot be followed") from None


class _Narrowing:
    def __init__(self, root: Object, rules: Rules) -> None:
        self._root = root
        self._rules = rules
        self._named: dict[str, Object] = {"#": {}}
        self._within = ["#"]  # the references that lead to the part at hand
        self._counts = Counter[str]()

    def whole(self) -> Object:
        narrow = self._part(self._root, 0)
        if not self._rules.any_root and narrow.get("type") != "object":
            raise Unfit("its top level is not one object")
        del self._named["#"]
        for reference, part in self._named.items():
            _, section, name = reference.split("/")
            narrow.setdefault(section, {})[name] = part
        return narrow

    def _count(self, what: str, more: int = 1) -> None:
        self._counts[what] += more
        self._limit(what, self._counts[what])

    def _limit(self, what: str, count: int) -> None:
        most = _MOST_PARTS if what == "parts" else self._rules.most.get(what, count)
        if count > most:
            raise Unfit(f"it has more than {most:,} {what}")

    def _part(self, part: Any, depth: int) -> Object:
        self._count("parts")
        if not isinstance(part, dict):
            raise Unfit(_OPEN)
        if "$ref" in part:
            return self._reference(part, depth)
        if "allOf" in part:
            all_of = part["allOf"]
            all_of = map(self._written_out, all_of) if len(all_of) > 1 else all_of
            return self._part(reduce(_both, all_of, _without(part, "allOf")), depth)
        if choice := next((key for key in _CHOICES if key in part), None):
            return self._choice(_without(part, choice), part[choice], depth)
        if isinstance(kinds := _type_of(part), list) and not self._rules.type_lists:
            return self._choice(part, [_of_type(part, kind) for kind in kinds], depth)
        return self._plain(part, kinds, depth)

    def _reference(self, part: Object, depth: int) -> Object:
        rules, reference = self._rules, part["$ref"]
        beside = _without(part, "$ref", *_UNSAID)
        if (again := reference in self._within) and not rules.recursion:
            raise Unfit("it is recursive")
        may_stand = (
            rules.references
            and _NAMED.fullmatch(reference)
            and beside.keys().isdisjoint((*_SHAPE, *_CHOICES, "allOf"))
            and (rules.described_references or again or not beside)
            and (rules.any_root or depth)
        )
        self._within.append(reference)
        if not may_stand:
            narrow = self._part(self._written_out(part), depth)
        else:
            # A provider without recursion writes each use out, so each use counts.
            if reference not in self._named or not rules.recursion:
                self._named[reference] = {}
                self._named[reference] = self._part(self._target(reference), depth)
            narrow = {"$ref": reference}
            if rules.described_references and "description" in part:
                narrow["description"] = part["description"]
        self._within.pop()
        return narrow

    def _written_out(self, part: Any) -> Any:
        if not isinstance(part, dict) or "$ref" not in part:
            return part
        return _both(_without(part, "$ref"), self._target(part["$ref"]))

    def _target(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        found: Any = {"#": self._root}[start]
        for step in (step.replace("~1", "/").replace("~0", "~") for step in steps):
            found = found[int(step) if isinstance(found, list) else step]
        return found

    def _choice(self, part: Object, branches: list[Any], depth: int) -> Object:
        """No provider takes a shape beside a choice, so it goes into each branch."""
        self._count("fields with a choice of types")
        shared = {key: value for key, value in part.items() if key in _SHAPE or key in _CHOICES}
        narrow = {"anyOf": [self._part(_both(branch, shared), depth) for branch in branches]}
        return _described(narrow, _without(part, *shared))

    def _plain(self, part: Object, kind: str | list[str], depth: int) -> Object:
        rules, kinds = self._rules, kind if isinstance(kind, list) else [kind]
        narrow: Object = {"type": kind}
        if "object" in kinds:
            narrow |= self._fields(part, depth + 1)
        if "array" in kinds:
            narrow["items"] = self._part(_any_item(part), depth)
        for key in (key for one in kinds for key in _BOUNDS.get(one, ()) if key in part):
            only, value = rules.bounds.get(key, ()), part[key]
            if (only is None or value in only) and not _NOT_REGULAR.search(str(value)):
                narrow[key] = value
        if (values := _literals(part)) and all(type(one) in rules.literals for one in values):
            narrow |= {key: part[key] for key in ("enum", "const") if key in part}
            length = sum(len(one) for one in values if isinstance(one, str))
            self._count("enum values", len(values))
            self._count("characters in names and values", length)
            self._limit("characters in one long enum", length if len(values) > 250 else 0)
            if not rules.typed_literals:
                narrow = _without(narrow, "type", *_BOUNDS["string"])
        self._count("fields with a choice of types", isinstance(narrow.get("type"), list))
        unsaid = ("type", *_OF_OBJECTS, *(() if "prefixItems" in part else _OF_ARRAYS))
        return _described(narrow, _without(part, *narrow, *unsaid))

    def _fields(self, part: Object, depth: int) -> Object:
        fields, required = part.get("properties", {}), part.get("required", [])
        is_closed = part.get("additionalProperties") is False and "patternProperties" not in part
        if not is_closed and (
            not fields
            or any(part.get(key, False) is not False for key in _MAY_ADD_FIELDS)
            or part.get("minProperties", 0) > len(fields)
        ):
            raise Unfit(_OPEN)
        if any(name not in fields for name in required):
            raise Unfit(_OPEN)
        optional = fields.keys() - required
        if optional and not self._rules.optional_fields:
            raise Unfit(f"its field {min(optional)!r:.60} is not required")
        self._limit("levels of nesting", depth)
        self._count("optional fields", len(optional))
        self._count("fields", len(fields))
        self._count("characters in names and values", sum(map(len, fields)))
        narrow = {name: self._part(field, depth) for name, field in fields.items()}
        listed = {"required": required} if "required" in part else {}
        return {"properties": narrow, **listed, "additionalProperties": False}


def _both(one: Any, other: Any) -> Object:
    """A schema that lets through all that fits both. Where they differ, `one` has its way."""
    if not isinstance(one, dict) or not isinstance(other, dict):
        raise Unfit(_OPEN)
    both = other | one
    for key in one.keys() & other.keys():
        ours, theirs = one[key], other[key]
        if ours == theirs:
            continue
        if key == "properties":
            twice = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
            both[key] = ours | theirs | twice
        elif key in ("required", "allOf"):
            both[key] = ours + [item for item in theirs if item not in ours]
        elif key == "items":
            both[key] = {"allOf": [ours, theirs]}
        elif key in ("$ref", *_CHOICES, "prefixItems"):
            raise Unfit(_OPEN)
    return both


def _type_of(part: Object) -> Any:
    if "type" in part:
        return part["type"]
    if values := _literals(part):
        kinds = [*dict.fromkeys(_TYPES.get(type(value), "object") for value in values)]
        return kinds if len(kinds) > 1 else kinds[0]
    if "properties" in part or "items" in part:
        return "object" if "properties" in part else "array"
    raise Unfit(_OPEN)


def _of_type(part: Object, kind: str) -> Object:
    values = [value for value in part.get("enum", ()) if isinstance(value, str)]
    return {"type": kind, "enum": values} if kind == "string" and values else {"type": kind}


def _literals(part: Object) -> list[Any]:
    return [*part.get("enum", ()), *([part["const"]] if "const" in part else ())]


def _any_item(part: Object) -> Any:
    """What every item of an array fits. No provider takes a schema for each place in a tuple."""
    first, rest = part.get("prefixItems", []), part.get("items", True)
    if isinstance(rest, list):  # as older drafts write it
        first, rest = rest, part.get("additionalItems", True)
    has_rest = rest is not False and part.get("maxItems", len(first) + 1) > len(first)
    items = [*first, rest] if has_rest or not first else first
    kinds = [item for at, item in enumerate(items) if item not in items[:at]]
    return {"anyOf": kinds} if len(kinds) > 1 else kinds[0]


def _described(narrow: Object, rest: Object) -> Object:
    """With what is left of the part in its description, as Anthropic's SDK words it."""
    narrow = narrow | {key: value for key, value in rest.items() if key in _NOTES}
    if moved := _without(rest, *_NOTES, *_UNSAID):
        hint = "{" + ", ".join(f"{key}: {value}" for key, value in moved.items()) + "}"
        narrow["description"] = "\n\n".join(filter(None, [rest.get("description"), hint]))
    return narrow


def _without(part: Object, *keys: str) -> Object:
    return {key: value for key, value in part.items() if key not in keys}
