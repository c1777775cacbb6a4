import re
import shlex
from pathlib import Path

from batchrunner import Queue

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "python.md"
README = (ROOT / "README.md").read_text()


def test_the_readme_runs_as_written(project, provider, capsys):
    (project.folder / "jobs").symlink_to(ROOT / "jobs")
    provider.default = lambda seen: '{"stars": 4, "mood": "pleased"}'
    for command in re.findall(r"^batchrunner (.*)", README, re.MULTILINE):
        project.cli(*shlex.split(command))
    rows = project.sql(re.search(r'^sqlite3 \S+ "(.*)"', README, re.MULTILINE)[1])
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})

    assert {status for _, status, _, _ in rows} == {"succeeded"}
    assert ",4,pleased" in (project.folder / "rated.csv").read_text()
    assert capsys.readouterr().out.count("succeeded {") == 2


def test_the_examples_run_as_written(provider, capsys):
    provider.script("Name Latvia's capital.", '{"name": "Riga", "people": 600000}')
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(block, names)

    printed = capsys.readouterr().out.splitlines()
    assert printed[:2] == [f"{c} succeeded Answer to Describe {c}." for c in ("Oslo", "Riga")]
    assert "the prompt is empty" in printed[2]
    assert set(printed[3:23]) == {f"Answer to Spell {n}." for n in range(20)}
    assert printed[23:] == [
        "Answer to Name a river.",
        "{'succeeded': 1}",
        "['north', 'north']",
        "{'succeeded': 2}",
        "['finished']",
        "City(name='Riga', people=600000)",
        "1 of 1",
        "2 []",
    ]


def test_every_method_of_the_queue_is_described():
    text = PAGE.read_text()
    methods = [name for name in dir(Queue) if not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"[`.]{name}[`(]", text)] == []
