"""A submission set against the jobs that are stored: which are new, known and changed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from batchrunner.core.errors import InputError
from batchrunner.core.job import Draft
from batchrunner.intake.problems import PROBLEMS_LISTED
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.submission import Submission
from batchrunner.store.intake import Known, OnConflict
from batchrunner.store.spool import Origin

_ON_CONFLICT = (
    "Use a new --batch, or --on-conflict skip (keep the old), "
    "update (change those with no answer yet) or replace (ask again). "
    "To give cut answers a higher limit, use `batchrunner retry --max-tokens N`."
)


class Changes(NamedTuple):
    new: list[Draft]
    to_overwrite: list[Known]
    to_relabel: list[Known]


class Reconciler:
    """One pass over a submission, counted into a report of its own."""

    def __init__(self, submission: Submission, on_conflict: OnConflict, stored: int) -> None:
        """`stored` is how many jobs its batches held before."""
        self.report = replace(submission.report, notes=[*submission.report.notes])
        self.overwrites = on_conflict in ("update", "replace")
        self.stored = stored
        self._submission = submission
        self._on_conflict = on_conflict
        self._conflicts: list[str] = []
        self._set_otherwise = self._labelled_otherwise = 0

    def count(self, drafts: list[Draft], places: list[Origin], known: Sequence[Known]) -> Changes:
        report = self.report
        same = [job for job in known if job.asks_the_same_as(drafts[job.index])]
        relabelled = [job for job in same if not job.has_the_metadata_of(drafts[job.index])]
        self._labelled_otherwise += len(relabelled)
        changed = [job for job in known if job.fingerprint != drafts[job.index].fingerprint]
        if not self.overwrites:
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
        return Changes(new, changed, relabelled) if self.overwrites else Changes(new, [], [])

    def refuse_conflicts(self, outcome: str) -> None:
        if self._conflicts and self._on_conflict == "error":
            raise InputError(self._conflicts, self.report.changed, f"{outcome} {_ON_CONFLICT}")

    def concluded(self) -> SubmitReport:
        report = self.report
        if self._labelled_otherwise:
            then = "updated" if self.overwrites else "kept; --on-conflict update takes the new"
            report.notes.append(
                f"The metadata differs for {self._labelled_otherwise:,} of the known jobs: {then}."
            )
        others = self.stored - report.known - report.changed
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
