import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest

from batchrunner.cli import cli, values

DOCS = Path(__file__).parents[2] / "docs" / "commands.md"


def commands(group=cli, path=()):
    yield path, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@pytest.mark.parametrize(("path", "command"), [*commands()], ids=lambda x: getattr(x, "name", ""))
def test_help_has_an_example_and_the_manual_has_every_flag(path, command):
    text = command.get_help(click.Context(command))
    assert " ".join(["batchrunner", *path]) in text.partition("Examples:")[2]
    flags = {flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"}
    assert flags - set(re.findall(r"-[\w-]+", DOCS.read_text())) == set()


def test_help_imports_nothing_heavy():
    script = (
        "import atexit, sys; from batchrunner.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    loaded = set(done.stderr.split())
    assert "Commands:" in done.stdout
    assert "click" in loaded
    assert not loaded & {"msgspec", "sqlalchemy", "aiohttp", "structlog", "asyncio", "logging"}


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "90s": 90,
        ".5": 0.5,
        "10M": 600,
        "1.5h": 5400,
        "1h 30m": 5400,
        "7d": 604800,
    }.items(),
)
def test_durations(text, seconds):
    assert values.DURATION(text) == seconds


def test_a_time_is_a_date_or_a_duration():
    assert values.MOMENT("2030-01-31T09:00+02:00") == datetime(2030, 1, 31, 7, tzinfo=UTC)
    assert values.MOMENT("2030-01-31") == datetime(2030, 1, 31).astimezone()
    before = datetime.now(UTC)
    assert before <= values.MOMENT("2h") + timedelta(hours=2) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("text", "value"),
    {"k=0.9": 0.9, "k=low": "low", 'k="1"': "1", "k=true": True, 'k=["a=b"]': ["a=b"]}.items(),
)
def test_a_setting_is_json_or_a_bare_word(text, value):
    assert values.SETTING(text) == ("k", value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((values.DURATION, text) for text in ["", "-1", "nan", "5 weeks", "1,5h"]),
        *((values.NUMBER, text) for text in ["nan", "inf", "1e999", "0,5"]),
        *((values.MOMENT, text) for text in ["yesterday", "2030-13-01", "9" * 30 + "d"]),
        *(
            (values.SETTING, text)
            for text in ["k", "=1", "k=", "k={", "k=[NaN]", "k=" + "[" * 9999]
        ),
        (values.AGE, "30"),
        (values.NAME, ""),
        (values.TEXT, "caf\udce9"),
        (values.TEXT_FILE, "missing.txt"),
        (values.TEXT_FILE, "."),
    ],
    ids=lambda value: ascii(getattr(value, "name", value)[:20]),
)
def test_a_bad_value_is_refused(kind, text):
    with pytest.raises(click.BadParameter):
        kind(text)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--limit 5", "--limit needs --run"),
        ("--run --lease 0", "--lease must be"),
        ("--run -o missing/out.csv", "missing"),
        ("--run -o ./jobs.jsonl", "would overwrite the input"),
        ("--schema jobs.jsonl", "jobs.jsonl is not JSON"),
        ("--system a --system-file jobs.jsonl", "not both"),
        ("--set dry_run=true", "not a setting"),
        ("--max-tokens 5 --set max_tokens=6", "set twice"),
        ("--db=", "it is empty"),
    ],
)
@pytest.mark.no_tables
def test_a_bad_flag_queues_nothing(project, provider, flags, cause):
    jobs = project.write("jobs.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    assert cause in project.cli("submit", jobs, *flags.split(), status=2).stderr
    assert not Path(project.db).exists()


@pytest.mark.parametrize(
    "line", ["review approve", "review discard --batch b", "cancel", "cancel b --all"]
)
def test_acting_on_every_job_must_be_asked_for(project, line):
    assert "--all" in project.cli(*line.split(), status=2).stderr


@pytest.mark.parametrize("line", ["--log-format json nope", "run --nope --log-format=JSON"])
def test_a_usage_error_is_json_too(project, line):
    event = json.loads(project.cli(*line.split(), status=2).stderr)
    assert event["level"] == "error"
    assert "nope" in event["message"]


def test_the_shell_completes_commands_and_batches(project, queue, provider):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return project.cli(env={"_BATCHRUNNER_COMPLETE": "bash_complete", **words}).stdout.split()

    queue.submit([{"prompt": "a"}], batch="reviews")
    assert complete("batchrunner sta") == ["plain,status"]
    assert complete("batchrunner export re") == ["plain,reviews"]
