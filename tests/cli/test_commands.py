import json
import os
import shlex
import subprocess
import threading
from urllib.request import urlopen

import pytest

from batchrunner.cli.shell import Shell
from tests.support.project import COMMAND
from tests.support.provider import Say, error

ENDINGS = "select custom_id, status from results order by position"


def advised(text):
    """The arguments of each command that `text` says to type."""
    lines = [line for line in text.splitlines() if line.startswith("  batchrunner ")]
    return [shlex.split(line)[1:] for line in lines]


def test_following_the_advice_finishes_the_batch(project, mixed):
    where = ["--batch", "Ann's jobs", "--db", "other db.sqlite"]
    project.db = "other db.sqlite"

    submitted = project.cli(*where[2:], "submit", mixed, *where[:2])
    assert 'Added 6 jobs to batch "Ann\'s jobs".' in submitted.stderr
    assert advised(submitted.stderr) == [["run", *where]]

    ran = project.cli("run", *where, status=3)
    assert ran.stdout == ""
    assert "1 succeeded, 3 failed, 1 refused, 1 in review." in ran.stderr
    assert "1 answer was cut at 20 tokens." in ran.stderr
    finish, again, show, review, escalate, refusals, export = advised(ran.stderr)
    assert escalate[3:7] == ["--reason", "stop_at_limit", "--model", "NAME"]
    assert json.loads(project.cli(*refusals).stdout)["custom_id"] == "no"

    project.cli(*finish, status=3)
    project.cli(*again, status=3)
    assert "error: Unsupported parameter" in project.cli(*show).stdout
    listed = project.cli(*review)
    assert listed.stdout == (
        "doubt in Ann's jobs: stop_at_limit\n"
        "  The server reported a natural stop, but the answer used its whole output limit and "
        "may be cut.\n"
        "  prompt: doubt\n"
        "  answer: It may go on\n"
    )
    project.cli(*advised(listed.stderr)[1], "--text", "It ends.")
    project.cli(*export)

    not_whole = [row for row in project.sql(ENDINGS) if row[1] != "succeeded"]
    assert not_whole == [("no", "refused"), ("bad", "failed")]
    assert "It ends." in (project.folder / "Ann-s-jobs-results.csv").read_text()


@pytest.mark.parametrize(
    "db", ["postgresql://me:s3cret@host/jobs", "postgres://host/jobs?password=s3cret"]
)
def test_advice_holds_no_password(db):
    shell = Shell()
    shell.db = db
    assert "host/jobs" in shell.command("run")
    assert "s3cret" not in shell.command("run")


def test_advice_can_name_an_id_that_looks_like_a_flag():
    assert Shell().command("show", ["b"], id="-1") == "batchrunner show --batch b -- -1"


