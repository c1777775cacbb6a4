"""The last step of `submit`: make the changes, or count what they would buy."""

from array import array
from collections import Counter
from collections.abc import Iterator

from sqlalchemy.engine import Connection

from batchrunner.config import Config
from batchrunner.core.origin import Draft
from batchrunner.intake.conflicts import Changes, Rules
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.estimate import Estimate
from batchrunner.intake.provider_advice import ProviderAdvice
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.reuse import Savings
from batchrunner.intake.submission import Chunk, Submission
from batchrunner.intake.survey import Survey
from batchrunner.store import budgets, history, holds, intake, matching, migrate, prefixes, starts
from batchrunner.store.database import Database


class Queuing:
    def __init__(
        self,
        database: Database,
        config: Config,
        drafter: Drafter,
        submission: Submission,
        rules: Rules,
    ) -> None:
        self._database = database
        self._submission = submission
        self._spool = submission.spool
        self._report = submission.report
        self._rules = rules
        self._caps = config.caps
        self._replaces = rules.on_conflict == "replace"
        self._survey = Survey(database, submission, rules)
        self._estimate = Estimate(config, drafter)
        self._advice = ProviderAdvice(config, drafter)
        self._savings = Savings(config, drafter)
        self._job_ids: array[int] | None = None
        self._long: Counter[str] = Counter()  # requests that may share a start, by batch
        self._handled_otherwise = self._new_metadata = 0

    def rehearse(self) -> SubmitReport:
        """Count what `queue` would do."""
        database, report, estimate = self._database, self._report, self._estimate
        if exists := migrate.exists(database):
            migrate.prepare(database, create=False)
            self._survey.take(None)
        report.first_request = next(
            (estimate.first_request(chunk.drafts[0]) for chunk in self._submission.chunks()), None
        )
        for chunk in self._chunks_to_change():
            target = self._survey.targets.get(chunk.batch)
            if exists:
                with database.read() as connection:
                    changes = self._changes(connection, chunk, target.id if target else None)
                    asking = self._asking(connection, chunk, changes)
                    bought = self._savings.add(connection, asking, exactly=True)
            else:
                changes = self._rules.changes(chunk.drafts, ())
                bought = self._savings.add(None, asking := chunk.drafts, exactly=True)
            self._count(chunk, changes, overwritten=len(asking) - len(changes.new))
            unasked = [chunk.drafts[job.index] for job in changes.to_restore if job.unasked]
            for draft in bought + unasked:
                estimate.add(draft)
        estimate.write_to(report)
        return self._concluded(queued=False)

    def queue(self, max_cost: float | None, max_tokens: int | None, *, track: bool) -> SubmitReport:
        """In short transactions, so that workers go on. Submitting again mends a crash."""
        database, submission = self._database, self._submission
        migrate.prepare(database, create=True)
        if track:
            rows = array("q", (d.place[1] for chunk in submission.chunks() for d in chunk.drafts))
            self._report.row_numbers = rows
            self._report.job_ids = self._job_ids = array("q", [0]) * len(rows)
        self._survey.take(self._job_ids)
        with database.write() as connection:  # before any worker can claim a job
            budgets.keep(connection, self._report.batches, max_cost, max_tokens, self._caps)
        for job_ids in self._spool.going():  # first, so that no worker buys them meanwhile
            with database.write() as connection:
                history.withdraw(connection, job_ids)
        ours: dict[int, int] = {}  # the last position of each batch that holds only this input
        for chunk in self._chunks_to_change():
            with database.write() as connection:
                self._write(connection, chunk, ours)
        self._close_batches()
        return self._concluded(queued=True)

    def _chunks_to_change(self) -> Iterator[Chunk]:
        for chunk in self._submission.chunks():
            target = self._survey.targets.get(chunk.batch)
            to_move = target and chunk.first in target.misplaced and self._orders(chunk.batch)
            if not target or to_move or chunk.first in target.changed:
                yield chunk
            else:
                self._report.known += len(chunk.drafts)

    def _orders(self, name: str) -> bool:
        """Whether the batch takes the order of this input."""
        target = self._survey.targets.get(name)
        synced = self._rules.sync and not self._submission.sample
        return target is not None and (target.is_whole or synced)

    def _write(self, connection: Connection, chunk: Chunk, ours: dict[int, int]) -> None:
        drafts, recipe = chunk.drafts, self._rules.recipe
        batch, last = intake.open_batch(
            connection, chunk.batch, self._submission.columns[chunk.batch]
        )
        if untouched := last == ours.get(batch, 0):
            ours[batch] = last + len(drafts)
        # The survey may be out of date: only now is the batch locked.
        changes = self._changes(connection, chunk, None if untouched else batch)
        self._survey.note_conflicts(drafts, changes.conflicts)
        queued = f"{self._report.added:,} were queued"
        self._survey.refuse_conflicts(f"Another submit got there first; {queued}.")

        intake.set_aside(connection, [job.job_id for job in changes.ousted])
        intake.relabel(connection, recipe, drafts, changes.to_relabel)
        if changes.to_restore:
            history.restore(connection, [job.job_id for job in changes.to_restore])
        self._savings.add(connection, self._asking(connection, chunk, changes))
        overwritten = intake.overwrite(
            connection, batch, recipe, drafts, changes.to_overwrite, answered_too=self._replaces
        )
        if self._orders(chunk.batch):
            places = range(chunk.first + 1, chunk.first + len(drafts) + 1)
            intake.place(connection, batch, last, places, [*changes.jobs.values()])
            new = {places[index]: drafts[index] for index in changes.new}
        elif new := {at: drafts[index] for at, index in enumerate(changes.new, last + 1)}:
            intake.place(connection, batch, last, range(last + 1, last + len(new) + 1), ())
        if new:
            intake.add(connection, batch, recipe, new)
        self._long[chunk.batch] += sum(len(draft.request) >= starts.SHORTEST for draft in drafts)
        if self._job_ids:
            for job in matching.named(connection, batch, drafts):
                self._job_ids[chunk.overall + job.index] = job.job_id
        self._count(chunk, changes, overwritten)

    def _close_batches(self) -> None:
        targets = self._survey.targets
        swapped = targets and self._report.added and self._spool.count_going()[0]
        for name in self._report.batches:
            with self._database.write() as connection:
                batch, _ = intake.open_batch(connection, name, ())
                if name in targets and targets[name].is_whole:
                    intake.note_all_seen(connection, batch, self._submission.columns.get(name, ()))
                if self._report.overwritten:
                    prefixes.prune(connection, batch)
                if swapped:  # the rows that paused it may have been mended
                    holds.lift(connection, batch)
            starts.gather(self._database, batch, self._long[name])
        if not all(target.is_whole for target in targets.values()):
            for job_ids in self._spool.held():
                with self._database.write() as connection:
                    intake.note_seen(connection, job_ids)

    def _changes(self, connection: Connection, chunk: Chunk, batch: int | None) -> Changes:
        if not batch:
            return self._rules.changes(chunk.drafts, ())
        named = matching.named(connection, batch, chunk.drafts)
        surveyed = chunk.batch in self._survey.targets
        taken = self._spool.taken(chunk.batch, chunk.first, len(chunk.drafts)) if surveyed else {}
        return self._rules.changes(chunk.drafts, named, matching.numbered(connection, taken))

    def _asking(self, connection: Connection, chunk: Chunk, changes: Changes) -> list[Draft]:
        """The drafts that would be asked."""
        drafts = chunk.drafts
        overwritable = changes.to_overwrite and intake.would_overwrite(
            connection, drafts, changes.to_overwrite, answered_too=self._replaces
        )
        return [drafts[index] for index in (*changes.new, *(job.index for job in overwritable))]

    def _count(self, chunk: Chunk, changes: Changes, overwritten: int) -> None:
        report = self._report
        changed = len(changes.to_overwrite or changes.conflicts)
        report.added += len(changes.new)
        report.known += len(changes.jobs) - changed
        report.changed += changed
        report.overwritten += overwritten
        report.restored += len(changes.to_restore)
        self._new_metadata += changes.new_metadata
        self._handled_otherwise += 0 if self._rules.overwrites else len(changes.handled_otherwise)
        self._advice.add([chunk.drafts[index] for index in changes.new])

    def _concluded(self, *, queued: bool) -> SubmitReport:
        report = self._report
        going, replaced = self._spool.count_going() if self._survey.targets else (0, 0)
        # To the user, an edited row is one job that changed, not one withdrawn and one added.
        replaced = min(replaced, report.added)
        report.withdrawn, report.added = going - replaced, report.added - replaced
        report.changed += replaced
        report.overwritten += replaced
        report.notes += self._advice.notes()
        report.reusable = self._savings.jobs
        if report.reusable:
            report.notes.append(self._savings.note(queued=queued))
        report.notes += self._notes(queued=queued)
        return report

    def _notes(self, *, queued: bool) -> Iterator[str]:
        if self._new_metadata:
            take = "took" if queued else "would take"
            yield f"{self._new_metadata:,} of the known jobs {take} new metadata."
        kept = sum(max(0, target.current - target.held) for target in self._survey.targets.values())
        if kept and self._submission.rows and not self._submission.sample:
            if self._rules.source is not None:
                why = "Their source was deleted, or is not known; --sync withdraws the latter."
            elif self._rules.sync:
                why = "They may be those of a skipped row, or of a file with no rows."
            else:
                why = "If rows were edited or removed, add --sync to withdraw their jobs."
            yield f"Already there but not in this input, and kept: {kept:,}. {why}"
        if self._handled_otherwise:
            yield (
                f"The endpoint, priority or policy differs for {self._handled_otherwise:,} of the "
                "known jobs; --on-conflict update applies it to those with no answer yet."
            )
