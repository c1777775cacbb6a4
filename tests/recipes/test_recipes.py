"""The tasks of docs/recipes.md, run by a shell from the page's own text."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.batch_provider import BatchProvider
from tests.support.project import COMMAND

ROOT = Path(__file__).parents[2]
SECTIONS = (ROOT / "docs" / "recipes.md").read_text().split("\n## ")[1:]


@pytest.fixture(autouse=True)
def checkout(db, monkeypatch):
    shutil.copytree(ROOT / "jobs", "jobs")
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)


def block(title, language):
    (section,) = (text for text in SECTIONS if text.startswith(title))
    (code,) = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return code


def follow(title, status=0):
    done = subprocess.run(["sh", "-ec", block(title, "sh")], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stdout


def table(name, *columns):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def route(seen):
    """Knows billing, and shipping only when it is told what that is."""
    rule, _, ticket = re.split(r"(ticket:|product\?) (?=[A-Z])", seen.prompt)
    ships = "delivery" in rule and re.search("parcel|courier", ticket)
    team = "billing" if re.search("charged|invoice", ticket) else "shipping" if ships else "product"
    return json.dumps({"team": team})


def test_label_a_spreadsheet(provider):
    provider.default = route
    assert "4 of 6" in follow("Label")
    teams = ["billing", "product", "product"] * 2
    assert table("teams.csv", "custom_id", "team") == [(f"t{n}", t) for n, t in enumerate(teams, 1)]
    assert len(provider.seen) == 6


def test_choose_between_two_prompts(provider):
    provider.default = route
    printed = follow("Choose")
    assert re.search(r"terse .* 4 of 6 .*\nguided .* 6 of 6", printed)
    assert re.findall(r"^t\d", printed, re.MULTILINE) == ["t2", "t5"]


def test_generate_answer_and_grade(provider):
    def model(seen):
        if topic := re.match(r"Ask 3 questions on (\w+)", seen.prompt):
            return json.dumps({"questions": [f"{word} {topic[1]}?" for word in ("Why", "How")]})
        if seen.prompt.startswith("Grade"):
            return json.dumps({"grade": 9 if "Answer: On Why" in seen.prompt else 3})
        return f"On {seen.prompt}"

    provider.default = model
    follow("Generate")
    assert table("graded.csv", "topic", "item", "input_output", "grade") == [
        (topic, f"{word} {topic}?", f"On {word} {topic}?", grade)
        for topic in ("tides", "sourdough")
        for word, grade in (("Why", "9"), ("How", "3"))
    ]
    first = json.loads(Path("train.jsonl").read_text().splitlines()[0])
    assert [message["content"] for message in first["messages"]] == ["Why tides?", "On Why tides?"]


def test_translate_a_folder(provider):
    provider.default = lambda seen: seen.prompt.partition("translation. ")[2].upper()
    follow("Translate")
    long = " ".join(f"Step {n}." for n in range(1200))
    Path("jobs/manual/start.md").write_text(long)
    follow("Translate")
    assert Path("manual-fr/start.md").read_text() == long.upper()
    assert Path("manual-fr/care/descaling.md").read_text().startswith("# DESCALING")
    names = {path.name for path in Path("manual-fr").iterdir()}
    assert names == {"care", "start.md", "start.md.bak"}
    assert sum("Descaling" in seen.prompt for seen in provider.seen) == 1


def test_mt_bench(provider):
    def model(seen):
        if seen.prompt.startswith("Grade"):
            return '{"grade": 7}'
        return f"Reply {len(seen.body['messages'])}."

    provider.default = model
    follow("MT-Bench")
    assert table("judged.csv", "category", "grade") == [("writing", "7"), ("math", "7")]
    (judged,) = (s.prompt for s in provider.seen if re.match("(?s)Grade.*umbrella", s.prompt))
    assert re.findall("(?:User|Assistant): (.*)", judged) == [
        "Write a notice for a lost umbrella.",
        "Reply 1.",
        "Now cut it to ten words.",
        "Reply 3.",
    ]


@pytest.fixture
def batch_api(monkeypatch):
    server = BatchProvider()
    monkeypatch.setenv("KEY", "test-key-123")
    yield server
    server.close()


def test_a_nightly_job(batch_api, queue):
    # At this price an upload's one line may cost $15, so the cap of $20 has room for one.
    Path("batchrunner.toml").write_text(
        f'[endpoints.default]\nbase_url = "{batch_api.url}"\nmodel = "m"\ndialect = "openai"\n'
        f'api_key_env = "KEY"\n[prices.m]\ninput = 0\noutput = 300000\n{block("A nightly", "toml")}'
    )
    batch_api.default, batch_api.running = "word" * 50, False
    Path("inbox.csv").write_text("id,text\n1,Monday\n")
    follow("A nightly", status=5)

    batch_api.running = True
    batch_api.look(*batch_api.batches)
    Path("inbox.csv").write_text("")
    follow("A nightly")
    assert table("summaries.csv", "output", "cost_usd") == [("word" * 50, "7.5")]

    Path("inbox.csv").write_text("id,text\n2,Wednesday\n")
    follow("A nightly", status=4)
    assert (len(batch_api.sold), batch_api.seen) == (1, [])
    assert queue.status().batches[0].statuses == {"succeeded": 1, "queued": 1}
