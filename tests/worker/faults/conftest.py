import threading

import pytest

from tests.conftest import missing
from tests.support.postgres import Postgres, find_binaries


@pytest.fixture
def go():
    """Holds a reply open until the test sets it."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def own_postgres():
    """A server that the test may stop."""
    if not find_binaries():
        missing("Postgres")
    server = Postgres()
    yield server
    server.close()
