"""The five promises, with every feature mixed. PROMISES=500 plays that many users."""

import os

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.promises.machine import User
from tests.uploads.conftest import no_lag, server  # noqa: F401

USERS = int(os.environ.get("PROMISES", 8))


@pytest.mark.both_databases
@pytest.mark.timeout(30 * USERS)
@pytest.mark.usefixtures("server", "no_lag")  # for their short waits
def test_the_promises_hold_whatever_a_user_does(db, request):
    class OnThisDatabase(User):
        new_database = "://" in db and request.getfixturevalue("postgres").new_database

    few = settings(max_examples=USERS, stateful_step_count=16, phases=[Phase.generate])
    run_state_machine_as_test(OnThisDatabase, settings=few)
