"""No change that a model could see gets an old answer, and no other change misses one."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchrunner.core.call import Reply, ToolCall, ToolResult
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols import protocol_named
from batchrunner.protocols.request_key import request_keys, server_of
from tests.support.provider import Provider, Say


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


def tools(parameters):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


def form(its_schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": its_schema}}


def user(content):
    return [{"role": "user", "content": content}]


def picture(data):
    return user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}])


def tool_turn(result):
    asked = Reply("tool_use", tool_calls=(ToolCall("1", "f", "{}"),))
    return (Turn("", asked, (ToolResult(result),)),)


# Some are named as the fields that do not count, since inside a schema they do.
SCHEMAS = [schema(*names) for names in ("ab", "ba", "a", ["cache_control"], ["stream"], [])]
TEXTS = st.text('ab "', min_size=1, max_size=2)
PARTS = {
    "model": TEXTS,
    "messages": TEXTS.map(user)
    | st.sampled_from(["QQ==", "Qg=="]).map(picture)
    | TEXTS.map(lambda text: [{"role": "system", "content": text}, *user("a")]),
    "temperature": st.sampled_from([None, 0, 0.5]),
    "stop": st.none() | st.lists(TEXTS, min_size=1, max_size=2),
    "tools": st.none() | st.sampled_from(SCHEMAS).map(tools),
    "response_format": st.none() | st.sampled_from(SCHEMAS).map(form),
    "body": st.none() | st.fixed_dictionaries({"guided_json": st.sampled_from(SCHEMAS)}),
    "limit": st.sampled_from([None, 10, 11]),
    "turns": st.just(())
    | TEXTS.map(tool_turn)
    | st.builds(lambda text, said: (Turn(text, Reply("finished"), said=said),), TEXTS, TEXTS),
    "protocol": st.sampled_from(["chat", "responses", "anthropic", "gemini"]),
    "url": st.sampled_from(["http://one/v1", "http://two/v1", "http://one/v2"]),
    "sample": st.sampled_from([1, 2, 12]),
}


@dataclass
class Asked:
    parts: dict

    def __post_init__(self):
        parts = dict(self.parts)
        self.send = Send("first", parts.pop("limit"), parts.pop("turns"))
        self.endpoint = Endpoint(protocol=parts.pop("protocol"), base_url=parts.pop("url"))
        self.sample = parts.pop("sample")
        self.request = {name: value for name, value in parts.items() if value is not None}

    def key(self):
        return request_keys([server_of(self.endpoint)], self.request, self.send, f"m#{self.sample}")

    def on_the_wire(self):
        request = self.request
        if self.endpoint.protocol == "responses":  # which has no stop sequences
            request = {name: value for name, value in request.items() if name != "stop"}
        sent = protocol_named(self.endpoint.protocol).encode(request, self.send, Traits())
        return repr((self.endpoint.base_url, sent, self.sample))


@settings(max_examples=100)
@given(st.fixed_dictionaries(PARTS), st.fixed_dictionaries(PARTS))
def test_no_change_to_a_request_gets_its_key(one, other):
    before = Asked(one)
    for name, value in other.items():
        after = Asked(one | {name: value})
        if after.on_the_wire() != before.on_the_wire():
            assert after.key() != before.key(), name


def test_stored_keys_stay_valid():
    """A key of another form would find no answer that an earlier release has stored."""
    request = {"model": "m", "messages": user("Hi"), "tools": tools(schema("a"))}
    server = server_of(Endpoint(base_url="http://one/v1"))
    assert request_keys([server], request, Send("turn", 5, tool_turn("7")), "") == [
        "316c27cbefb5d6945e68"
    ]


def test_marks_and_the_order_of_parameters_do_not_count():
    def key(**request):
        return request_keys([b""], request, Send(), "")

    text, mark = {"type": "text", "text": "Hi"}, {"cache_control": {"type": "ephemeral"}}
    plain = key(model="m", messages=user([text]), body={"top_k": 1, "min_p": 0})
    assert plain == key(
        body={"min_p": 0, "top_k": 1, "cache_prompt": True},
        messages=[{"content": [text | mark], "role": "user"}],
        model="m",
        prompt_cache_key="a",
        service_tier="flex",
    )


@pytest.fixture
def elsewhere():
    other = Provider()
    yield other
    other.close()


def test_a_server_is_known_by_its_url(ask, project, provider, elsewhere):
    project.write(
        "batchrunner.toml",
        f'[endpoints.alias]\nbase_url = "{provider.url}/"\nstream = false\n'
        f'[endpoints.other]\nbase_url = "{elsewhere.url}"\n'
        f'[endpoints.both]\nbase_url = ["{elsewhere.url}", "{provider.url}"]\n',
    )
    ask("ab", "first")

    assert ask("a", "alias", endpoint="alias", cache_prompt=True, reuse=True) == 0
    assert (ask("b", "both", endpoint="both", reuse=True), len(elsewhere.seen)) == (0, 0)
    assert (ask("a", "other", endpoint="other", reuse=True), len(elsewhere.seen)) == (0, 1)


def test_what_submit_reads_from_files_and_functions_counts(ask, project, provider):
    provider.default = lambda seen: Say('{"a": "", "b": ""}')
    project.write(
        "batchrunner.toml", '[tools.f]\nfunction = "kit:f"\n[tools.g]\nfunction = "kit:g"\n'
    )
    project.write("kit.py", "def f(a: int): ...\ndef g(a: str): ...\n")
    row = {"id": 1, "prompt": "a", "file": "dot.gif"}
    base = {"attach_field": "file", "schema": schema(*"ab"), "use_tools": ["f"], "reuse": True}
    project.write("dot.gif", "GIF89a one")

    assert [ask([row], batch, **base) for batch in ("first", "same")] == [1, 0]
    assert ask([row], "order", **base | {"schema": schema(*"ba")}) == 1
    assert ask([row], "tool", **base | {"use_tools": ["g"]}) == 1
    project.write("dot.gif", "GIF89a two")
    assert ask([row], "picture", **base) == 1
