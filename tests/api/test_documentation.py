import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run_as_written(provider, capsys):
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
        "{'succeeded': 2}",
        "['finished']",
        "2 []",
    ]
    assert list(names["frame"]["region"]) == ["north", "north"]
