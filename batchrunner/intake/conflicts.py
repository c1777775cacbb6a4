"""A chunk of drafts set against stored jobs: which are new, known and changed. Pure.

A batch that follows its input never gives a job another request. An edited row gets a new job,
and the old one is withdrawn whole, so that undoing the edit brings back its answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from batchrunner.core.origin import Draft
from batchrunner.store.intake import OnConflict
from batchrunner.store.matching import Known


@dataclass
class Changes:
    jobs: dict[int, Known] = field(default_factory=dict)  # that drafts are, by their index
    new: list[int] = field(default_factory=list)  # the indexes of the other drafts
    ousted: list[Known] = field(default_factory=list)  # whose ids go to other jobs
    conflicts: list[Known] = field(default_factory=list)
    handled_otherwise: list[Known] = field(default_factory=list)
    to_overwrite: list[Known] = field(default_factory=list)
    to_relabel: list[Known] = field(default_factory=list)
    to_restore: list[Known] = field(default_factory=list)
    new_metadata: int = 0

    def __bool__(self) -> bool:
        differing = self.conflicts, self.handled_otherwise, self.to_relabel, self.to_restore
        return bool(self.new or any(differing))


@dataclass(frozen=True)
class Rules:
    recipe: str  # a digest of all that makes a request of a row
    on_conflict: OnConflict
    sync: bool
    source: int | None  # the batch whose answers are the rows

    @property
    def follows(self) -> bool:
        return self.sync or self.source is not None

    @property
    def overwrites(self) -> bool:
        return self.on_conflict in ("update", "replace")

    def changes(
        self, drafts: Sequence[Draft], named: Sequence[Known], taken: Sequence[Known] = ()
    ) -> Changes:
        """The `named` jobs have the drafts' ids. The `taken` ones have others, but ask the same."""
        changes = Changes()
        for job in named:
            if job.asks_the_same_as(draft := drafts[job.index]):
                self._keep(changes, job, draft, renamed=False)
            elif job.withdrawn or self._is_an_edit(job):
                changes.ousted.append(job)
            else:
                changes.jobs[job.index] = job
                changes.conflicts.append(job)
        held = {job.job_id for job in changes.jobs.values()} if taken else ()
        for job in taken:
            free = job.index not in changes.jobs and job.job_id not in held
            if free and job.asks_the_same_as(draft := drafts[job.index]):
                if not self.follows and len(job.variant) > len(draft.variant):
                    draft.variant = job.variant  # the other variants stay, so it keeps its name
                self._keep(changes, job, draft, renamed=True)
        if len(changes.jobs) < len(drafts):
            changes.new = [index for index in range(len(drafts)) if index not in changes.jobs]
        if self.overwrites:
            changes.to_overwrite = changes.conflicts + changes.handled_otherwise
        return changes

    def _is_an_edit(self, job: Known) -> bool:
        """As against a new template or setting, which would buy every row again."""
        if self.sync and (self.on_conflict == "replace" or job.recipe is None):
            return True
        return self.follows and job.recipe == self.recipe

    def _keep(self, changes: Changes, job: Known, draft: Draft, *, renamed: bool) -> None:
        changes.jobs[job.index] = job
        if job.withdrawn:
            changes.to_restore.append(job)
        if job.fingerprint != draft.fingerprint:
            changes.handled_otherwise.append(job)
        new_metadata = not job.has_the_metadata_of(draft)
        changes.new_metadata += new_metadata
        origin = self.recipe, draft.source_id, draft.parts
        if new_metadata or renamed or (job.recipe, job.source_id, job.parts) != origin:
            changes.to_relabel.append(job)
