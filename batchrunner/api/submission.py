"""`submit`: check every row, compare with what is stored, and only then queue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from batchrunner.api.drafting import Drafter, Variants
from batchrunner.api.estimate import Estimate
from batchrunner.api.reports import SubmitReport
from batchrunner.api.shaping import Shaper
from batchrunner.core import rows
from batchrunner.core.errors import InputError, UsageError
from batchrunner.core.job import Draft
from batchrunner.files.rows import MAX_COLUMNS, Source
from batchrunner.store import intake, migrate
from batchrunner.store.database import Database
from batchrunner.store.intake import Known, OnConflict
from batchrunner.store.spool import Place, Spool

PROBLEMS_LISTED = 20
MAX_PROBLEMS = 10_000  # then the rest is not read, unless they are to be skipped
MAX_BATCH_NAME = 200

_ON_CONFLICT = (
    "Use a new --batch, or --on-conflict skip (keep the old), "
    "update (change those with no answer yet) or replace (ask again)."
)


def batch_name(pattern: str) -> str:
    now = datetime.now()
    name = pattern.replace("{date}", f"{now:%Y-%m-%d}").replace("{time}", f"{now:%H%M%S}")
    if not name.strip() or len(name) > MAX_BATCH_NAME or not name.isprintable():
        raise UsageError(f"Name the batch with 1 to {MAX_BATCH_NAME} printable characters.")
    return name


class Submission:
    """The rows of some sources, checked and waiting in a spool."""

    def __init__(self, sources: Sequence[Source], spool: Spool, *, skip_invalid: bool) -> None:
        self.report = SubmitReport()
        self.columns: dict[str, dict[str, object]] = {}  # each batch's metadata keys, in order
        self.spool = spool
        self._sources = sources
        self._skip_invalid = skip_invalid

    def read(
        self,
        batch: str | None,
        shaper: Shaper,
        drafter: Drafter,
        variants: Variants,
        progress: Callable[[int], None] | None,
    ) -> None:
        count, add = 0, self.spool.add
        for index, source in enumerate(self._sources):
            name, before = batch or batch_name(source.batch), count
            columns = self.columns.get(name, {})
            for number, row in source.rows:
                count += 1
                if progress and not count % 1000:
                    progress(count)
                try:
                    if isinstance(row, UsageError):
                        raise row
                    fields = shaper.fields(row, source)
                    custom_id = fields.custom_id or rows.hashed_id(row)
                    drafts = drafter.drafts(name, custom_id, fields, variants)
                except UsageError as error:
                    self._problem((index, number), str(error))
                    continue
                for draft in drafts:
                    add(draft, (index, number), fields.custom_id is None)
                self.columns[name] = columns
                if not fields.metadata.keys() <= columns.keys() and len(columns) < MAX_COLUMNS:
                    columns |= dict.fromkeys(fields.metadata)
            self.report.notes += source.notes
            if count == before:
                self.report.notes.append(f"{source.name} has no rows.")
        if progress:
            progress(count)
        self._finish(count)

    def at(self, place: Place) -> str:
        return self._sources[place[0]].at(place[1])

    def _finish(self, count: int) -> None:
        report = self.report
        if not count:
            names = ", ".join(source.name for source in self._sources)
            raise UsageError(f"{names}: there are no rows, so nothing was queued.")
        for custom_id, place, first in self.spool.finish():
            self._problem(place, f"the id {custom_id!r} is also at {self.at(first)}: change one")
        report.batches = list(self.columns)
        report.metadata_keys = list({key: None for keys in self.columns.values() for key in keys})
        if report.invalid and not (self._skip_invalid and report.batches):
            advice = "Nothing was queued. Mend these rows" + (
                ", or leave them out with --skip-invalid." if report.batches else "."
            )
            raise InputError(report.problems, report.invalid, advice)

    def _problem(self, place: Place, cause: str) -> None:
        report = self.report
        report.invalid += 1
        if len(report.problems) < PROBLEMS_LISTED:
            report.problems.append(f"{self.at(place)}: {cause}")
        if report.invalid >= MAX_PROBLEMS and not self._skip_invalid:
            advice = f"Gave up at {self.at(place)}, and nothing was queued. Mend these rows."
            raise InputError(report.problems, report.invalid, advice)


class Comparison:
    """A submission set against the jobs that are stored."""

    def __init__(self, submission: Submission, on_conflict: OnConflict) -> None:
        self._submission = submission
        self._on_conflict = on_conflict
        self._overwrites = on_conflict in ("update", "replace")
        self._report = replace(submission.report, notes=[*submission.report.notes])
        self._conflicts: list[str] = []
        self._set_otherwise = 0

    def rehearse(self, database: Database, estimate: Estimate | None = None) -> SubmitReport:
        """Count what queuing would do, writing nothing."""
        report = self._report
        if stored := migrate.exists(database):
            migrate.prepare(database, create=False)
        for drafts, places in self._submission.spool.chunks():
            known: Sequence[Known] = ()
            if stored:
                with database.read() as connection:
                    if batch := intake.batch_id(connection, drafts[0].lane.batch):
                        known = intake.find(connection, batch, drafts)
            new, changed = self._part(drafts, places, known)
            if estimate:
                report.first_request = report.first_request or estimate.first_request(drafts[0])
                for draft in (*new, *(drafts[job.index] for job in changed)):
                    estimate.add(draft)
        self._refuse_conflicts("Nothing was queued.")
        if estimate:
            report.estimated_input_tokens = estimate.input_tokens
            report.max_output_tokens = estimate.max_output_tokens
            report.max_cost_usd = estimate.max_cost_usd
        return self._concluded()

    def queue(self, database: Database) -> SubmitReport:
        """In short transactions, so that workers go on meanwhile."""
        submission, report = self._submission, self._report
        migrate.prepare(database, create=True)
        with database.read() as connection:
            revisits = any(intake.batch_id(connection, name) for name in report.batches)
        if revisits and self._on_conflict == "error":
            rehearsal = Comparison(submission, "error").rehearse(database)
            if not rehearsal.added:
                return rehearsal
        ours: dict[int, int] = {}  # the last position of each batch that holds only this input
        for drafts, places in submission.spool.chunks():
            with database.write() as connection:
                name, added = drafts[0].lane.batch, report.added
                batch, last = intake.open_batch(connection, name, submission.columns[name])
                untouched = last == ours.get(batch, 0)
                known = [] if untouched else intake.find(connection, batch, drafts)
                new, changed = self._part(drafts, places, known)
                self._refuse_conflicts(f"Another submit got there first; {added:,} were queued.")
                report.overwritten += intake.overwrite(
                    connection, batch, drafts, changed, answered_too=self._on_conflict == "replace"
                )
                intake.add(connection, batch, last, new)
                if untouched:
                    ours[batch] = last + len(new)
        return self._concluded()

    def _part(
        self, drafts: list[Draft], places: list[Place], known: Sequence[Known]
    ) -> tuple[list[Draft], list[Known]]:
        """Count a chunk. Return its new drafts, and the stored jobs that are to be overwritten."""
        report = self._report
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
        return new, changed if self._overwrites else []

    def _refuse_conflicts(self, outcome: str) -> None:
        if self._conflicts and self._on_conflict == "error":
            raise InputError(self._conflicts, self._report.changed, f"{outcome} {_ON_CONFLICT}")

    def _concluded(self) -> SubmitReport:
        if self._set_otherwise:
            self._report.notes.append(
                f"The endpoint, priority or policy differs for {self._set_otherwise:,} of the "
                "known jobs; --on-conflict update applies it to those with no answer yet."
            )
        return self._report
