"""The front door: everything that the command line and the page do goes through here."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, cast, get_args

from batchrunner.api import changes, status
from batchrunner.api.changes import Scope
from batchrunner.api.comparison import Comparison
from batchrunner.api.drafting import Drafter, Variants
from batchrunner.api.estimate import Estimate
from batchrunner.api.reports import (
    JobReport,
    Result,
    RetryReport,
    RunReport,
    StatusReport,
    SubmitReport,
)
from batchrunner.api.shaping import Shaper
from batchrunner.api.submission import Submission, batch_name
from batchrunner.config import Config, load_config
from batchrunner.core import checks, retry, rows
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Status
from batchrunner.files.rows import row_from_object
from batchrunner.files.sources import Reading, sources_of
from batchrunner.store import migrate, reads
from batchrunner.store.database import Database, locate
from batchrunner.store.intake import OnConflict
from batchrunner.store.spool import Spool
from batchrunner.worker.options import Options

if TYPE_CHECKING:
    from batchrunner.api.browse import Page
    from batchrunner.api.charts import Charts
    from batchrunner.api.export import ExportReport
    from batchrunner.api.run import Run

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None


class Frame(Protocol):
    """A pandas DataFrame."""

    def itertuples(self) -> Iterable[Any]: ...


class Queue:
    """A database of jobs. `db` and `config` default as they do on the command line."""

    def __init__(self, db: Path | None = None, *, config: Path | None = None) -> None:
        self._database = Database(locate(db))
        self._config_path = config

    def submit(
        self,
        jobs: Path | Iterable[Path] | Iterable[Mapping[Any, Any]] | Frame,
        *,
        batch: str | None = None,
        on_conflict: OnConflict = "error",
        skip_invalid: bool = False,
        dry_run: bool = False,
        template: str | None = None,
        id_field: str | None = None,
        attach_field: Names = None,
        encoding: str | None = None,
        format: str | None = None,
        repeat: int = 1,
        progress: Callable[[int], None] | None = None,
        **settings: Any,
    ) -> SubmitReport:
        """Queue the rows of files, any iterable of dicts or a DataFrame: all of them, or none.

        `settings` are the keys of a job, such as `model` or `on_length`, and `schema`. A row's
        own keys beat them. `model` may be a list, to compare models. With a `template`, `system`
        is a template too. `progress` is told now and then how many rows have been read.
        """
        _one_of("on_conflict", [on_conflict], get_args(OnConflict))
        models = _listed(settings.pop("model", None))
        if len(models) == 1:
            settings["model"] = models.pop()
        variants = Variants(models, repeat)
        given, templates = _settings(settings), {}
        if template is not None:
            system = given.get("system") or self._config.defaults.get("system")
            templates = {"prompt": template} | ({"system": system} if system else {})
        drafter = Drafter(self._config, given)
        shaper = Shaper(templates, id_field, _listed(attach_field))
        sources = sources_of(jobs, Reading(format, encoding or "utf-8", shaper.columns))
        name = None if batch is None else batch_name(batch)
        with closing(Spool()) as spool:
            submission = Submission(sources, spool, skip_invalid=skip_invalid)
            submission.read(name, shaper, drafter, variants, progress)
            comparison = Comparison(submission, on_conflict)
            if dry_run:
                return comparison.rehearse(self._database, Estimate(self._config, drafter))
            return comparison.queue(self._database)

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
        follow: bool = True,
    ) -> "Run":
        """Start a worker in the background. `follow` keeps 8 bytes a job, to iterate over it."""
        from batchrunner.api.run import Run  # aiohttp is slow to import

        options = Options(
            _batch_names(batch),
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
    ) -> Iterator[Result]:
        """Rows of `results` in input order. `since` keeps the jobs that ended then or later."""
        _one_of("status", _listed(status), get_args(Status))
        which = reads.Selection(_listed(status), _listed(reason), since=since)
        database, batches = self._database, self._scope(batch).batches
        return (
            _in_column_order(row, one.columns)
            for one in batches
            for page in reads.pages_of_ids(database, one.id, which)
            for row in reads.results_of(database, page)
        )

    def export(
        self,
        to: Path | BinaryIO,
        batch: Names = None,
        *,
        format: str | None = None,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> "ExportReport":
        """Write results in input order. `format` is by default that of the file's name."""
        from batchrunner.api.export import export

        _one_of("status", _listed(status), get_args(Status))
        which = reads.Selection(_listed(status), since=since)
        return export(self._scope(batch), which, to, format, expand_json, progress)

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

        _one_of("status", _listed(status), get_args(Status))
        return browse(self._scope(batch), status, reason, search, cursor, size)

    def charts(self, batch: str) -> "Charts":
        """The spread of a batch's output tokens, and its throughput over time."""
        from batchrunner.api.charts import charts

        return charts(self._scope(batch))

    def status(self, batch: Names = None) -> StatusReport:
        migrate.prepare(self._database, create=False)
        return status.status_of(self._database, _batch_names(batch))

    def job(self, id: str, *, batch: str | None = None, variant: str | None = None) -> JobReport:
        """One job, call by call."""
        page = next(self._scope(batch, id, variant).pages())[1]
        first, *others = reads.results_of(self._database, page[:10])
        if others:
            variants = ", ".join(repr(result["variant"]) for result in (first, *others))
            raise UsageError(
                f"Job {id!r} has several variants ({variants}): name one with --variant."
            )
        return status.job_report(self._database, cast(Result, first))

    def retry(
        self,
        batch: Names = None,
        *,
        reason: Names = None,
        id: Names = None,
        variant: str | None = None,
        **settings: Any,
    ) -> RetryReport:
        """Queue a new attempt for failed jobs. Here `settings` beat the job's own."""
        given = _settings(settings)
        if "metadata" in given:
            raise UsageError("A retry cannot change metadata.")
        reasons = retry.reasons_taken(_listed(reason), given, by_id=bool(_listed(id)))
        scope = self._scope(batch, id, variant)
        return changes.retry_jobs(scope, reasons, Drafter(self._config, given))

    def approve(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        text: str | None = None,
    ) -> int:
        """Accept answers that are in review, or with `text` a correction. Return how many were."""
        return changes.approve(self._scope(batch, id, variant), text)

    def discard(self, id: Names = None, *, batch: Names = None, variant: str | None = None) -> int:
        """Fail answers that are in review. Return how many were."""
        return changes.discard(self._scope(batch, id, variant))

    def cancel(self, batch: Names = None, *, id: Names = None, variant: str | None = None) -> int:
        """End queued and running jobs, and so their calls in flight. Return how many."""
        return changes.cancel(self._scope(batch, id, variant))

    def delete(
        self, batch: Names = None, *, before: datetime | None = None, dry_run: bool = False
    ) -> int:
        """Remove a batch, or the jobs that ended `before` a time, for good. Return how many."""
        if batch is None and before is None:
            raise UsageError("Name a batch to delete, or an age with --older-than.")
        return changes.delete(self._scope(batch), before, dry_run=dry_run)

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

    @cached_property
    def _config(self) -> Config:
        return load_config(self._config_path)

    def _scope(self, batch: Names, id: Names = None, variant: str | None = None) -> Scope:
        migrate.prepare(self._database, create=False)
        with self._database.read() as connection:
            batches = reads.batches_named(connection, _batch_names(batch))
        if id is not None and not _listed(id):
            batches = []  # an empty list of ids names no job, not every job
        scope = Scope(self._database, batches, [rows.id_from(one) for one in _listed(id)], variant)
        scope.check_ids()
        return scope


