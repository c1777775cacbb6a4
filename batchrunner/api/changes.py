"""Cancel and delete, a page of jobs to each transaction."""

from datetime import datetime

from batchrunner.answer.decide import given_up
from batchrunner.api.scope import Scope
from batchrunner.core.call import Call
from batchrunner.core.job import Job
from batchrunner.core.steps import Ending
from batchrunner.store import transitions


def cancel(scope: Scope) -> int:
    def ending_for(calls: list[Call]) -> Ending:
        return given_up(Job({}), calls, "cancelled")

    count = 0
    for batch_id, page in scope.pages(["queued", "running"]):
        with scope.database.write() as connection:
            count += transitions.cancel(connection, batch_id, page, ending_for)
    return count


def delete(scope: Scope, before: datetime | None, *, dry_run: bool) -> int:
    count = 0
    transaction = scope.database.read if dry_run else scope.database.write
    for _, page in scope.pages():
        with transaction() as connection:
            doomed = transitions.ended_before(connection, page, before) if before else page
            count += len(doomed) if dry_run else transitions.delete(connection, doomed)
    for batch in () if dry_run else scope.batches:
        with transaction() as connection:
            transitions.delete_batch_if_empty(connection, batch.id)
    return count
