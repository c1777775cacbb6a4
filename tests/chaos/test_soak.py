from tests.chaos.soak import soak
from tests.conftest import missing
from tests.support.postgres import find_binaries


def test_a_short_soak(tmp_path):
    if not find_binaries():
        missing("Postgres")

    figures, problems = soak(
        tmp_path, seed=1, jobs=800, faults=5, workers=2, database="postgres", via="live"
    )

    assert problems == []
    assert figures["calls bought twice"] > 0, "the faults struck nothing"
