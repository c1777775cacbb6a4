"""Usage: python -m scripts.fixtures COMMIT. Records what a release stores and what it offers.

It runs that commit's code, with this environment's libraries, against the scripted provider, and
writes into tests/guards/fixtures. The tests there hold every later version to it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, closing, contextmanager
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from tests.guards import releases, scenario
from tests.support.batch_provider import BatchProvider
from tests.support.postgres import Postgres, find_binaries
from tests.support.project import Project

ROOT = Path(__file__).resolve().parents[1]

# The killed worker's row names this machine, and its lease would depend on the reader's clock.
_ANONYMOUS = """UPDATE batchrunner_workers
SET host = 'elsewhere', pid = 1, process = '{"host":"elsewhere","pid":1}', expires_at = 0, lease = 0
"""
# Comments, and the lines that only psql or one version of the server understands.
_NOISE = re.compile(r"^(--.*|\\.*|SET .*|)\n", re.MULTILINE)


def main(name: str) -> None:
    commit = _output("git", "rev-parse", "--short=7", f"{name}^{{commit}}").strip()
    target = releases.FIXTURES / commit
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, closing(Postgres()) as postgres:
        code = Path(scratch, "code")
        _output("git", "archive", "--prefix=code/", f"--output={code}.tar", commit)
        _output("tar", "-xf", f"{code}.tar", "-C", scratch)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=scratch, LANG="C.UTF-8", PYTHONPATH=str(code))

        _record(Path(scratch, "sqlite"), f"{scratch}/batchrunner.db", target)
        _record(Path(scratch, "postgres"), postgres.new_database(), target)
        sys.path.insert(0, str(code))
        _describe(Path(scratch, "surface"), code)
    print(f"Wrote {target.relative_to(ROOT)}")


@contextmanager
def _setting(folder: Path, db: str) -> Iterator[tuple[Project, BatchProvider]]:
    folder.mkdir()
    with (
        closing(BatchProvider()) as provider,
        closing(Project(folder, db)) as project,
        chdir(folder),
    ):
        os.environ.update(BATCHRUNNER_DB=db, LLM_BASE_URL=provider.url, LLM_MODEL="m")
        yield project, provider


def _describe(folder: Path, code: Path) -> None:
    from tests.guards import documented  # it imports the release as batchrunner

    with _setting(folder, f"{folder}/batchrunner.db") as (project, provider):
        _write(releases.FIXTURES / "documented.txt", documented.promised(project, provider, code))
    migrations = sorted(code.glob("migrations/versions/*.py"))
    digests = (f"{sha256(path.read_bytes()).hexdigest()} {path.name}" for path in migrations)
    _write(releases.FIXTURES / "migrations.txt", digests)


def _record(folder: Path, db: str, target: Path) -> None:
    with _setting(folder, db) as (project, provider):
        scenario.play(project, provider)
        at_provider = [asdict(batch) for batch in provider.batches.values()]
    project.sql(_ANONYMOUS)
    engine = releases.engine_of(project)
    if engine == "sqlite":
        with closing(project.connect()) as connection:
            dump = "".join(f"{statement}\n" for statement in connection.iterdump())
    else:
        dump = _NOISE.sub("", _output(find_binaries() / "pg_dump", "--inserts", "--no-owner", db))
    (target / f"{engine}.sql").write_text(dump, "utf-8")
    _write(target / f"{engine}-uploads.jsonl", map(json.dumps, at_provider))
    for view, rows in releases.public_rows(project).items():
        _write(target / f"{engine}-{view}.jsonl", map(json.dumps, rows))


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
