"""Cancel and delete, a page of jobs to each transaction."""

from datetime import datetime

from batchrunner.api.scope import Scope
from batchrunner.store import history, transitions


def cancel(scope: Scope) -> int:
    count = 0
    for _, page in scope.pages(["queued", "running"]):
        with scope.database.write() as connection:
            count += history.cancel(connection, page)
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
