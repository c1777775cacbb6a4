import pytest

from tests.chaos.soak import soak
from tests.conftest import missing
from tests.support.postgres import find_binaries


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_short_soak(tmp_path, database):
    if database == "postgres" and not find_binaries():
        missing("Postgres")

    figures, problems = soak(tmp_path, seed=1, jobs=800, faults=5, workers=2, database=database)

    assert problems == []
    assert figures["calls bought twice"] > 0, "the faults struck nothing"
