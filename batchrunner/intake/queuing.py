"""The second half of `submit`: queue what is new or changed, or count what that would buy."""

from collections.abc import Iterator, Sequence

from sqlalchemy.engine import Connection

from batchrunner.config import Config
from batchrunner.core.job import Draft
from batchrunner.intake.conflicts import Changes, Reconciler
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.estimate import Estimate
from batchrunner.intake.provider_advice import ProviderAdvice
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.reuse import Savings
from batchrunner.intake.submission import Submission
from batchrunner.store import intake, migrate, prefixes, totals
from batchrunner.store.database import Database
from batchrunner.store.intake import Known, OnConflict


class Queuing:
    def __init__(
        self,
        database: Database,
        config: Config,
        drafter: Drafter,
        submission: Submission,
        on_conflict: OnConflict,
    ) -> None:
        self._database = database
        self._submission = submission
        self._on_conflict = on_conflict
        self._replaces = on_conflict == "replace"
        self._estimate = Estimate(config, drafter)
        self._advice = ProviderAdvice(config, drafter)
        self._savings = Savings(config, drafter)

    def rehearse(self) -> SubmitReport:
        """Count what `queue` would do."""
        database, estimate = self._database, self._estimate
        if exists := migrate.exists(database):
            migrate.prepare(database, create=False)
        comparison = self._comparison(self._count_stored() if exists else 0)
        report = comparison.report
        for drafts, changes in self._compare(comparison):
            overwritten = []
            if changes.to_overwrite:
                with database.read() as connection:
                    overwritten = self._overwritable(connection, drafts, changes)
            report.overwritten += len(overwritten)
            report.first_request = report.first_request or estimate.first_request(drafts[0])
            self._advice.add(changes.new)
            self._savings.rehearse(database if exists else None, changes.new + overwritten)
            for draft in changes.new + overwritten:
                estimate.add(draft)
        estimate.write_to(report)
        return self._concluded(comparison, queued=False)

    def queue(self) -> SubmitReport:
        database = self._database
        migrate.prepare(database, create=True)
        stored = self._count_stored()
        for name in self._submission.empty_batches:
            with database.write() as connection:
                intake.open_batch(connection, name, ())
        if stored and self._on_conflict == "error":  # a conflict anywhere must queue nothing
            trial = self._comparison(stored)
            if not sum(len(changes.new) for _, changes in self._compare(trial)):
                return trial.concluded()
        comparison = self._comparison(stored)
        self._write(comparison)
        if comparison.report.overwritten:
            for name in comparison.report.batches:
                with database.write() as connection:
                    prefixes.prune(connection, intake.open_batch(connection, name, ())[0])
        return self._concluded(comparison, queued=True)

    def _compare(self, comparison: Reconciler) -> Iterator[tuple[list[Draft], Changes]]:
        """Each chunk and what it would change, by reading alone."""
        for drafts, places in self._submission.chunks():
            known: Sequence[Known] = ()
            if comparison.stored:
                with self._database.read() as connection:
                    if batch := intake.batch_id(connection, drafts[0].lane.batch):
                        known = intake.find(connection, batch, drafts)
            yield drafts, comparison.count(drafts, places, known)
        comparison.refuse_conflicts("Nothing was queued.")

    def _write(self, comparison: Reconciler) -> None:
        """In short transactions, so that workers go on meanwhile."""
        submission, report = self._submission, comparison.report
        sampling = submission.sample is not None
        ours: dict[int, int] = {}  # the last position of each batch that holds only this input
        for drafts, places in submission.chunks():
            name, raced = drafts[0].lane.batch, f"{report.added:,} were queued"
            with self._database.write() as connection:
                batch, last = intake.open_batch(connection, name, submission.columns[name])
                untouched = last == ours.get(batch, 0)
                known = [] if untouched else intake.find(connection, batch, drafts)
                changes = comparison.count(drafts, places, known)
                comparison.refuse_conflicts(f"Another submit got there first; {raced}.")
                overwritable = self._overwritable(connection, drafts, changes)
                self._savings.add(connection, changes.new + overwritable)
                intake.relabel(connection, drafts, changes.to_relabel)
                report.overwritten += intake.overwrite(
                    connection, batch, drafts, changes.to_overwrite, answered_too=self._replaces
                )
                last = intake.add(connection, batch, last, drafts, known, sampling=sampling)
            if untouched:
                ours[batch] = last
            self._advice.add(changes.new)

    def _overwritable(
        self, connection: Connection, drafts: list[Draft], changes: Changes
    ) -> list[Draft]:
        jobs = changes.to_overwrite and intake.would_overwrite(
            connection, drafts, changes.to_overwrite, answered_too=self._replaces
        )
        return [drafts[job.index] for job in jobs]

    def _comparison(self, stored: int) -> Reconciler:
        return Reconciler(self._submission, self._on_conflict, stored)

    def _count_stored(self) -> int:
        with self._database.read() as connection:
            ids = [intake.batch_id(connection, name) for name in self._submission.report.batches]
            return sum(sum(totals.counts(connection, batch).values()) for batch in ids if batch)

    def _concluded(self, comparison: Reconciler, *, queued: bool) -> SubmitReport:
        report = comparison.report
        report.notes += self._advice.notes()
        report.reusable = self._savings.jobs
        if report.reusable:
            report.notes.append(self._savings.note(queued=queued))
        return comparison.concluded()
