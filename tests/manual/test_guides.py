"""The README, the tutorial and the guides, run from their own text."""

import csv
import datetime
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.manual.reader import ROOT, Reader
from tests.support.batch_provider import BatchProvider
from tests.support.project import COMMAND
from tests.support.provider import Provider, Say, error

pytestmark = pytest.mark.no_tables

SKY = (
    "The sky is blue because the sun's rays scattered by the Earth's atmosphere, producing a range "
    "of colors that our eyes can perceive. The blue light is scattered",
    " in all directions, resulting in the scattered light that we see as the sky is blue.",
)


@pytest.fixture
def read(project, provider, monkeypatch):
    """Opens a page, in a copy of the checkout. The test must get to its last block."""
    shutil.copytree(ROOT / "jobs", "jobs")
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    pages = []
    yield lambda name: pages.append(Reader(name, monkeypatch)) or pages[-1]
    assert [block for page in pages for block in page.unread] == []


def table(name, *columns):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def labelled(field, label, chance=0.9):
    pieces = [(f'{{ "{field}": "', 0), (label, math.log(chance)), ('" }', 0)]
    return Say("".join(text for text, _ in pieces), logprobs=tuple(pieces))


def demo_model(seen):
    """Answers as SmolLM2 did, where a page shows that."""
    if "Review:" in seen.prompt:
        unsure = re.search("Boils|Bright|Two years|inside out", seen.prompt)
        mood = "negative" if re.search("snapped|Two years|inside out", seen.prompt) else "positive"
        return labelled("mood", mood, 0.3 if unsure else 0.5)
    if seen.limit is None:
        return "A whole answer."
    return Say(SKY[1]) if seen.so_far else Say(SKY[0], "output_limit")


def route(seen):
    """Knows billing, and shipping only if it is large or is told what that is."""
    ships = "delivery" in seen.prompt or seen.body["model"] == "large"
    if re.search("charged|invoice", seen.prompt):
        return labelled("team", "billing")
    if re.search("parcel|courier", seen.prompt):
        return labelled("team", "shipping") if ships else labelled("team", "product", 0.4)
    return labelled("team", "product")


def test_every_guide_is_run_here():
    source = Path(__file__).read_text()
    pages = [f"docs/guides/{page.name}" for page in (ROOT / "docs/guides").iterdir()]
    assert [page for page in pages if f'read("{page}")' not in source] == []


def test_readme(read, provider):
    provider.pose_as("llamacpp")
    provider.default = demo_model
    page = read("README.md")
    targets = re.findall(r"^make (\w+)", page.take("sh"), re.MULTILINE)
    assert "test" in targets
    assert set(targets) <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M))

    page.swaps["http://127.0.0.1:8080/v1"] = provider.url
    _install, export = page.take("sh").splitlines()  # tests/test_packaging.py installs it
    page.run(export.replace("my-model", "m"), 0)
    page.type(3, 0, 0)
    assert ("sky", "".join(SKY)) in table("answers.csv", "custom_id", "output")

    page.type(0)
    assert table("summaries.csv", "product", "status")[0] == ("kettle", "succeeded")


def test_tutorial(read, provider):
    provider.pose_as("llamacpp")
    provider.default = demo_model
    page = read("docs/tutorial.md")
    page.type(3)
    page.type(0, 0)
    page.type(0, 0)
    page.type(3, 0)
    page.type(0, 0)

    provider.seen.clear()
    page.type(0, 0, 0)
    assert len(provider.seen) == 2
    moods = "positive negative positive positive positive negative positive".split()
    assert table("moods.csv", "mood") == [(mood,) for mood in moods]


def test_label_a_table(read, provider):
    provider.default = route
    page = read("docs/guides/label.md")
    page.type(0)
    assert len(provider.seen) == 3

    page.type(0)
    teams = ["billing", "product", "product"] * 2
    assert table("teams.csv", "custom_id", "team") == [(f"t{n}", t) for n, t in enumerate(teams, 1)]
    assert len(provider.seen) == 6

    assert "4 of 6" in page.type(0)
    assert re.search(r"tickets .* 4 of 6 .*\nguided .* 6 of 6", page.type(0, 0))


