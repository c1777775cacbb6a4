"""What users install: the wheel, away from the checkout. Nothing here asks a package index."""

import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from packaging.requirements import Requirement

from batchrunner.store import schema

ROOT = Path(__file__).parents[1]


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def files_in(folder):
    found = (path for path in (ROOT / folder).rglob("*") if path.is_file())
    paths = (path.relative_to(ROOT / folder) for path in found)
    return [path for path in paths if path.suffix != ".pyc" and not path.name.startswith(".")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", out, cwd=ROOT)
    (built,) = out.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The command, in an environment that borrows our libraries but not psycopg or the checkout."""
    home = tmp_path_factory.mktemp("installed")
    venv.create(home, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--isolated", "--python", home / "bin" / "python")
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel)
    (site_packages,) = home.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search(r"batchrunner|psycopg|__pycache__|\.pth$", library.name):
            (site_packages / library.name).symlink_to(library)
    return home / "bin" / "batchrunner"


def test_the_wheel_holds_the_package_and_its_migrations_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert shipped == {f"batchrunner/{path}" for path in files_in("batchrunner")} | {
        f"batchrunner/_migrations/{path}" for path in files_in("migrations")
    }
    assert {"batchrunner/py.typed", "batchrunner/_migrations/env.py"} <= shipped
    assert any(re.fullmatch(r"batchrunner/web/.*\.html", name) for name in shipped)


@pytest.mark.no_tables
def test_the_installed_wheel_migrates_and_runs_the_examples(installed, project, provider):
    jobs = ROOT / "jobs" / "examples.jsonl"
    answer = " ".join(f"Sentence {n} of the answer." for n in range(12))
    provider.default = answer

    run(installed, "submit", jobs, "--on-length", "continue", "--run")

    assert project.sql("select distinct output from results") == [(answer,)]
    assert project.sql("select count(*) from results where continuation_count > 0") == [(2,)]


def test_without_psycopg_the_error_says_what_to_install(installed):
    done = run(installed, "status", "--db", "postgresql:///jobs?host=.", status=2)

    assert "pip install 'psycopg[binary]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_no_extra_asks_an_index_for_our_own_name(wheel):
    """batchrunner is not on PyPI, so a package of that name there would be someone else's."""
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        required = message_from_bytes(archive.read(name)).get_all("Requires-Dist")

    requirements = [Requirement(line) for line in required]
    assert "batchrunner" not in {each.name for each in requirements}
    for_dev = {r.name for r in requirements if r.marker and r.marker.evaluate({"extra": "dev"})}
    assert {"psycopg", "pyarrow", "openpyxl"} <= for_dev


def test_no_message_or_page_tells_users_to_install_our_own_name():
    by_name = re.compile(r"""install ['"]?batchrunner(?!\S* ?@)""")
    texts = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("batchrunner/**/*.py")]

    assert [path for path in texts if by_name.search(path.read_text("utf-8"))] == []


@pytest.mark.both_databases
@pytest.mark.no_tables
def test_alembic_upgrades_from_a_checkout_to_exactly_the_schema(project):
    alembic = (sys.executable, "-m", "alembic")

    run(*alembic, "upgrade", "head", cwd=ROOT)
    run(*alembic, "check", cwd=ROOT)

    assert project.sql(f"select * from {schema.VERSION_TABLE}") == [(schema.REVISION,)]
    assert project.sql("select count(*) from results") == [(0,)]


def test_the_schema_names_the_newest_migration():
    assert ScriptDirectory(ROOT / "migrations").get_heads() == [schema.REVISION]
