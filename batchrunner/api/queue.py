"""The front door: everything that the command line and the page do goes through here."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

from batchrunner.api import budgets, changes, retries, status, uploads
from batchrunner.api.arguments import (
    Names,
    as_result,
    batch_names,
    check_model,
    listed,
    one_of,
    settings_in,
)
from batchrunner.api.exporting import Exporting
from batchrunner.api.job_report import JobReport, job_report
from batchrunner.api.recheck import Rechecking
from batchrunner.api.reports import (
    Result,
    RetryReport,
    RunReport,
    StatusReport,
)
from batchrunner.api.reviewing import Reviewing
from batchrunner.api.submitting import Submitting
from batchrunner.api.upkeep import Upkeep
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Status
from batchrunner.core.options import Options
from batchrunner.intake.drafting import Drafter
from batchrunner.store import migrate, reads

if TYPE_CHECKING:
    from batchrunner.api.run import Run


class Queue(Submitting, Exporting, Reviewing, Rechecking, Upkeep):
    """A database of jobs. `db` and `config` default as they do on the command line."""

    def run(self, batch: Names = None, **options: Any) -> RunReport:
        """Work until nothing is queued or running. Takes the options of `start`."""
        return self.start(batch, follow=False, **options).wait()

    def start(
        self,
        batch: Names = None,
        *,
        concurrency: int | None = None,
        watch: bool = False,
        limit: int | None = None,
        max_time: float | None = None,
        max_cost: float | None = None,
        max_total_tokens: int | None = None,
        exclusive: bool = False,
        lease: float = 30.0,
        grace: float = 30.0,
        patience: float | None = None,
        keep_going: bool = False,
        no_wait: bool = False,
        live_after: float | None = None,
        processes: int = 1,
        follow: bool = True,
    ) -> "Run":
        """Start a worker in the background. `follow` keeps 8 bytes a job, to iterate over it."""
        from batchrunner.api.run import Run  # aiohttp is slow to import

        options = Options(
            batch_names(batch),
            concurrency,
            watch,
            limit,
            max_time,
            max_cost,
            max_total_tokens,
            exclusive,
            lease,
            grace,
            patience,
            keep_going,
            no_wait,
            live_after,
            processes,
        )
        config = self._config
        if watch:
            self.upgrade()
        else:
            self._scope(batch)
        return Run(self._database, config, options, follow=follow)

    def results(
        self,
        batch: Names = None,
        *,
        status: Names = None,
        reason: Names = None,
        since: datetime | None = None,
        schema: type | None = None,
    ) -> Iterator[Result]:
        """Rows of `results` in input order. `since` keeps the jobs that ended then or later.

        With a Pydantic model as `schema`, here or in this queue's `submit`, each has `parsed`.
        """
        check_model(schema)
        one_of("status", listed(status), get_args(Status))
        which = reads.Selection.asked(listed(status), listed(reason), since=since)
        rows = reads.results_in(self._database, self._scope(batch).batches, which)
        return (as_result(row, schema) for row in rows)

    def status(self, batch: Names = None) -> StatusReport:
        migrate.prepare(self._database, create=False)
        return status.status_of(self._database, batch_names(batch))

    def job(self, id: str, *, batch: str | None = None, variant: str | None = None) -> JobReport:
        """One job, call by call."""
        page = next(self._scope(batch, id, variant).pages())[1]
        first, *others = reads.results_of(self._database, page[:10])
        if others:
            variants = ", ".join(repr(result["variant"]) for result in (first, *others))
            raise UsageError(
                f"Job {id!r} has several variants ({variants}): name one with --variant."
            )
        return job_report(self._database, as_result(first))

    def retry(
        self,
        batch: Names = None,
        *,
        reason: Names = None,
        id: Names = None,
        variant: str | None = None,
        **settings: Any,
    ) -> RetryReport:
        """Queue a new attempt for failed jobs, and end any pause or wait of their batches.

        Here `settings` beat the job's own, and reach the queued jobs of a paused batch too.
        """
        given = settings_in(settings)
        if "metadata" in given:
            raise UsageError("A retry cannot change metadata.")
        scope = self._scope(batch, id, variant)
        return retries.retry_jobs(scope, listed(reason), given, Drafter(self._config, given))

    def cancel(self, batch: Names = None, *, id: Names = None, variant: str | None = None) -> int:
        """End queued and running jobs, and so their calls in flight. Return how many."""
        scope = self._scope(batch, id, variant)
        count = changes.cancel(scope)
        uploads.after_cancel(scope, lambda: self._config)
        return count

    def delete(
        self, batch: Names = None, *, before: datetime | None = None, dry_run: bool = False
    ) -> int:
        """Remove a batch, or the jobs that ended `before` a time, for good. Return how many."""
        if batch is None and before is None:
            raise UsageError("Name a batch to delete, or an age with --older-than.")
        scope = self._scope(batch)
        if not dry_run:
            uploads.before_delete(scope, lambda: self._config, everything=before is None)
        return changes.delete(scope, before, dry_run=dry_run)

    def set_budget(
        self, batch: Names, *, max_cost: float | None = None, max_total_tokens: float | None = None
    ) -> None:
        """Give the batches one budget, which binds every worker. `math.inf` lifts a limit."""
        budgets.set_budget(self._database, batch_names(batch), max_cost, max_total_tokens)

    def upgrade(self) -> None:
        """Create the database, or bring it to this release's schema."""
        migrate.prepare(self._database, create=True)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Queue":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        """Where the database is, without its password."""
        return str(self._database)


def check_options(**options: Any) -> None:
    """Raise UsageError now if `Queue.start` would later."""
    Options(**options)
