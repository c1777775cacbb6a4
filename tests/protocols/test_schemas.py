"""What each provider is sent of a schema: only what it takes, and no less than was asked for."""

import datetime
import enum
import json
import re
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, ConfigDict, Field

from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.steps import Send
from batchrunner.protocols import chat, gemini, protocol_named
from batchrunner.protocols.schemas import TAKEN, response_format, taken_by, unenforced

TEXT = {"type": "string"}


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


class Cat(BaseModel):
    kind: Literal["cat"]
    mood: Mood = Field(description="Today's.")


class Dog(BaseModel):
    kind: Literal["dog"]
    age: Annotated[int, Field(ge=0, le=30)] | None


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    visitors: list[Cat] = Field(min_length=2)
    since: datetime.date
    code: str = Field(pattern="^[A-Z]+$")


class Tree(BaseModel):
    children: list["Tree"]


class Odd(BaseModel):
    site: AnyUrl
    tags: set[str]
    place: tuple[float, str]
    price: Decimal


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


def fields(**properties):
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def asking_for(schema, model="m"):
    messages = [{"role": "user", "content": "Hi"}]
    return {"model": model, "messages": messages, "response_format": response_format(schema)}


def parts_of(schema):
    yield schema
    inner = [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]
    for part in [*inner, *schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]:
        yield from parts_of(part)


def assert_taken(provider, sent):
    """The providers' published rules, stated apart from the code that follows them."""
    anywhere = "type title description properties required additionalProperties items enum const"
    known = {*anywhere.split(), "anyOf", "$ref", "$defs", *TAKEN[provider].bounds}
    for part in parts_of(sent):
        assert part.keys() <= known
        if "anyOf" in part:
            assert part.keys() <= {"anyOf", "title", "description", "$defs"}
        if "object" in part.get("type", ()):
            assert part["additionalProperties"] is False
        assert "array" not in part.get("type", ()) or "items" in part
        if provider == "anthropic":
            assert "type" not in part or not part.keys() & {"enum", "const"}
            assert part.get("minItems", 0) < 2
        elif provider == "openai":
            assert sent["type"] == "object"
            assert len(part) == 1 if "$ref" in part else part.keys() & {"type", "anyOf"}
            assert {*part.get("required", ())} == {*part.get("properties", ())}
            assert part.get("format") != "uri"
            assert not re.search(r"\(\?[!=]", part.get("pattern", ""))
    if provider == "gemini-batch":
        from google.genai.types import Schema

        config = gemini.for_batch({"generationConfig": {"responseJsonSchema": sent}})
        form = config["generationConfig"]["responseSchema"]
        Schema.model_validate(form)
        for part in parts_of(form):
            assert not part.keys() & {"$ref", "$defs", "const", "additionalProperties"}


LEAVES = [
    (TEXT | {"format": "uri", "maxLength": 30}, "https://example.com"),
    (TEXT | {"pattern": "^(?!b)a"}, "a"),
    ({"type": "integer", "minimum": 3, "multipleOf": 2}, 4),
    ({"type": ["string", "null"], "enum": ["a", None]}, None),
    ({"type": ["string", "integer"], "enum": ["a", 1]}, "a"),
    ({"type": ["number", "boolean"], "not": {"const": 0}}, True),
    ({"enum": [1, 2]}, 2),
    ({"const": "c"}, "c"),
    ({"$ref": "#/$defs/text", "description": "Why."}, "t"),
    ({"$ref": "#/$defs/text", "minLength": 1}, "t"),
    ({"$ref": "#/$defs/pair/properties/b"}, "t"),
    ({"allOf": [{"$ref": "#/$defs/pair"}, {"properties": {"c": TEXT}}]}, dict.fromkeys("bc", "")),
    ({"type": "array"}, [1, "a"]),
    ({"type": "object", "additionalProperties": TEXT}, {"any": "t"}),
]
DEFS = {"text": TEXT, "pair": {"type": "object", "properties": {"b": TEXT}, "required": ["b"]}}


def built_of(one, other):
    """Schemas around two others, each with an answer that it asks for."""
    (a, x), (b, y) = one, other
    both = {"properties": {"a": a, "b": b}}
    return [
        (fields(a=a, b=b), {"a": x, "b": y}),
        (both | {"required": ["a"]}, {"a": x}),
        (fields(a=a) | {"additionalProperties": True}, {"a": x, "more": y}),
        (both | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": y}),
        ({"type": "object", "oneOf": [fields(a=a), fields(b=b)]}, {"b": y}),
        ({"properties": {"a": a}, "if": True, "then": {"properties": {"b": b}}}, {"a": x, "b": y}),
        ({"allOf": [{"properties": {"a": a}}, both], "required": ["a", "b"]}, {"a": x, "b": y}),
        ({"anyOf": [a, b, {"type": "null"}]}, y),
        ({"type": "array", "items": a, "uniqueItems": True, "maxItems": 3}, [x]),
        ({"type": "array", "prefixItems": [a], "items": b, "minItems": 2}, [x, y]),
    ]


CASES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(inner, inner).flatmap(lambda two: st.sampled_from(built_of(*two))),
    max_leaves=6,
)


@settings(max_examples=200)
@given(CASES)
def test_what_is_sent_is_taken_and_rules_out_no_answer(case):
    schema, answer = fields(it=case[0]) | {"$defs": DEFS}, {"it": case[1]}
    assert jsonschema_rs.is_valid(schema, answer)
    for provider in TAKEN:
        if sent := taken_by(provider, schema):
            assert_taken(provider, sent)
            assert jsonschema_rs.is_valid(sent, answer)


