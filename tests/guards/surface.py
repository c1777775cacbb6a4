"""The public surface of whichever batchrunner is imported, as one fact to a line.

An addition makes new lines and leaves the old ones, so a later version must only keep them all.
Where an addition would break a program, such as a new required argument, one line lists the whole.
"""

import asyncio
import inspect
import io
import json
import re
from hashlib import sha256
from pathlib import Path
from typing import get_args, get_type_hints

import click
import msgspec
import openpyxl
import pyarrow.parquet
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

import batchrunner
from batchrunner.cli import cli
from batchrunner.core.job import Policy, Status
from batchrunner.web.server import application
from tests.support.provider import Say, error

_PROTOCOLS = {f"__{name}__" for name in "enter exit aenter aexit iter aiter await".split()}


def facts(project, provider):
    yield from _names()
    yield from _command("batchrunner", cli)
    yield from _stored_meanings()
    yield from _exit_statuses(project, provider)  # which leaves the jobs that the rest look at
    yield from _columns(project)
    with batchrunner.Queue(project.db) as queue:
        yield from _exports(queue)
        yield from _routes(queue)
        yield from asyncio.run(_metrics(queue))


def _names():
    for name in batchrunner.__all__:
        yield f"name {name}"
        kind = getattr(batchrunner, name)
        if not isinstance(kind, type):
            yield from _signature(name, kind) if callable(kind) else ()
            continue
        for base in kind.__mro__[1:]:
            if issubclass(base, Exception | dict):
                yield f"name {name} is a {base.__name__}"
        for field, hint in get_type_hints(kind).items():
            yield f"field {name}.{field}: {_bare(hint)}"
        for member, value in inspect.getmembers(kind):
            if not member.startswith("_") or member in _PROTOCOLS:
                yield from _member(f"{name}.{member}", value)
    yield from _signature("Queue", batchrunner.Queue)
    yield from (f"field InputError.{name}" for name in vars(batchrunner.InputError([], 0, "")))


def _bare(hint):
    """A type without its modules, which are private."""
    return re.sub(r"\w+\.(?=\w)", "", inspect.formatannotation(hint))


def _member(name, value):
    if isinstance(value, property):
        yield f"property {name}"
    elif inspect.isfunction(value):
        yield from _signature(name, value)


def _signature(name, function):
    required = []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"call {name} takes {parameter.kind.description} arguments"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"call {name} takes {parameter.name} in place {place}"
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            yield f"call {name} takes {parameter.name}={parameter.default!r}"
    yield f"call {name} requires {required}"


def _command(path, command):
    yield f"command {path} requires {[p.name for p in command.params if p.required]}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for place, argument in enumerate(arguments, 1):
        yield f"command {path} takes {'many' if argument.nargs < 0 else 'one'} in place {place}"
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for spelling in (*option.opts, *option.secondary_opts):
            flag = f"flag {path} {spelling}"
            yield f"{flag} takes {'no' if option.is_flag else 'a'} value"
            yield from (f"{flag} takes {choice}" for choice in getattr(option.type, "choices", ()))
            if option.multiple:
                yield f"{flag} repeats"
            if isinstance(option.default, str | int | float) and option.default:
                yield f"{flag} is {option.default} by default"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def _stored_meanings():
    """A stored policy leaves out its defaults, so a new default changes jobs already queued."""
    for name, value in msgspec.structs.asdict(Policy()).items():
        yield f"default {name} = {sorted(value) if isinstance(value, tuple) else value!r}"
    yield f"statuses {sorted(get_args(Status))}"
    for path in sorted(Path(batchrunner.__file__).parents[1].glob("migrations/versions/*.py")):
        yield f"migration {path.name} has the digest {sha256(path.read_bytes()).hexdigest()[:16]}"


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
        yield f"exit {process.returncode} after {case}"


def _columns(project):
    for view in ("results", "calls"):
        for place, name, *_ in project.sql(f"PRAGMA table_info({view})"):
            yield f"column {view}.{name} in place {place + 1}"


def _exports(queue):
    """A table's header is one fact: a new column may appear only where its feature is used."""

    def exported(format, batch):
        stream = io.BytesIO()
        queue.export(stream, batch, format=format)
        return io.BytesIO(stream.getvalue())

    for batch, case in (("done", "with an input column"), ("flawed", "with none")):
        yield f"export csv {case}: {exported('csv', batch).readline().decode().strip()}"
    sheet = openpyxl.load_workbook(exported("xlsx", "done")).active
    yield f"export xlsx: {','.join(next(sheet.values))}"
    schema = pyarrow.parquet.read_schema(exported("parquet", "done"))
    yield f"export parquet: {', '.join(f'{field.name} {field.type}' for field in schema)}"
    for place, key in enumerate(json.loads(exported("jsonl", "done").readline()), 1):
        yield f"export jsonl has {key} in place {place}"
    for line in exported("openai", "done"):
        yield from (f"export openai has {path}" for path in _paths(json.loads(line)))


def _paths(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _paths(inner, f"{path}.{key}")


def _routes(queue):
    for route in application(queue, token="secret").router.routes():
        yield f"route {route.method} {route.resource.canonical}"


async def _metrics(queue):
    async with TestClient(TestServer(application(queue))) as client:
        text = await (await client.get("/metrics")).text()
    return [
        f"metric {sample.name} is a {family.type} by {sorted(sample.labels)}"
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]