def _in_column_order(row: dict[str, Any], columns: Sequence[str]) -> Result:
    """Postgres keeps an object's keys in an order of its own."""
    if len(metadata := row["metadata"]) > 1:
        row["metadata"] = {key: metadata[key] for key in columns if key in metadata} | metadata
    return cast(Result, row)


def _settings(settings: dict[str, Any]) -> rows.Settings:
    given = row_from_object(settings)
    if isinstance(given, UsageError):
        raise UsageError(f"Bad settings: {given}")
    if (schema := given.pop("schema", None)) is not None:
        if not isinstance(schema, dict):
            raise UsageError("The schema must be a JSON object; in Python, a dict.")
        given["response_format"] = checks.response_format(schema)
    return rows.settings_from(given)


def _listed(names: Names) -> list[str]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [str(names)]


def _batch_names(names: Names) -> tuple[str, ...]:
    if names is not None and not _listed(names):  # a filter that found none must not mean all
        raise UsageError("The list of batches is empty: name one, or pass None for all.")
    return tuple(batch_name(name) for name in _listed(names))


def _one_of(what: str, values: Iterable[str], allowed: Sequence[str]) -> None:
    for value in values:
        if value not in allowed:
            raise UsageError(f"There is no {what} {value!r}: use one of {', '.join(allowed)}.")
