"""The first half of `submit`: check every row, before any is queued."""

from collections.abc import Callable, Iterator, Sequence

from batchrunner.core.errors import UsageError
from batchrunner.core.job import MAX_COLUMNS, Draft
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.problems import Problems
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.rows import Record, Source
from batchrunner.intake.sampling import Sample
from batchrunner.intake.shaping import Shaper, hashed_id
from batchrunner.intake.variants import Variants
from batchrunner.store.spool import Origin, Spool


class Submission:
    """The rows of some sources, checked and waiting in a spool."""

    def __init__(
        self, spool: Spool, shaper: Shaper, drafter: Drafter, variants: Variants, *, skip: bool
    ) -> None:
        """With `skip`, bad rows are left out."""
        self.report = SubmitReport()
        self.columns: dict[str, dict[str, object]] = {}  # each batch's metadata keys, in order
        self.sample: Sample | None = None
        self.empty_batches: list[str] = []
        self.rows = 0
        self._spool = spool
        self._shaper = shaper
        self._drafter = drafter
        self._variants = variants
        self._skip = skip
        self._problems = Problems(skipping=skip)
        self._sources: list[Source] = []

    def read(self, source: Source, batch: str, progress: Callable[[int], None] | None) -> None:
        index, before = len(self._sources), self.rows
        self._sources.append(source)
        columns = self.columns.get(batch, {})
        settings: set[str] = set()
        for number, row in self._shaper.rows(source):
            try:
                if not (isinstance(row, UsageError) or self._shaper.keeps(row, source)):
                    continue
            except UsageError as error:
                row = error
            self.rows += 1
            if progress and not self.rows % 1000:
                progress(self.rows)
            try:
                if isinstance(row, UsageError):
                    raise row
                fields = self._shaper.fields(row, source)
                custom_id = fields.custom_id or hashed_id(row)
                drafts = self._drafter.drafts(batch, custom_id, fields, self._variants)
            except UsageError as error:
                named = f" ({row.custom_id})" if isinstance(row, Record) and row.custom_id else ""
                self._problems.add(source.at(number) + named, error)
                continue
            for draft in drafts:
                self._spool.add(draft, (index, number), fields.custom_id is None)
            self.columns[batch] = columns
            if source.has_cells:
                settings.update(fields.settings)
            if not fields.metadata.keys() <= columns.keys() and len(columns) < MAX_COLUMNS:
                columns |= dict.fromkeys(fields.metadata)
        notes = self.report.notes
        notes += source.remarks()
        # A column of the user's own, such as `temperature`, may only share a setting's name.
        if named := ", ".join(sorted(settings - {"prompt", "messages", "system"})):
            notes.append(f"Columns of {source.name} read as settings: {named}.")
        if self.rows == before:
            notes.append(f"There are no rows in {source.name}.")

    def finish(self, sample: int | None, even_if_empty: Sequence[str]) -> None:
        """Refuse bad input. The batches named in `even_if_empty` need no rows."""
        report, problems = self.report, self._problems
        if not (self.rows or even_if_empty):
            names = ", ".join(source.name for source in self._sources)
            remarks = "".join(f" {remark}" for one in self._sources for remark in one.remarks())
            raise UsageError(
                f"{names}: there are no rows, so nothing was queued.{remarks} "
                "If that is to be expected, pass --allow-empty."
            )
        for custom_id, place, first in self._spool.finish():
            repeat = UsageError(f"the id {custom_id!r} is also at {self.at(first)}: change one")
            problems.add(self.at(place), repeat)
        if problems.count and not self.columns:
            raise problems.error("Nothing was queued. No row can run as it is.")
        if problems.count and not self._skip:
            advice = "Mend these rows, or leave them out with --skip-invalid."
            raise problems.error(f"Nothing was queued. {advice}")
        self.empty_batches = [
            name for name in dict.fromkeys(even_if_empty) if name not in self.columns
        ]
        report.invalid, report.problems = problems.count, problems.listed()
        report.batches = [*self.columns, *self.empty_batches]
        report.metadata_keys = list({key: None for keys in self.columns.values() for key in keys})
        report.warnings = self._drafter.warnings()
        if sample:
            self.sample = chosen = Sample(self._spool, sample, len(self._variants))
            report.notes.append(
                f"This is a sample of {chosen.rows:,} of the {chosen.out_of:,} rows. "
                "Submit again without --sample to add the rest."
            )

    def chunks(self) -> Iterator[tuple[list[Draft], list[Origin]]]:
        """What is to be queued, a transaction's worth at a time, each of a single batch."""
        return (self.sample or self._spool).chunks()

    def at(self, place: Origin) -> str:
        return self._sources[place[0]].at(place[1])
