"""The folders in jobs/ that have functions, run by the commands that their configs give."""

import csv
import json
import re
import shutil
from pathlib import Path

from tests.support.provider import Say

JOBS = Path(__file__).parents[2] / "jobs"


def copy(name, project):
    """Return the example's prompts, and the arguments of its commands."""
    shutil.copytree(JOBS / name, project.folder, dirs_exist_ok=True)
    (jobs,) = project.folder.glob("*.jsonl")
    prompts = [json.loads(line)["prompt"] for line in jobs.read_text().splitlines()]
    commands = re.findall(r"^#.* batchrunner (.*)", Path("batchrunner.toml").read_text(), re.M)
    return prompts, [command.split() for command in commands]


def test_tool_loop(project, provider):
    def asks(name, **arguments):
        return Say("", "tool_use", tool_calls=[(name, json.dumps(arguments))])

    def repeats(seen):
        return Say(seen.body["messages"][-1]["content"])

    (hinges, parcel, sold_out), (submit,) = copy("tool-loop", project)
    provider.script(hinges, asks("stock", part="hinges"), asks("stock", part="hinge"), repeats)
    provider.script(parcel, asks("shipping", grams=1500, speed="express"), repeats)
    provider.script(sold_out, asks("stock", part="bracket"), repeats)

    project.cli(*submit)

    assert project.sql("select output from results order by position") == [
        ('{"in_stock":35,"grams":120}',),
        ("10.5",),
        ('{"in_stock":0,"grams":300}',),
    ]


def test_extraction(project, provider):
    prompts, (submit, review, export) = copy("extraction", project)
    invoice = {"supplier": "S", "date": "2024-03-03", "total": 96, "currency": "GBP"}
    changes = [{}, {"date": "2024-02-30"}, {"date": None, "confidence": 0.3}]
    for prompt, change in zip(prompts, changes, strict=True):
        provider.script(prompt, json.dumps(invoice | {"confidence": 0.9} | change))

    project.cli(*submit, status=3)
    assert "smudged" in project.cli(*review).stdout
    project.cli(*export)

    rows = csv.DictReader(Path("invoices.csv").read_text("utf-8-sig").splitlines())
    assert [(row["source"], row["total"], row["reason"]) for row in rows] == [
        ("email", "96", "finished"),
        ("email", "", "check_failed"),
        ("scan", "", "low_confidence"),
    ]
