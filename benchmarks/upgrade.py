"""The time that `db upgrade` takes on a large database of the first release."""

from contextlib import closing

from tests.guards.releases import FIXTURES, restore
from tests.support.project import COMMAND, Project

FIRST_RELEASE = FIXTURES / "2baf3b0"

# The columns that tell one copy of the release's first job, which succeeded, from another.
_COPIES = {
    "batchrunner_jobs": {"id": "n", "position": "n", "custom_id": "'r' || n"},
    "batchrunner_endings": {"job_id": "n"},
    "batchrunner_calls": {"job_id": "n"},
}


def upgrade(rig, count=1_000_000):
    for engine in ("SQLite", "Postgres"):
        project = Project(rig.folder, rig.database(engine))
        restore(project, FIRST_RELEASE)
        for table, changes in _COPIES.items():
            _multiply(project, table, changes, count)
        first, again = (rig.time(COMMAND, "db", "upgrade", "--db", project.db) for _ in range(2))
        [(jobs,)] = project.sql("SELECT count(*) FROM results")
        figures = f"{first.seconds:.2f} s, {first.megabytes:.0f} MB"
        yield f"{engine}: upgrade {jobs:,} jobs", figures
        yield f"{engine}: the same command with nothing to do", f"{again.seconds:.2f} s"


def _multiply(project, table, changes, count):
    with closing(project.connect()) as connection:
        columns = [column[0] for column in connection.execute(f"SELECT * FROM {table}").description]
    values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
    key = next(iter(changes))
    project.sql(
        f"WITH RECURSIVE numbers(n) AS "
        f"(SELECT 101 UNION ALL SELECT n + 1 FROM numbers WHERE n < {100 + count}) "
        f"INSERT INTO {table} SELECT {values} FROM numbers, {table} WHERE {key} = 1"
    )
