"""`submit`: check every row, compare with what is stored, and only then queue."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from batchrunner.api.drafting import Drafter
from batchrunner.api.reports import SubmitReport
from batchrunner.config import Config
from batchrunner.core import rows
from batchrunner.core.decide import decide
from batchrunner.core.endpoint import Listing, traits_of
from batchrunner.core.errors import InputError, UsageError
from batchrunner.core.job import Draft
from batchrunner.core.steps import Send
from batchrunner.files.rows import Source
from batchrunner.protocols import protocol_named
from batchrunner.store import intake, migrate
from batchrunner.store.claims import job_from
from batchrunner.store.database import Database
from batchrunner.store.intake import OnConflict
from batchrunner.store.spool import Place, Spool

PROBLEMS_LISTED = 20
MAX_BATCH_NAME = 200


def batch_name(pattern: str) -> str:
    now = datetime.now()
    name = pattern.replace("{date}", f"{now:%Y-%m-%d}").replace("{time}", f"{now:%H%M%S}")
    if not name.strip() or len(name) > MAX_BATCH_NAME or not name.isprintable():
        raise UsageError(f"Name the batch with 1 to {MAX_BATCH_NAME} printable characters.")
    return name


class Submission:
    def __init__(self, config: Config, drafter: Drafter, spool: Spool) -> None:
        self.report = SubmitReport()
        self._config = config
        self._drafter = drafter
        self._spool = spool
        self._names: list[str] = []

    def read(self, sources: Iterable[Source], batch: str | None, *, skip_invalid: bool) -> None:
        report, drafter, valid = self.report, self._drafter, 0
        for number, source in enumerate(sources):
            self._names.append(source.name)
            name = batch or batch_name(source.batch)
            for line, row in source.rows:
                try:
                    if isinstance(row, UsageError):
                        raise row
                    fields, adopted = drafter.sort(row)
                    custom_id = fields.custom_id or rows.digest(row)
                    draft = drafter.draft(name, custom_id, "", fields, adopted)
                except UsageError as error:
                    self._problem((number, line), str(error))
                    continue
                self._spool.add(draft, (number, line), hashed=fields.custom_id is None)
                valid += 1
                if name not in report.batches:
                    report.batches.append(name)
        for custom_id, place, first in self._spool.settle_ids():
            self._problem(place, f"the id {custom_id!r} is also at {self._at(first)}: change one")
        report.metadata_keys = list(drafter.metadata_keys)
        if report.invalid and not (skip_invalid and valid):
            advice = "Nothing was queued. Mend these rows" + (
                ", or leave them out with --skip-invalid." if valid else "."
            )
            raise InputError(report.problems, report.invalid, advice)

    def compare(self, database: Database, on_conflict: OnConflict) -> SubmitReport:
        """Count what queuing would do, writing nothing."""
        report = SubmitReport(**vars(self.report))
        conflicts: list[str] = []
        if stored := migrate.exists(database):
            migrate.prepare(database, create=False)
        for drafts, places in self._spool.chunks():
            known: Sequence[intake.Known] = ()
            if stored:
                with database.read() as connection:
                    if batch := intake.batch_id(connection, drafts[0].lane.batch):
                        known = intake.find(connection, batch, drafts)
            for job in _count(report, drafts, known)[: PROBLEMS_LISTED - len(conflicts)]:
                custom_id, at = drafts[job.index].custom_id, self._at(places[job.index])
                conflicts.append(f"{at}: job {custom_id!r} was submitted with another request")
        if conflicts and on_conflict == "error":
            raise InputError(
                conflicts,
                report.changed,
                "Nothing was queued. Use a new --batch, or --on-conflict skip (keep the old), "
                "update (change those with no answer yet) or replace (ask again).",
            )
        return report

    def queue(self, database: Database, on_conflict: OnConflict) -> SubmitReport:
        """In short transactions, so that workers go on meanwhile."""
        report = self.report
        migrate.prepare(database, create=True)
        with database.read() as connection:
            revisits = any(intake.batch_id(connection, name) for name in report.batches)
        if revisits and on_conflict == "error":
            self.compare(database, on_conflict)
        ours: dict[int, int] = {}  # the last position of each batch that holds only this input
        for drafts, _ in self._spool.chunks():
            with database.write() as connection:
                name = drafts[0].lane.batch
                batch, last = intake.open_batch(connection, name, report.metadata_keys)
                untouched = last == ours.get(batch, 0)
                known = [] if untouched else intake.find(connection, batch, drafts)
                changed = {job.job_id: drafts[job.index] for job in _count(report, drafts, known)}
                if changed and on_conflict in ("update", "replace"):
                    report.overwritten += intake.overwrite(
                        connection, batch, changed, answered_too=on_conflict == "replace"
                    )
                stored = {job.index for job in known}
                new = [draft for at, draft in enumerate(drafts) if at not in stored]
                intake.add(connection, batch, last, new)
                if untouched:
                    ours[batch] = last + len(new)
        return report

    def first_request(self) -> dict[str, object] | None:
        for (draft, *_), _ in self._spool.chunks():
            endpoint = self._config.endpoint(draft.lane.endpoint)
            protocol = protocol_named(endpoint.protocol)
            located = msgspec.structs.replace(
                endpoint, base_url=self._config.base_url(draft.lane.endpoint)
            )
            traits = traits_of(located, Listing(), protocol.DEFAULT_LIMIT)
            job = job_from(draft.request, draft.policy, 1)
            send = decide(job, [], traits)
            assert isinstance(send, Send)
            return protocol.encode(self._drafter.as_offered(job), send, traits)[1]
        return None

    def _problem(self, place: Place, cause: str) -> None:
        self.report.invalid += 1
        if len(self.report.problems) < PROBLEMS_LISTED:
            self.report.problems.append(f"{self._at(place)}: {cause}")

    def _at(self, place: Place) -> str:
        return f"{self._names[place[0]]}:{place[1]}"


def _count(
    report: SubmitReport, drafts: Sequence[Draft], known: Sequence[intake.Known]
) -> list[intake.Known]:
    """Add a chunk to the report's counts, and return its changed jobs."""
    changed = [job for job in known if job.fingerprint != drafts[job.index].fingerprint]
    report.added += len(drafts) - len(known)
    report.known += len(known) - len(changed)
    report.changed += len(changed)
    return changed
