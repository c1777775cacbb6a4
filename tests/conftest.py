import os
import shutil
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

import batchrunner
from tests.support.forks import Forks
from tests.support.postgres import Postgres, find_binaries
from tests.support.price_list import price_list  # noqa: F401
from tests.support.project import Project
from tests.support.provider import Provider

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

IN_CI = bool(os.environ.get("CI"))
KEPT = ("PATH", "TMPDIR", "PYTEST_CURRENT_TEST")


def missing(what):
    """Skip a test for want of a program; in CI that is a failure."""
    (pytest.fail if IN_CI else pytest.skip)(f"NOT TESTED: {what} is not installed")


@pytest.fixture(autouse=True)
def scrubbed(monkeypatch, tmp_path):
    """No test sees an ambient key, proxy, config or database."""
    for name in [name for name in os.environ if name not in KEPT]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        missing("Postgres")
    server = Postgres()
    yield server
    server.close()


def migrated(target):
    with batchrunner.Queue(target) as queue:
        queue.upgrade()
    return target


@pytest.fixture(scope="session")
def sqlite_tables(tmp_path_factory):
    return migrated(tmp_path_factory.mktemp("tables") / "tables.db")


@pytest.fixture(scope="session")
def postgres_tables(postgres):
    return migrated(postgres.new_database())


@pytest.fixture
def db(request, scrubbed, monkeypatch, tmp_path):
    """A SQLite file; under `both_databases`, Postgres as well. Its tables are copied, for speed."""
    get, is_bare = request.getfixturevalue, request.node.get_closest_marker("no_tables")
    if getattr(request, "param", "sqlite") == "postgres":
        target = get("postgres").new_database("template1" if is_bare else get("postgres_tables"))
    else:
        target = str(tmp_path / "batchrunner.db")
        if not is_bare:
            shutil.copy(get("sqlite_tables"), target)
    monkeypatch.setenv("BATCHRUNNER_DB", target)
    return target


def pytest_configure(config):
    config.addinivalue_line("markers", "both_databases: run on SQLite and on Postgres")
    config.addinivalue_line("markers", "no_tables: `db` is as before a user's first command")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases"):
        metafunc.parametrize("db", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def provider(scrubbed, monkeypatch):
    """The scripted provider, as the endpoint `default` with the model `m`."""
    server = Provider()
    monkeypatch.setenv("LLM_BASE_URL", server.url)
    monkeypatch.setenv("LLM_API_KEY", "test-key-123")
    monkeypatch.setenv("LLM_MODEL", "m")
    yield server
    server.close()


@pytest.fixture
def queue(db):
    with batchrunner.Queue() as opened:
        yield opened


@pytest.fixture(scope="session")
def forks():
    with closing(Forks()) as opened:
        yield opened


@pytest.fixture
def project(db, tmp_path, forks):
    opened = Project(tmp_path, db, forks)
    yield opened
    opened.close()
