from pathlib import Path

import pytest

from batchrunner import Queue, UsageError
from tests.support.provider import Say

SOURCE = """
    import socket
    def fine(text: str): return True
    def opaque(connection: socket.socket): pass
    def positional(a, /): pass
    def two(text, more): pass
    number = 5
"""
TOOLS = ["fine", "opaque", "positional", "number", "absent"]
OWN_TOOL = {"type": "function", "function": {"name": "fine"}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_tools": ["nope"]}, r"unknown tool 'nope': add \[tools.nope\]"),
        ({"use_tools": ["absent"]}, "cannot import mine:absent"),
        ({"use_tools": ["number"]}, "is not a function"),
        ({"use_tools": ["opaque"]}, "cannot make a schema"),
        ({"use_tools": ["positional"]}, "can be named"),
        ({"use_tools": ["fine"], "tools": [OWN_TOOL]}, "both tools and use_tools"),
        ({"checks": [{"function": "fine"}]}, "unknown check 'fine'"),
        ({"checks": [{"function": "two"}]}, "must take one argument"),
        ({"confidence": {"function": "nope", "min": 1}}, "unknown check 'nope'"),
        ({"checks": [{"pattern": "("}]}, "bad pattern"),
        ({"checks": [{"json_schema": {"type": "nope"}}]}, "bad JSON schema at /type"),
        ({"checks": [{"json_schema": {"$ref": "#/$defs/gone"}}]}, "bad JSON schema"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}},
            "bad JSON",
        ),
    ],
)
@pytest.mark.no_tables
def test_submit_refuses_as_a_setting_and_in_a_row(queue, provider, define, settings, message):
    define(SOURCE, tools=TOOLS, checks=["two"])
    with pytest.raises(UsageError, match=message):
        queue.submit([{"prompt": "p"}], **settings)
    with pytest.raises(UsageError, match=message):
        queue.submit([{"prompt": "good"}, {"prompt": "p", **settings}])
    assert not Path("batchrunner.db").exists()


def test_a_schema_reaches_for_no_server_or_file(queue, provider, tmp_path):
    (tmp_path / "part.json").write_text("{}")
    for uri in (f"{provider.url}/part.json", (tmp_path / "part.json").as_uri()):
        for key in ("$ref", "$schema"):
            with pytest.raises(UsageError, match="bad JSON schema"):
                queue.submit([{"prompt": "p"}], schema={key: uri})
    assert provider.listings == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "unknown tool 'fine'"),
        ('[tools.fine]\nfunction = "broken:fine"', "SyntaxError"),
        ('[tools.fine]\nfunction = "json:fine"', "another module is already named 'json'"),
    ],
)
def test_run_refuses_before_any_call(queue, provider, define, config, message):
    define(SOURCE, tools=["fine"])
    queue.submit([{"prompt": "plain"}, {"prompt": "p", "use_tools": ["fine"]}])
    Path("elsewhere").mkdir()
    Path("elsewhere/broken.py").write_text("def")
    Path("elsewhere/json.py").write_text("def fine(): pass")
    Path("elsewhere/config.toml").write_text(config)
    with Queue(config="elsewhere/config.toml") as other, pytest.raises(UsageError, match=message):
        other.run()
    assert provider.seen == []
    assert queue.status().batches[0].statuses == {"queued": 2}


def test_two_configs_may_each_have_a_module_of_one_name(db, provider, define):
    provider.default = Say("OK")
    for name, verdict in (("one", True), ("other", False)):
        Path(name).mkdir()
        Path(name, "mine.py").write_text(f"def check(text): return {verdict}")
        Path(name, "config.toml").write_text('[checks.check]\nfunction = "mine:check"')
        with Queue(config=f"{name}/config.toml") as queue:
            queue.submit([{"prompt": "p"}], batch=name, checks=[{"function": "check"}])
            assert queue.run(name).statuses == {"succeeded" if verdict else "failed": 1}
