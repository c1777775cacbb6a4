import shutil

import pytest

from batchrunner import Queue


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "empty.db"
    with Queue(path) as queue:
        queue.upgrade()
    return path


@pytest.fixture
def migrated(db, empty_database):
    """Copying the tables is far quicker than making them."""
    if "://" not in db:
        shutil.copy(empty_database, db)
