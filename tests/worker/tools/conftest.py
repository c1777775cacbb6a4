import sys
import textwrap
from importlib import import_module

import pytest


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Write `mine.py`, and a config that names its functions. Returns a getter of the module."""
    monkeypatch.setattr(sys, "path", sys.path[:])

    def write(source, *, tools=(), checks=(), options=""):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        tables = [f"tools.{name}" for name in tools] + [f"checks.{name}" for name in checks]
        (tmp_path / "batchrunner.toml").write_text(
            "".join(f'[{t}]\nfunction = "mine:{t.split(".")[1]}"\n{options}\n' for t in tables)
        )
        return lambda: import_module("mine")

    yield write
    sys.modules.pop("mine", None)
