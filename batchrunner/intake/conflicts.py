"""The second half of `submit`: compare with what is stored, and queue what is new."""

from collections.abc import Sequence
from dataclasses import replace

from batchrunner.core.errors import InputError
from batchrunner.core.job import Draft
from batchrunner.intake.estimate import Estimate
from batchrunner.intake.problems import PROBLEMS_LISTED
from batchrunner.intake.provider_advice import ProviderAdvice
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.reuse import Savings
from batchrunner.intake.submission import Submission
from batchrunner.store import intake, migrate, prefixes, totals
from batchrunner.store.database import Database
from batchrunner.store.intake import Known, OnConflict
from batchrunner.store.spool import Origin

_ON_CONFLICT = (
    "Use a new --batch, or --on-conflict skip (keep the old), "
    "update (change those with no answer yet) or replace (ask again). "
    "To give cut answers a higher limit, use `batchrunner retry --max-tokens N`."
)


class Reconciliation:
    """A submission set against the jobs that are stored."""

    def __init__(
        self,
        submission: Submission,
        on_conflict: OnConflict,
        advice: ProviderAdvice | None,
        savings: Savings,
        stored: int = 0,
    ) -> None:
        self._advice = advice
        self._savings = savings
        self._submission = submission
        self._on_conflict = on_conflict
        self._overwrites = on_conflict in ("update", "replace")
        self._report = replace(submission.report, notes=[*submission.report.notes])
        self._conflicts: list[str] = []
        self._stored = stored
        self._exists = True  # the database
        self._set_otherwise = self._labelled_otherwise = 0

    def rehearse(self, database: Database, estimate: Estimate | None = None) -> SubmitReport:
        """Count what queuing would do, writing nothing."""
        self._exists = migrate.exists(database)
        if self._exists:
            migrate.prepare(database, create=False)
            self._count_stored(database)
        return self._rehearse(database, estimate)

    def _rehearse(self, database: Database, estimate: Estimate | None = None) -> SubmitReport:
        report = self._report
        for drafts, places in self._submission.chunks():
            known: Sequence[Known] = ()
            if self._stored:
                with database.read() as connection:
                    if batch := intake.batch_id(connection, drafts[0].lane.batch):
                        known = intake.find(connection, batch, drafts)
            new, changed, _ = self._part(drafts, places, known)
            if changed:
                with database.read() as connection:
                    changed = intake.would_overwrite(
                        connection, drafts, changed, answered_too=self._on_conflict == "replace"
                    )
                report.overwritten += len(changed)
            if estimate:
                report.first_request = report.first_request or estimate.first_request(drafts[0])
                taken = [*new, *(drafts[job.index] for job in changed)]
                self._savings.rehearse(database if self._exists else None, taken)
                for draft in taken:
                    estimate.add(draft)
        self._refuse_conflicts("Nothing was queued.")
        if estimate:
            estimate.write_to(report)
        return self._concluded(queued=False)

    def queue(self, database: Database) -> SubmitReport:
        """In short transactions, so that workers go on meanwhile."""
        submission, report = self._submission, self._report
        migrate.prepare(database, create=True)
        self._count_stored(database)
        for name in submission.empty_batches:
            with database.write() as connection:
                intake.open_batch(connection, name, ())
        if self._stored and self._on_conflict == "error":
            trial = Reconciliation(submission, "error", None, self._savings, self._stored)
            rehearsal = trial._rehearse(database)
            if not rehearsal.added:
                return rehearsal
        sampling = submission.sample is not None
        ours: dict[int, int] = {}  # the last position of each batch that holds only this input
        replaces = self._on_conflict == "replace"
        for drafts, places in submission.chunks():
            self._savings.prepare(database, drafts, overwrites=self._overwrites)
            with database.write() as connection:
                name, added = drafts[0].lane.batch, report.added
                batch, last = intake.open_batch(connection, name, submission.columns[name])
                untouched = last == ours.get(batch, 0)
                known = [] if untouched else intake.find(connection, batch, drafts)
                new, changed, relabelled = self._part(drafts, places, known)
                self._refuse_conflicts(f"Another submit got there first; {added:,} were queued.")
                intake.relabel(connection, drafts, relabelled)
                taken = changed and intake.would_overwrite(
                    connection, drafts, changed, answered_too=replaces
                )
                self._savings.add(connection, [*new, *(drafts[job.index] for job in taken)])
                report.overwritten += intake.overwrite(
                    connection, batch, drafts, changed, answered_too=replaces
                )
                last = intake.add(connection, batch, last, drafts, known, sampling=sampling)
                if untouched:
                    ours[batch] = last
        if report.overwritten:
            for name in report.batches:
                with database.write() as connection:
                    prefixes.prune(connection, intake.open_batch(connection, name, ())[0])
        return self._concluded(queued=True)

    def _count_stored(self, database: Database) -> None:
        with database.read() as connection:
            for name in self._report.batches:
                if batch := intake.batch_id(connection, name):
                    self._stored += sum(totals.counts(connection, batch).values())

    def _part(
        self, drafts: list[Draft], places: list[Origin], known: Sequence[Known]
    ) -> tuple[list[Draft], list[Known], list[Known]]:
        """Count a chunk. Return its new drafts, and the jobs to overwrite and to relabel."""
        report = self._report
        same = [job for job in known if job.asks_the_same_as(drafts[job.index])]
        relabelled = [job for job in same if not job.has_the_metadata_of(drafts[job.index])]
        self._labelled_otherwise += len(relabelled)
        changed = [job for job in known if job.fingerprint != drafts[job.index].fingerprint]
        if not self._overwrites:
            differing = len(changed)
            changed = [job for job in changed if not job.asks_the_same_as(drafts[job.index])]
            self._set_otherwise += differing - len(changed)
        report.added += len(drafts) - len(known)
        report.known += len(known) - len(changed)
        report.changed += len(changed)
        for job in changed[: PROBLEMS_LISTED - len(self._conflicts)]:
            custom_id, at = drafts[job.index].custom_id, self._submission.at(places[job.index])
            self._conflicts.append(f"{at}: job {custom_id!r} was submitted with another request")
        stored = {job.index for job in known}
        new = [draft for at, draft in enumerate(drafts) if at not in stored] if known else drafts
        if self._advice:
            self._advice.add(new)
        return (new, changed, relabelled) if self._overwrites else (new, [], [])

    def _refuse_conflicts(self, outcome: str) -> None:
        if self._conflicts and self._on_conflict == "error":
            raise InputError(self._conflicts, self._report.changed, f"{outcome} {_ON_CONFLICT}")

    def _concluded(self, *, queued: bool) -> SubmitReport:
        report = self._report
        if self._advice:
            report.notes += self._advice.notes()
        report.reusable = self._savings.jobs
        if report.reusable:
            report.notes.append(self._savings.note(queued=queued))
        if self._labelled_otherwise:
            then = "updated" if self._overwrites else "kept; --on-conflict update takes the new"
            report.notes.append(
                f"The metadata differs for {self._labelled_otherwise:,} of the known jobs: {then}."
            )
        others = self._stored - report.known - report.changed
        if others > 0 and self._submission.rows and not self._submission.sample:
            report.notes.append(
                f"Already there but not in this input, and kept: {others:,}. An edited row with no "
                "id is a new job, as is each row once --repeat or a second --model is added."
            )
        if self._set_otherwise:
            report.notes.append(
                f"The endpoint, priority or policy differs for {self._set_otherwise:,} of the "
                "known jobs; --on-conflict update applies it to those with no answer yet."
            )
        return report
