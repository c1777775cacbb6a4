"""Imports follow the table in docs/architecture.md, and never go round in a circle.

Every import counts, whether it is at the top, inside a function or only for the type checker.
"""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOP = "batchrunner"
OPEN_TO_ALL = "log"


@cache
def imports():
    """For each module of the package, the modules of the package that it imports."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / TOP).rglob("*.py")
    }
    return {name: set(_imported(file, files)) - {name} for name, file in files.items()}


def _imported(file, modules):
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            if source in modules:
                inner = (f"{source}.{alias.name}" for alias in node.names)
                yield from (name if name in modules else source for name in inner)


def layer_of(module):
    """The top package only gives out the API's names, and `__main__` only starts the command."""
    return {TOP: "api", f"{TOP}.__main__": "cli"}.get(module) or module.split(".")[1]


def table():
    """For each layer, those that it may use: the ones in its last cell, or all of the above."""
    allowed = {OPEN_TO_ALL: {"core"}}
    for line in (ROOT / "docs/architecture.md").read_text("utf-8").splitlines():
        if line.startswith(f"| `{TOP}/"):
            folders, *_, uses = line.strip("| ").split(" | ")
            used = set(re.findall(r"`(\w+)`", uses))
            if "above" in uses:
                used |= allowed.keys()
            allowed |= dict.fromkeys(re.findall(rf"`{TOP}/(\w+)", folders), used)
    return allowed


def test_the_table_has_every_layer_and_no_other():
    assert table().keys() == set(map(layer_of, imports()))


def test_a_layer_imports_only_what_the_table_allows():
    allowed = table()
    strays = [
        f"{module} imports {other}"
        for module, others in sorted(imports().items())
        for other in sorted(others)
        if layer_of(other) not in {OPEN_TO_ALL, layer_of(module), *allowed[layer_of(module)]}
    ]
    assert not strays, "\n".join(strays)


def test_no_modules_import_each_other():
    TopologicalSorter(imports()).prepare()  # its CycleError names the modules
