"""The front door: everything that the command line and the page do goes through here."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, get_args

from batchrunner.answer.verdicts import Kind, Verdict, stamp
from batchrunner.api import budgets, retries, review, status, uploads
from batchrunner.api.arguments import (
    Names,
    Path,
    as_result,
    batch_names,
    check_model,
    listed,
    one_of,
    settings_in,
)
from batchrunner.api.job_report import JobReport, job_report
from batchrunner.api.recheck import recheck
from batchrunner.api.reports import (
    Result,
    RetryReport,
    RunReport,
    StatusReport,
)
from batchrunner.api.scope import Base, Scope
from batchrunner.api.submit import submit
from batchrunner.core.errors import UsageError
from batchrunner.core.events import Later
from batchrunner.core.job import Status
from batchrunner.core.options import Options
from batchrunner.intake.drafting import Drafter
from batchrunner.store import deleting, escalations, migrate, reads, workers

if TYPE_CHECKING:
    from batchrunner.api.browse import Page
    from batchrunner.api.charts import Charts
    from batchrunner.api.compare import Comparer
    from batchrunner.api.compare_reports import Comparison, SideBySide
    from batchrunner.api.escalate import Work
    from batchrunner.api.escalate_reports import EscalateReport, Escalation
    from batchrunner.api.export import ExportReport
    from batchrunner.api.importing import ImportReport
    from batchrunner.api.run import Run
    from batchrunner.store.escalations import Escalated


class Queue(Base):
    """A database of jobs. `db` and `config` default as they do on the command line."""

    # These two are long enough for a file each.
    submit = submit
    recheck = recheck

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
        which = _selection(status, since, reason)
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

    def browse(
        self,
        batch: Names = None,
        *,
        status: str | None = None,
        reason: str | None = None,
        search: str | None = None,
        cursor: str | None = None,
        size: int = 50,
    ) -> "Page":
        """One page of results. `cursor` comes from an earlier page."""
        from batchrunner.api.browse import browse

        one_of("status", listed(status), get_args(Status))
        return browse(self._scope(batch), status, reason, search, cursor, size)

    def charts(self, batch: str) -> "Charts":
        """The spread of a batch's output tokens, and its throughput over time."""
        from batchrunner.api.charts import charts

        return charts(self._scope(batch))

    def export(
        self,
        to: Path | BinaryIO,
        batch: Names = None,
        *,
        format: str | None = None,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = False,
        parts: bool = False,
        job_ids: Sequence[int] | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> "ExportReport":
        """Write results in input order. `format` is by default that of the file's name.

        A split document is one row, unless its `parts` are wanted. `job_ids`, from a tracked
        `submit`, keeps only its rows, in its order.
        """
        from batchrunner.api.export import Export, Rows

        rows = Rows(self._scope(batch), _selection(status, since), job_ids)
        return Export(rows, expand_json=expand_json, parts=parts, progress=progress).write(
            to, format
        )

    def frame(
        self,
        batch: Names = None,
        *,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = True,
        parts: bool = False,
    ) -> Any:
        """The results as a pandas DataFrame, with the columns of a CSV export."""
        from batchrunner.api.export import Export, Rows

        rows = Rows(self._scope(batch), _selection(status, since))
        return Export(rows, expand_json=expand_json, parts=parts).frame()

    def map(
        self, data: Any, template: str | None = None, *, batch: str = "map", **options: Any
    ) -> Any:
        """Ask about each row of a list, a Series or a DataFrame, and return an answer for each.

        They come as a list or a Series, parsed if there is a `schema`, and None where there is no
        whole one. A lone value is a prompt, or the `text` of a template. `options` are those of
        `submit` and `run`. The batch is made equal to the rows, so only new requests are bought.
        """
        from batchrunner.api.mapping import answer_each

        running = _taken_by(self.start, options)
        submitting = options | {"template": template, "batch": batch}
        return answer_each(self, self.start, data, submitting, running)

    def compare(
        self,
        batch: str,
        other: Names = None,
        *more: str,
        truth: str | None = None,
        field: str | None = None,
        exact: bool | None = None,
    ) -> "Comparison":
        """Sum up a batch's variants, or any number of batches, by id.

        `truth` is a field of the input to score against, and `field` one of a JSON answer.
        `exact` says whether numbers must be written alike: unsaid, 3.1 against 3.10 is ambiguous.
        """
        return self._comparer([batch, *listed(other), *more], truth, field, exact).summary()

    def side_by_side(
        self,
        batch: str,
        other: Names = None,
        *more: str,
        truth: str | None = None,
        field: str | None = None,
        exact: bool | None = None,
        differing: bool = False,
        cursor: str | None = None,
        size: int = 50,
    ) -> "SideBySide":
        """One page of the rows that `compare` sums up. `cursor` comes from an earlier page.

        A search for `differing` rows gives up early, so only a `next` of None marks the end.
        """
        comparer = self._comparer([batch, *listed(other), *more], truth, field, exact)
        return comparer.page(differing, cursor, size)

    def escalate(
        self,
        batch: str,
        *,
        model: str,
        field: str | None = None,
        agreement: float = 0.95,
        risk: float = 0.05,
        sample: int | None = None,
        dry_run: bool = False,
        work: "Work | None" = None,
        **options: Any,
    ) -> "EscalateReport":
        """Ask `model` about a sample, and then wherever confidence cannot vouch for an answer.

        With probability 1 - `risk`, at least `agreement` of the answers are then those that it
        would give. `options` are those of `run`, and settings such as `endpoint` or `via`.
        `work` takes the place of `run`, for a caller that shows progress.
        """
        from batchrunner.api.escalate import Escalator

        running = _taken_by(self.start, options)
        if not all(isinstance(name, str) for name in (model, options.get("endpoint", ""))):
            raise UsageError("escalate takes one --model, and at most one --endpoint.")
        wanted = escalations.Draw(
            settings_in(options | {"model": model}), field, agreement, risk, sample
        )
        escalator = Escalator(self._scope(batch), self._config, wanted)
        if dry_run:
            return escalator.rehearse()
        return escalator.run(work or (lambda _, left: self.run(batch, **left)), running)

    def escalations(self, batch: str) -> "list[Escalation]":
        """What each of the batch's samples showed, oldest first."""
        from batchrunner.api.escalate_reports import escalations_of

        batch_id = self._scope(batch).batches[0].id
        with self._database.read() as connection:
            return escalations_of(connection, batch_id, escalations.draws(connection, batch_id))

    def escalated(self, job_ids: Sequence[int]) -> "dict[int, Escalated]":
        """For those of the jobs that went on to a large model: from which, and why."""
        with self._database.read() as connection:
            return escalations.escalated(connection, job_ids)

    def approve(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        text: str | None = None,
        seen: Result | None = None,
        turn: int | None = None,
        later: Later = "ask",
        overrule: bool = False,
    ) -> int:
        """Accept answers that are in review, or with `text` a correction. Return how many were.

        By its id, a job that failed a check is taken too, and with `text` any failed job but a
        discarded one. With `seen`, a job is taken only while it is as that result shows it.
        Of a conversation, `turn` takes one answer, and `later` says what a correction does to the
        turns after it. Raises CheckFailed for a text that fails a check, unless you `overrule` it.
        """
        one_of("choice for later turns", [later], get_args(Later))
        verdict = Verdict("approve", text, seen and stamp(seen), turn, later)
        scope = self._scope(batch, id, variant)
        return review.pass_verdict(scope, self._config, verdict, overrule=overrule)

    def discard(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Fail answers that are in review. Return how many were."""
        return self._pass("discard", self._scope(batch, id, variant), seen)

    def refuse(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Mark answers that are in review as refusals, never to be sent again. Return how many."""
        return self._pass("refuse", self._scope(batch, id, variant), seen)

    def undo(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Take verdicts back, a correction only by its id. Return how many were."""
        return self._pass("undo", self._scope(batch, id, variant), seen)

    def import_verdicts(
        self, path: Path, *, encoding: str | None = None, overrule: bool = False
    ) -> "ImportReport":
        """Read back an export of answers in review, as a person filled it in.

        Every row is checked first: one that is wrong, or whose job has changed, imports nothing.
        """
        from batchrunner.api.importing import import_verdicts

        database = self._scope(None).database
        return import_verdicts(database, self._config, path, encoding or "utf-8", overrule)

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
        count = scope.cancel()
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
        return scope.delete(before, dry_run=dry_run)

    def set_budget(
        self, batch: Names, *, max_cost: float | None = None, max_total_tokens: float | None = None
    ) -> None:
        """Give the batches one budget, which binds every worker. `math.inf` lifts a limit."""
        budgets.set_budget(self._database, batch_names(batch), max_cost, max_total_tokens)

    def shrink(self, *, dry_run: bool = False) -> int:
        """Give back the disk that deleted jobs took, and return the bytes.

        `dry_run` returns those that are known to be free, which on Postgres is none.
        """
        migrate.prepare(self._database, create=False)
        if dry_run:
            return deleting.unused(self._database)
        with self._database.read() as connection:
            if any(peer.live for peer in workers.peers(connection)):
                raise UsageError(
                    "A worker is running, and could store nothing while the database is "
                    "rewritten: shrink it once the run has ended."
                )
        return deleting.shrink(self._database)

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

    def _comparer(
        self, names: list[str], truth: str | None, field: str | None, exact: bool | None
    ) -> "Comparer":
        from batchrunner.api.compare import Comparer

        batches = [self._scope(name).batches[0] for name in dict.fromkeys(names)]
        return Comparer(self._database, batches, truth, field, exact)

    def _pass(self, kind: Kind, scope: Scope, seen: Result | None) -> int:
        return review.pass_verdict(scope, self._config, Verdict(kind, seen=seen and stamp(seen)))


def check_options(**options: Any) -> None:
    """Raise UsageError now if `Queue.start` would later."""
    Options(**options)


def _taken_by(method: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Take the method's keywords out of `options`."""
    return {key: options.pop(key) for key in inspect.signature(method).parameters if key in options}


def _selection(status: Names, since: datetime | None, reason: Names = None) -> reads.Selection:
    one_of("status", listed(status), get_args(Status))
    return reads.Selection.asked(listed(status), listed(reason), since=since)
