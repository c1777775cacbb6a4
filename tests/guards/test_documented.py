"""A program that follows the release's user docs keeps working, and its migrations never change."""

from hashlib import sha256
from pathlib import Path

from tests.guards import documented
from tests.guards.releases import FIXTURES

MIGRATIONS = Path(__file__).parents[2] / "migrations/versions"


def test_all_that_the_docs_of_the_release_showed_is_still_there(project, provider):
    today = {fact for _, fact in documented.facts(project, provider)}
    promised = (FIXTURES / "documented.txt").read_text("utf-8").splitlines()
    assert [fact for fact in promised if fact not in today] == []


def test_a_released_migration_is_unchanged():
    for line in (FIXTURES / "migrations.txt").read_text("utf-8").splitlines():
        digest, name = line.split()
        assert sha256((MIGRATIONS / name).read_bytes()).hexdigest() == digest, name
