"""What each release left in `fixtures/`, in a folder named for its commit."""

import json
from contextlib import closing
from datetime import UTC
from pathlib import Path

from tests.support.batch_provider import Batch, Line

FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = sorted(FIXTURES.glob("*/"))

_VIEWS = {"results": "job_id", "calls": "job_id, seq"}


def engine_of(project):
    return "postgres" if "://" in project.db else "sqlite"


def restore(project, release):
    """Load a release's database, and return what `public_rows` gave under that release."""
    engine = engine_of(project)
    dump = (release / f"{engine}.sql").read_text("utf-8")
    with closing(project.connect()) as connection:
        if engine == "sqlite":
            connection.executescript(f"PRAGMA journal_mode = WAL; {dump}")
        else:
            connection.execute(dump)
    return {view: _read_lines(release / f"{engine}-{view}.jsonl") for view in _VIEWS}


def restore_uploads(project, release, provider):
    """Give the provider the batches that the release had left with it."""
    for batch in _read_lines(release / f"{engine_of(project)}-uploads.jsonl"):
        lines = [Line(**line) for line in batch["lines"]]
        provider.batches[batch["id"]] = Batch(**batch | {"lines": lines})


def public_rows(project, like=None):
    """The rows of the two views as JSON would hold them; with `like`, only its columns."""
    found = {}
    with closing(project.connect()) as connection:
        for view, order in _VIEWS.items():
            columns = ", ".join(f'"{name}"' for name in like[view][0]) if like else "*"
            cursor = connection.execute(f"SELECT {columns} FROM {view} ORDER BY {order}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor]
            found[view] = json.loads(json.dumps(rows, default=_in_utc))
    return found


def _in_utc(time):
    return time.astimezone(UTC).isoformat()


def _read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
