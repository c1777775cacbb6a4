"""The documented crontab, run as cron would: by /bin/sh, elsewhere, with no environment."""

import datetime
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import Say, error
from tests.worker.faults.helpers import jobs

PAGE = Path(__file__).parents[3] / "docs" / "operations.md"


def test_the_crontab_is_silent_until_something_needs_a_person(project, provider):
    crontab = re.search(r"```crontab\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    nightly, worker = (line.split(None, 5)[5] for line in crontab.splitlines())
    (project.folder / ".venv").symlink_to(sys.prefix)
    names = "LLM_BASE_URL", "LLM_API_KEY", "LLM_MODEL"
    project.write("env", "".join(f"export {name}={os.environ[name]}\n" for name in names))
    project.write("jobs.jsonl", jobs(3))

    def cron(command):
        done = subprocess.run(
            ["/bin/sh", "-c", command.replace("/srv/llm", str(project.folder))],
            cwd="/",
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    days = {datetime.date.today()}
    assert cron(nightly) == (0, "")
    days.add(datetime.date.today())

    provider.default = lambda seen: error(401)
    status, mail = cron(worker)
    assert (status, mail.count("did not accept the key")) == (4, 1)

    provider.default = lambda seen: "Fine."
    assert cron(worker) == (0, "")
    ((batch, status),) = project.sql("select distinct batch, status from results")
    assert status == "succeeded"
    assert batch in {f"nightly-{day}" for day in days}


@pytest.mark.parametrize(
    ("reply", "news", "status"), [(Say("", "refused"), "1 refused", 0), (error(400), "1 failed", 3)]
)
def test_a_quiet_run_tells_what_it_made_once(project, queue, provider, reply, news, status):
    provider.script("p0", reply)
    nightly = "run", "b", "--quiet", "-o", "out.csv"

    queue.submit(jobs(3), batch="b")
    assert news in project.cli(*nightly, status=status).stderr

    queue.submit(jobs(4), batch="b")
    assert project.cli(*nightly, status=status).stderr == ""
