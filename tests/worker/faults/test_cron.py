"""What cron mails: all that a quiet run prints."""

import pytest

from tests.support.provider import Say, error
from tests.worker.faults.helpers import jobs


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
