"""The second step of `submit`: by reading alone, find what it has to change in each batch."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from batchrunner.core.errors import InputError
from batchrunner.core.origin import Draft, request_in
from batchrunner.intake.conflicts import Changes, Rules
from batchrunner.intake.report import PROBLEMS_LISTED
from batchrunner.intake.submission import Chunk, Submission, lineage
from batchrunner.store import intake, matching, totals
from batchrunner.store.database import Database
from batchrunner.store.matching import Known, Other
from batchrunner.store.spool import Spare, Wanted

_KEEP_OR_REPLACE = (
    "--on-conflict skip (keep the old), update (change those with no answer yet) or replace "
    "(ask again). To give cut answers a higher limit, use `batchrunner retry --max-tokens N`."
)


@dataclass
class Target:
    """A batch that had jobs before this submit."""

    id: int
    current: int  # its jobs that are not withdrawn
    held: int = 0  # of those, the ones that this submit keeps or withdraws
    wants: bool = False
    changed: set[int] = field(default_factory=set)  # chunks, by the number of their first draft
    misplaced: set[int] = field(default_factory=set)

    @property
    def is_whole(self) -> bool:
        return self.held >= self.current


class Survey:
    def __init__(self, database: Database, submission: Submission, rules: Rules) -> None:
        self.targets: dict[str, Target] = {}
        self._database = database
        self._submission = submission
        self._spool = submission.spool
        self._rules = rules
        # Only the whole of an input tells which rows are gone, and so which jobs are free.
        self._sees_all = rules.follows and not submission.sample
        self._variants = set(submission.variants.names)
        self._conflicts: list[str] = []
        self._conflict_count = 0
        self._edited = False

    def take(self, job_ids: "array[int] | None") -> None:
        """Fill in `job_ids` where they are known. A conflict anywhere must queue nothing."""
        self._find_targets()
        for chunk in self._submission.chunks() if self.targets else ():
            if target := self.targets.get(chunk.batch):
                changes = self._compare(chunk, target)
                for index, job in changes.jobs.items() if job_ids else ():
                    job_ids[chunk.overall + index] = job.job_id  # type: ignore[index]
        self.refuse_conflicts("Nothing was queued.")
        for name, target in self.targets.items():
            if self._sees_all and (target.wants or not target.is_whole):
                self._spool.offer(self._unnamed(name, target))
        for name, count in self._spool.pair().items():
            self.targets[name].held += count

    def note_conflicts(self, drafts: Sequence[Draft], conflicts: Sequence[Known]) -> None:
        self._conflict_count += len(conflicts)
        self._edited |= any(job.recipe in (None, self._rules.recipe) for job in conflicts)
        for job in conflicts[: PROBLEMS_LISTED - len(self._conflicts)]:
            draft = drafts[job.index]
            self._conflicts.append(
                f"{self._submission.at(draft.place)}: "
                f"job {draft.custom_id!r} was submitted with another request"
            )

    def refuse_conflicts(self, outcome: str) -> None:
        if self._conflicts and self._rules.on_conflict == "error":
            cause = (
                "If the input was edited, add --sync. Otherwise use"
                if self._edited
                else "The template or a setting has changed. Use"
            )
            advice = f"{outcome} {cause} a new --batch, or {_KEEP_OR_REPLACE}"
            raise InputError(self._conflicts, self._conflict_count, advice)

    def _find_targets(self) -> None:
        with self._database.read() as connection:
            for name in self._submission.report.batches:
                batch = intake.batch_id(connection, name)
                if batch and (counts := totals.counts(connection, batch)):
                    counts.pop(("cancelled", "withdrawn"), None)
                    self.targets[name] = Target(batch, sum(counts.values()))

    def _compare(self, chunk: Chunk, target: Target) -> Changes:
        drafts, first = chunk.drafts, chunk.first
        with self._database.read() as connection:
            changes = self._rules.changes(drafts, matching.named(connection, target.id, drafts))
            ousted = {job.index: job.job_id for job in changes.ousted}
            going = matching.others(connection, [*ousted.values()]) if ousted else []
            renamed: list[Other] = []
            if changes.new and not self._sees_all:  # a model or a sample may have been added
                ids = {drafts[index].custom_id for index in changes.new}
                renamed = matching.variants_of(connection, target.id, ids)
                renamed = [job for job in renamed if job.variant not in self._variants]
        self.note_conflicts(drafts, changes.conflicts)
        self._spool.hold([job.job_id for job in changes.jobs.values()])
        self._spool.offer(self._spare(chunk.batch, job, goes=True) for job in going)
        self._spool.offer(self._spare(chunk.batch, job, goes=False) for job in renamed)
        if self._sees_all or going or renamed:
            self._spool.want(
                Wanted(chunk.batch, first + index, self._key(drafts[index]), ousted.get(index))
                for index in changes.new
            )
        target.held += len(changes.jobs) - len(changes.to_restore)
        target.wants |= bool(changes.new)
        if changes:
            target.changed.add(first)
        elif any(job.position != first + index + 1 for index, job in changes.jobs.items()):
            target.misplaced.add(first)
        return changes

    def _unnamed(self, name: str, target: Target) -> Iterator[Spare]:
        for page in matching.pages(self._database, target.id):
            if job_ids := self._spool.not_held(page):
                with self._database.read() as connection:
                    jobs = matching.others(connection, job_ids)
                for job in self._ours(jobs):
                    goes = not self._submission.may_have_skipped(name, job.custom_id)
                    # A step's rows are answers, and one that no longer makes a row is gone.
                    yield self._spare(name, job, goes=goes or self._rules.source is not None)

    def _ours(self, jobs: list[Other]) -> Iterable[Other]:
        """A step has no say over jobs from elsewhere, nor those whose source was deleted."""
        rules = self._rules
        if rules.source is None:
            return jobs
        orphans = [job for job in jobs if job.source_id and not job.source_batch]
        names = {name for job in orphans for name in lineage(job.custom_id)}
        with self._database.read() as connection:
            made_again = matching.ids_among(connection, rules.source, names) if names else set()

        def is_ours(job: Other) -> bool:
            if job.source_id and not job.source_batch:
                return job.recipe == rules.recipe and not made_again.isdisjoint(
                    lineage(job.custom_id)
                )
            return rules.sync or job.source_batch == rules.source

        return [job for job in jobs if job.withdrawn or is_ours(job)]

    def _spare(self, batch: str, job: Other, *, goes: bool) -> Spare:
        withdrawn = bool(job.withdrawn)
        return Spare(job.job_id, batch, self._key(job), withdrawn, goes and not withdrawn)

    def _key(self, job: Draft | Other) -> str:
        """What a job and a draft must share, to be one: the request, and which sample of it."""
        sample = job.variant.rpartition("#")[2]
        key = [request_in(job.fingerprint), sample if sample.isdecimal() else "1"]
        if self._submission.variants.compares_endpoints:
            key.append(job.lane.endpoint if isinstance(job, Draft) else job.endpoint)
        return "\n".join(key if self._sees_all else [*key, job.custom_id])