def test_process_documents(read, provider):
    def model(seen):
        if seen.prompt.startswith("Translate"):
            return seen.prompt.partition("translation. ")[2].upper()
        if "Descaling" in seen.prompt:
            return Say("", "refused")
        steps = re.findall(r"Step \d+", seen.prompt)
        return ", ".join(steps) if seen.prompt.startswith("Merge") else steps[0]

    provider.default = model
    words = " ".join(f"w{n}" for n in range(580))  # two paragraphs of these fit in 6,000 characters
    steps = [f"Step {n}. {words}." for n in range(12)]
    source = Path("jobs/manual/start.md")
    source.write_text("\n\n".join(steps))
    page = read("docs/guides/documents.md")
    page.run(translate := page.take("sh"), 0)

    provider.seen.clear()
    source.write_text(source.read_text().replace("Step 5.", "Step 5, once more."))
    page.run(translate, 0)
    assert len(provider.seen) == 1
    assert Path("manual-fr/start.md").read_text() == source.read_text().upper()
    assert Path("manual-fr/care/descaling.md").read_text().startswith("# DESCALING")
    assert Path("manual-fr/start.md.bak").exists()

    page.type(0, 0)
    assert table("risks.csv", "custom_id", "output") == [("start.md", "Step 0, Step 4, Step 8")]


def test_chain_steps(read, provider):
    def model(seen):
        if topic := re.match(r"Ask 3 questions on (\w+)", seen.prompt):
            return json.dumps({"questions": [f"{word} {topic[1]}?" for word in ("Why", "How")]})
        if seen.prompt.startswith("Grade"):
            return json.dumps({"grade": 9 if "to Why" in seen.prompt else 3})
        return f"Reply {len(seen.body['messages'])} to {seen.prompt}"

    provider.default = model
    page = read("docs/guides/chain.md")
    page.type(0, 0, 0)
    assert table("graded.csv", "topic", "item", "input_output", "grade") == [
        (topic, f"{word} {topic}?", f"Reply 1 to {word} {topic}?", grade)
        for topic in ("tides", "sourdough")
        for word, grade in (("Why", "9"), ("How", "3"))
    ]

    page.type(0, 0)
    lines = map(json.loads, Path("train.jsonl").read_text().splitlines())
    assert [line["messages"][1]["content"] for line in lines] == ["How tides?", "How sourdough?"]

    page.type(0, 0)
    assert table("judged.csv", "category", "grade") == [("writing", "3"), ("math", "3")]
    (judged,) = (s.prompt for s in provider.seen if re.match("(?s)Grade.*umbrella", s.prompt))
    assert re.findall(r"(?:User|Assistant): (\w+ \w+)", judged) == [
        "Write a",
        "Reply 1",
        "Now cut",
        "Reply 3",
    ]


def test_when_the_input_changes(read, provider):
    page = read("docs/guides/changes.md")
    page.run(sync := page.take("sh"), 0)

    reviews = Path("jobs/reviews.csv")
    reviews.write_text(reviews.read_text().replace("snapped", "fell").partition("006,")[0])
    page.run(sync, 0)
    assert len(provider.seen) == 6 + 1
    assert [output for (output,) in table("rated.csv", "output")] == [
        f"Answer to Rate: {text}" for (text,) in table(reviews, "text")
    ]

    page.run(change := page.take("sh"), 0)
    page.run(change.replace(" from 1 to 5", ""), 0)
    assert len(provider.seen) == 6 + 1 + 5


def test_spend_less(read, provider, project, queue):
    page = read("docs/guides/spend-less.md")
    page.swaps["SmolLM2-135M-Instruct"] = "m"
    dry_run = page.take("sh")
    project.write("batchrunner.toml", page.take("toml"))
    assert "at most $0.0" in page.run(dry_run, 0)
    assert provider.seen == []

    page.type(0)
    page.type(0)
    assert len(provider.seen) == 6
    assert queue.status("priced").batches[0].budget

    provider.default = route
    page.type(0, 0)
    assert all(team == expected for team, expected in table("teams.csv", "team", "expected"))


