"""Uploads for those who are no worker: reports on them, and cancelling them with their jobs."""

import logging
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from sqlalchemy.engine import Connection

from batchrunner import log
from batchrunner.api.reports import UploadReport
from batchrunner.api.scope import Scope
from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Advice
from batchrunner.core.upload import Upload
from batchrunner.store import uploads

_THERE = "Some of those jobs were at a provider"
_COLLECT = Advice("To store what it gives back, and finish the same upload's other jobs:", ("run",))
_CLEAR_UP = Advice("To count what they cost and delete their files, with no batch named:", ("run",))


def reports(connection: Connection, batch_id: int) -> list[UploadReport]:
    return [
        _report(upload, upload.notes.size or uploads.count_held(connection, upload.id))
        for upload in _open(connection, [batch_id])
    ]


def count_at_providers(connection: Connection, batch_id: int) -> int:
    return uploads.count_held_of(connection, batch_id)


def after_cancel(scope: Scope, config: Callable[[], Config]) -> None:
    """The next run would cancel them too, but they are billing meanwhile."""
    if not (thinned := [one for one in _billing(scope) if one[1] < one[0].notes.size]):
        return
    from batchrunner.worker.uploads.provider import cancel_at_providers  # slow to import

    for problem in cancel_at_providers(config(), thinned):
        cause = f"{problem} It may be billing until a run cancels it."
        log.event(logging.WARNING, "an upload was not cancelled", cause=cause)
    log.event(logging.WARNING, "jobs were at a provider", cause=f"{_THERE}.", advice=(_COLLECT,))


def before_delete(scope: Scope, config: Callable[[], Config], *, everything: bool) -> None:
    """Raise UsageError rather than lose sight of an upload that may be billing."""
    billing = [(upload, 0 if everything else n) for upload, n in _billing(scope)]
    if not (doomed := [one for one in billing if one[1] < one[0].notes.size]):
        return
    from batchrunner.worker.uploads.provider import cancel_at_providers

    if problems := cancel_at_providers(config(), doomed):
        raise UsageError(" ".join([*problems, "It may be billing, so nothing was deleted."]))
    cause = f"{_THERE}, where they have been cancelled."
    log.event(logging.WARNING, "jobs were at a provider", cause=cause, advice=(_CLEAR_UP,))


def _billing(scope: Scope) -> list[tuple[Upload, int]]:
    """Each with the number of its lines that are still wanted."""
    with scope.database.read() as connection:
        return [
            (upload, uploads.count_wanted(connection, upload.id))
            for upload in _open(connection, [batch.id for batch in scope.batches])
            if upload.stage in ("unconfirmed", "created")
            if not (upload.notes.remote and upload.notes.remote.over)
        ]


def _open(connection: Connection, batch_ids: Collection[int]) -> list[Upload]:
    found = uploads.open_uploads(connection)
    return [one for one in found if one.batch_id in batch_ids and one.stage != "deleting"]


def _report(upload: Upload, jobs: int) -> UploadReport:
    remote = upload.notes.remote
    return UploadReport(
        id=remote.id if remote else None,
        endpoint=upload.lane.endpoint,
        model=upload.lane.model,
        state=upload.state,
        jobs=jobs,
        done=remote.done if remote else 0,
        failed=remote.failed if remote else 0,
        created_at=datetime.fromtimestamp(upload.created_at, UTC),
        deadline=datetime.fromtimestamp(remote.deadline, UTC)
        if remote and remote.deadline
        else None,
        warning=upload.warning(time.time()),
    )