@pytest.mark.no_tables
def test_a_dry_run_shows_the_request_that_the_flags_make(project, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 10000\n")
    project.write("system.txt", "\ufeffBe brief.\r\nBe kind.\r\n")
    project.write("schema.json", '{"type": "object"}')
    flags = """--format CSV --template 'Rate {{ text }}' --system-file system.txt --repeat 2
        --schema schema.json --max-tokens 50 --temperature 0 --set top_p=0.5 --dry-run --run"""

    done = project.cli("submit", "-", *shlex.split(flags), input="text\nsoup\nfish\n")

    request = json.loads(done.stdout)
    assert [message["content"] for message in request["messages"]] == [
        "Be brief.\nBe kind.",
        "Rate soup",
    ]
    assert (request["temperature"], request["top_p"]) == (0, 0.5)
    assert request["response_format"]["json_schema"]["schema"] == {"type": "object"}
    for figure in ("Would add 4 jobs", "at most 200 tokens", "at most $2.00"):
        assert figure in done.stderr
    assert not (project.folder / "batchrunner.db").exists()


def test_an_empty_file_does_not_run_other_batches(project, queue, provider):
    queue.submit([{"prompt": "held back"}])
    project.cli("submit", project.write("empty.jsonl", ""), "--run", status=2)
    assert provider.seen == []


def test_a_retry_runs_only_the_batches_that_it_touched(project, queue, provider):
    provider.script("a", error(500), "Mended.")
    queue.submit([{"id": "a", "prompt": "a"}], batch="failing")
    queue.run()
    queue.submit([{"id": "b", "prompt": "b"}], batch="held back")

    project.cli("retry", "--id", "a", "--run")

    assert sorted(project.sql(ENDINGS)) == [("a", "succeeded"), ("b", "queued")]


def test_a_trial_reports_as_json_exports_and_keeps_its_budget_in_the_advice(project, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 100000\n")
    provider.default = Say("OK", output_tokens=2)
    jobs = project.write("jobs.jsonl", '{"prompt": "a"}\n' * 5 + "{broken\n")
    flags = "--skip-invalid --max-tokens 9 --run --limit 2 --max-cost 50 -o out.jsonl --json -v"

    done = project.cli("--log-format", "json", "submit", jobs, *flags.split(), status=4)

    report = json.loads(done.stdout)
    assert (report["statuses"], report["stopped_by"]) == ({"succeeded": 2}, "limit")
    events = {event["event"]: event for event in map(json.loads, done.stderr.splitlines())}
    assert "jobs.jsonl:6" in events["rows skipped"]["message"]
    assert events["submitted"]["added"] == events["exported"]["rows"] == 5
    assert events["worker started"]["level"] == "debug"
    summary = events["run ended"]["message"]
    assert "$0.40 so far, about $1.00 in all" in summary
    assert advised(summary) == [["run", "--batch", "jobs", "--max-cost", "50.0", "-o", "out.jsonl"]]


def test_quiet_speaks_only_when_a_person_is_needed(project, queue, provider):
    queue.submit([{"prompt": "a"}, {"prompt": "b"}])
    routine = project.cli("run", "--quiet", "--limit", 1, status=4)
    assert routine.stdout + routine.stderr == ""

    provider.default = error(401, "Wrong key")
    assert project.cli("--quiet", "run", status=4).stderr.count("Wrong key") == 1


def test_a_live_worker_is_listed_keeps_an_exclusive_run_out_and_obeys_cancel(
    project, queue, provider
):
    provider.default = Say(hold=threading.Event())
    queue.submit([{"id": "a", "prompt": "a"}], batch="slow")
    with queue.start("slow") as running:
        provider.wait_until(lambda: provider.in_flight == 1)
        status = project.cli("status").stdout
        assert "1 live worker" in status
        assert advised(status) == []
        assert "already covers" in project.cli("run", "slow", "--exclusive").stderr
        assert "Cancelled 1 job." in project.cli("cancel", "slow").stderr
        running.wait()
    assert project.sql(ENDINGS) == [("a", "cancelled")]


def test_status_as_a_table_and_as_json(project, queue, mixed):
    queue.submit(mixed)
    queue.run()
    queue.submit([{"prompt": "later"}], batch="later")

    rows = [line.split() for line in project.cli("status", "mixed").stdout.splitlines()]
    assert ["review", "1", "17%", "1", "stop_at_limit"] in rows
    assert ["cut", "at", "the", "limit", "1", "10", "20", "$0.0300"] in rows

    overview = project.cli("status").stdout
    assert overview.splitlines()[2].split() == ["later", "1", "1"]
    assert ["run", "--batch", "later"] in advised(overview)

    (batch,) = json.loads(project.cli("status", "--batch", "later", "--json").stdout)["batches"]
    assert batch["statuses"] == {"queued": 1}


def test_show_marks_the_seams(project, queue, provider):
    provider.pose_as("vllm")
    provider.script("p", "One two three four.")
    queue.submit([{"id": "a", "prompt": "p"}], max_tokens=3, on_length="continue")
    queue.run()

    shown = project.cli("show", "a").stdout

    assert "Answer, in 2 pieces\n  One two thre⟦seam⟧e four.\n" in shown
    assert "continuation by prefill" in shown


def test_delete_needs_a_yes_where_it_cannot_ask(project, queue, provider):
    queue.submit([{"id": "old", "prompt": "a"}])
    queue.run()
    queue.submit([{"id": "waiting", "prompt": "b"}])

    refusal = project.cli("delete", "--older-than", "0s", input="y\n", status=2).stderr
    assert "1 job" in refusal
    assert "--yes" in refusal
    project.cli("delete", "--older-than", "0s", "--yes")

    assert project.sql(ENDINGS) == [("waiting", "queued")]


@pytest.mark.no_tables
def test_only_some_commands_create_a_database(project):
    assert "batchrunner.db" in project.cli("run", status=2).stderr
    project.cli("db", "upgrade")
    assert project.sql("select count(*) from results") == [(0,)]


def test_a_database_fault_is_exit_1(project):
    project.write("batchrunner.db", "not a database " * 100)
    assert "--db" in project.cli("status", status=1).stderr


def test_a_closed_pipe_is_quiet(project, queue, provider):
    queue.submit([{"prompt": "x" * 500_000}])
    exporting = project.spawn("export")
    exporting.stdout.read(1)
    exporting.stdout.close()
    assert (exporting.stderr.read(), exporting.wait()) == ("", 141)


@pytest.mark.parametrize(
    ("redirect", "status", "said"),
    [(">/dev/full", 1, "Error: [Errno 28] No space left on device\n"), (">&-", 0, "")],
)
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written(db, redirect, status, said):
    line = f"{shlex.quote(COMMAND)} status {redirect}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, said)


def test_a_run_outlives_its_standard_error(project, queue, provider):
    queue.submit([{"id": "a", "prompt": "a"}])
    with subprocess.Popen([COMMAND, "run", "--verbose"], stderr=subprocess.PIPE) as running:
        running.stderr.close()
    assert running.returncode == 0
    assert project.sql(ENDINGS) == [("a", "succeeded")]


def test_serve_says_where_its_page_is(project):
    serving = project.spawn("serve", "--port", 0, "--log-format", "json")
    with urlopen(json.loads(serving.stderr.readline())["url"]) as page:
        assert page.status == 200
    serving.terminate()
    assert serving.wait() == 0