def test_run_nightly(read, project, provider, queue):
    page = read("docs/guides/nightly.md")
    page.swaps["/srv/llm"] = project.folder
    follow_the_crontab(page.take("crontab"), project, provider)

    with closing(BatchProvider()) as batch_api:
        # At this price an upload's one line may cost $15, so the cap of $20 has room for one.
        project.write(
            "batchrunner.toml",
            f'[endpoints.default]\nbase_url = "{batch_api.url}"\ndialect = "openai"\n'
            'api_key_env = "LLM_API_KEY"\n[prices.m]\ninput = 0\noutput = 300000\n'
            + page.take("toml"),
        )
        batch_api.default, batch_api.running = "word" * 50, False
        project.write("inbox.csv", "id,text\n1,Monday\n")
        page.run(nightly := page.take("sh"), 0, 5)

        batch_api.running = True
        batch_api.look(*batch_api.batches)
        project.write("inbox.csv", "id,text\n2,Tuesday\n")
        page.run(nightly, 0, 4)
        assert table("summaries.csv", "output", "cost_usd") == [("word" * 50, "7.5"), ("", "")]
        assert (len(batch_api.sold), batch_api.seen) == (1, [])

    page.type(0)
    assert queue.status("nightly").batches[0].statuses == {"succeeded": 1, "queued": 1}


def follow_the_crontab(crontab, project, provider):
    def cron(line):
        """As cron would: by /bin/sh, elsewhere, with no environment."""
        command = ["/bin/sh", "-c", line.split(None, 5)[5]]
        done = subprocess.run(command, cwd="/", env={}, input="", capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    nightly, worker = crontab.splitlines()
    (project.folder / ".venv").symlink_to(sys.prefix)
    names = "LLM_BASE_URL", "LLM_API_KEY", "LLM_MODEL"
    project.write("env", "".join(f"export {name}={os.environ[name]}\n" for name in names))
    project.write("jobs.jsonl", [{"prompt": f"p{n}"} for n in range(3)])

    days = {datetime.date.today()}
    assert cron(nightly) == (0, "")
    days.add(datetime.date.today())

    provider.default = error(401)
    status, mail = cron(worker)
    assert (status, mail.count("did not accept the key")) == (4, 1)

    provider.default = "Fine."
    assert cron(worker) == (0, "")
    ((batch, status),) = project.sql("select distinct batch, status from results")
    assert status == "succeeded"
    assert batch in {f"nightly-{day}" for day in days}


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_run_on_many_machines(read, project, provider):
    page = read("docs/guides/many-machines.md")
    page.swaps["postgresql://llm@db.example.com/jobs"] = shlex.quote(project.db)
    page.type(0, 0)

    watch, status = page.take("sh"), page.take("sh")
    (service,) = re.findall(r"^ExecStart=(.*)", page.take("ini"), re.MULTILINE)
    workers = [project.spawn(*shlex.split(command)[1:]) for command in (watch, service)]
    project.wait_for("select count(*) from results where status = 'succeeded'", [(5,)])
    project.wait_for("select count(*) from batchrunner_workers", [(3,)])
    assert "5 of 5" in page.run(status, 0)
    for worker in workers:
        worker.terminate()
    assert [worker.wait() for worker in workers] == [0, 0]

    with closing(Provider()) as second:
        page.swaps |= {"http://gpu1:8000/v1": provider.url, "http://gpu2:8000/v1": second.url}
        project.write("batchrunner.toml", page.take("toml"))
        page.type(0)
        assert len(project.sql("select distinct server from calls")) == 2


def test_use_it_from_python(read, provider, capsys):
    provider.script("Name Latvia's capital.", '{"name": "Riga", "people": 600000}')
    cut = "Sum this up: The lamp flickers on its lowest setting."
    provider.script(cut, Say("Answer to Sum this up: The lamp", "output_limit"), f"Answer to {cut}")
    page, names = read("docs/guides/python.md"), {}
    with pytest.warns(UserWarning, match="output_limit"):
        exec(page.take("python"), names)
    while page.unread:
        exec(page.take("python"), names)

    assert sum(seen.prompt.startswith("Sum") for seen in provider.seen) == 6 + 1
    frame = names["df"]
    assert list(frame["summary"]) == [f"Answer to Sum this up: {text}" for text in frame["text"]]
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "Answer to Name a river.",
        "Oslo Answer to Describe Oslo.",
        "Riga Answer to Describe Riga.",
        "[City(name='Riga', people=600000)]",
        "{'succeeded': 1}",
    ]