def many(count, part, required=True):
    schema = fields(**{f"f{n}": part for n in range(count)})
    return schema if required else schema | {"required": []}


def nested(levels):
    return fields(a=nested(levels - 1)) if levels else TEXT


DOUBLING = {f"d{n}": many(2, {"$ref": f"#/$defs/d{n + 1}", "title": "t"}) for n in range(40)}


@pytest.mark.parametrize(
    ("schema", "enforced_by"),
    [
        (Home, "openai anthropic gemini-batch"),
        (Odd, "openai anthropic gemini-batch"),
        (Tree, "openai"),
        (Loose, ""),
        (fields(a={"$ref": "#", "description": "Again."}), "openai"),
        (fields(a={"type": "array"}), ""),
        (fields(a={"type": "string", "anyOf": [{"const": "a"}]}), "openai anthropic gemini-batch"),
        ({"type": "array", "items": TEXT}, "anthropic gemini-batch"),
        (many(16, {"type": ["string", "null"]}), "openai anthropic gemini-batch"),
        (many(17, {"type": ["string", "null"]}), "openai gemini-batch"),
        (many(24, TEXT, required=False), "anthropic gemini-batch"),
        (many(25, TEXT, required=False), "gemini-batch"),
        (nested(10), "openai anthropic gemini-batch"),
        (nested(11), "anthropic gemini-batch"),
        (fields(a={"enum": [*map(str, range(1001))]}), "anthropic gemini-batch"),
        (fields(a={"$ref": "#/$defs/d0"}) | {"$defs": DOUBLING | {"d40": TEXT}}, ""),
        (fields(a={"$ref": "#/nowhere"}), ""),
    ],
)
def test_who_enforces_what(schema, enforced_by):
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    for provider in ("openai", "anthropic", "gemini-batch"):
        sent = taken_by(provider, schema)
        assert bool(sent) == (provider in enforced_by.split()), provider
        if sent:
            assert_taken(provider, sent)


@pytest.mark.parametrize("model", [Cat, Dog, Home, Tree])
def test_the_sdks_would_send_the_same(model):
    from anthropic import transform_schema
    from openai.lib._pydantic import to_strict_json_schema

    schema, theirs = model.model_json_schema(), to_strict_json_schema(model)
    if model is not Tree:  # which the SDK sends, and the API rejects
        assert taken_by("anthropic", schema) == transform_schema(schema)
    ours = json.loads(json.dumps(taken_by("openai", schema)))
    if model is Home:
        del theirs["properties"]["pet"]["discriminator"], ours["properties"]["pet"]["description"]
    used = {name: part for name, part in theirs.pop("$defs", {}).items() if name != "Mood"}
    assert (ours.pop("$defs", {}), ours) == (used, theirs)


@pytest.mark.parametrize("model", [Cat, Dog])
def test_geminis_batch_api_gets_what_its_sdk_would_send(model):
    from google.genai import _transformers, types

    _, body = gemini.encode(asking_for(model.model_json_schema()), Send(), Traits())
    config = gemini.for_batch(body)["generationConfig"]
    assert config.keys() == {"responseMimeType", "responseSchema"}
    ours, theirs = types.Schema(**config["responseSchema"]), _transformers.t_schema(None, model)
    if model is Cat:
        theirs.properties["mood"].description = "Today's."  # which it loses
    assert ours == theirs


def test_geminis_batch_api_is_told_in_words_what_it_cannot_enforce():
    request = asking_for(Tree.model_json_schema())
    body = gemini.for_batch(gemini.encode(request, Send(), Traits())[1])
    assert body["generationConfig"] == {"responseMimeType": "application/json"}
    assert '"children"' in body["systemInstruction"]["parts"][0]["text"]
    assert "recursive" in unenforced(request, Endpoint("gemini"), "batch")
    assert unenforced(request, Endpoint("gemini")) is None


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_openai_is_asked_to_be_strict_wherever_it_can(protocol):
    def sent(request, dialect="openai"):
        _, body = protocol_named(protocol).encode(request, Send(), Traits(dialect=dialect))
        form = body.get("response_format", {}).get("json_schema") or body["text"]["format"]
        return form["strict"], form["schema"]

    odd, listed = Odd.model_json_schema(), fields(a={"type": "array"})
    assert sent(asking_for(odd)) == (True, taken_by("openai", odd))
    assert sent(asking_for(odd), "vllm") == (False, odd)
    assert sent(asking_for(listed)) == (False, listed)
    _, tuned = sent(asking_for(fields(a=TEXT | {"pattern": "a"}), "ft:gpt-4o:x"))
    assert tuned == fields(a=TEXT | {"description": "{pattern: a}"})
    own = asking_for(odd)
    own["response_format"]["json_schema"]["name"] = "mine"
    assert sent(own) == (False, odd)


def test_groq_gets_a_schema_neither_in_a_stream_nor_beside_tools():
    request, traits = asking_for(fields(a=TEXT)), Traits(dialect="groq")
    assert chat.encode(request, Send(), traits)[1] == request
    tools = [{"type": "function", "function": {"name": "f"}}]
    _, body = chat.encode(request | {"tools": tools}, Send(), traits)
    assert (body["stream"], "response_format" in body) == (True, False)
    assert "JSON Schema" in body["messages"][0]["content"]
