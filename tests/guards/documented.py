"""What a program can use of whichever batchrunner is imported, as one fact to a line.

Each fact comes with the words by which the docs would show it. A release promises only those that
its user docs have, and a later version must keep them all.
"""

import inspect
import io
import json
import re
from typing import get_args, get_type_hints

import click

import batchrunner
from batchrunner.cli import cli
from batchrunner.core.endpoint import Endpoint
from batchrunner.core.job import Policy, Reason, Status
from batchrunner.web.server import application
from tests.support.provider import Say, error


def promised(project, provider, root):
    """The facts that the user docs in `root` show in code."""
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages if page.stem != "architecture")
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    shown = set(re.findall(r"[\w/-]+", code))
    return [fact for words, fact in facts(project, provider) if shown.issuperset(words)]


def facts(project, provider):
    yield from _names()
    yield from _command([], cli)
    yield (), f"the statuses are {sorted(get_args(Status))}"
    reasons = (word for one in get_args(Reason) for word in get_args(one) or [one])
    yield from (([name], f"reason {name}") for name in reasons)
    yield from (([name], f"setting {name}") for name in Policy.__struct_fields__)
    yield from (([name], f"an endpoint takes {name}") for name in Endpoint.__struct_fields__)
    yield from _exit_statuses(project, provider)  # which leaves the jobs that the rest look at
    for view in ("results", "calls"):
        for _, name, *_ in project.sql(f"PRAGMA table_info({view})"):
            yield [name], f"column {view}.{name}"
    with batchrunner.Queue(project.db) as queue:
        yield from _exports(queue)
        for route in application(queue, token="secret").router.routes():
            yield [route.resource.canonical], f"route {route.method} {route.resource.canonical}"


def _names():
    for name in batchrunner.__all__:
        yield [name], f"name {name}"
        kind = getattr(batchrunner, name)
        yield from (([name, field], f"field {name}.{field}") for field in get_type_hints(kind))
        for member, value in inspect.getmembers(kind, inspect.isfunction):
            if not member.startswith("_"):
                yield from _signature([name, member], value)


def _signature(names, function):
    name, parameters = ".".join(names), list(inspect.signature(function).parameters.values())[1:]
    required = [one.name for one in parameters if one.default is one.empty and "*" not in str(one)]
    yield names, f"{name} requires {required}"
    for place, one in enumerate(parameters, 1):
        if one.kind == one.POSITIONAL_OR_KEYWORD:
            yield names, f"{name} takes {one.name} in place {place}"
        elif one.kind == one.KEYWORD_ONLY:
            yield [*names, one.name], f"{name} takes {one.name}"


def _command(words, command):
    path = " ".join(["batchrunner", *words])
    yield words, f"{path} requires {[one.name for one in command.params if one.required]}"
    for option in (one for one in command.params if isinstance(one, click.Option)):
        for spelling in option.opts:
            yield [spelling], f"{path} {spelling} takes {'no' if option.is_flag else 'a'} value"
            for choice in getattr(option.type, "choices", ()):
                yield [spelling, choice], f"{path} {spelling} takes {choice}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command([*words, name], inner)


def _exit_statuses(project, provider):
    provider.script("refused", Say("", "refused", refusal="No."))
    provider.script("failed", error(500))
    project.write("batchrunner.toml", "[prices.m]\ninput = 1.0\noutput = 4.0\n")
    project.write("done.jsonl", [{"prompt": "fine", "topic": "t"}, {"prompt": "refused"}])
    project.write("flawed.jsonl", [{"prompt": "failed"}])
    project.write("left.jsonl", [{"prompt": "failed"}, {"prompt": "never sent"}])
    project.write("bad.jsonl", [{"prompt": ""}])
    for case, arguments in {
        "a success and a refusal": "submit done.jsonl --run",
        "a failed job": "submit flawed.jsonl --run",
        "a failed job and one still queued": "submit left.jsonl --run --limit 1",
        "bad input": "submit bad.jsonl",
        "an unknown flag": "status --no-such-flag",
        "a file that is no database": "status --db done.jsonl",
    }.items():
        process = project.spawn(*arguments.split())
        process.communicate()
        yield (), f"exit {process.returncode} after {case}"


def _exports(queue):
    """A table's header is one fact: a new column may appear only where its feature is used."""

    def first_line(format):
        queue.export(stream := io.BytesIO(), "done", format=format)
        return stream.getvalue().decode().splitlines()[0]

    yield (), f"a CSV export has {first_line('csv')}"
    yield from (([key], f"a JSONL export has {key}") for key in json.loads(first_line("jsonl")))
