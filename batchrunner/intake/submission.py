"""The first step of `submit`: check every row, before any is queued."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from batchrunner.core.errors import UsageError
from batchrunner.core.job import MAX_COLUMNS
from batchrunner.core.origin import Draft, Place
from batchrunner.intake.derived_rows import Derived
from batchrunner.intake.dividing import Splitter, items_in
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.report import BadRow, Problems, SubmitReport
from batchrunner.intake.rows import Record, Source
from batchrunner.intake.shaping import Shaper, hashed_id
from batchrunner.intake.trials import Sample, Variants
from batchrunner.store.spool import Spool
from batchrunner.store.sql import as_json

_Row = dict[str, Any] | Record


class Chunk(NamedTuple):
    """A transaction's worth of one batch's drafts."""

    batch: str
    drafts: list[Draft]
    first: int  # how many of its batch come before it
    overall: int  # and how many of any


class Submission:
    """The rows of some sources, checked and waiting in a spool."""

    def __init__(
        self,
        spool: Spool,
        shaper: Shaper,
        drafter: Drafter,
        variants: Variants,
        *,
        each: str | None,
        skip: bool,
    ) -> None:
        """With `skip`, bad rows are left out."""
        self.report = SubmitReport()
        self.columns: dict[str, dict[str, object]] = {}  # each batch's metadata keys, in order
        self.sample: Sample | None = None
        self.rows = 0
        self.spool = spool
        self.variants = variants
        self._shaper = shaper
        self._drafter = drafter
        self._each = each
        self._skip = skip
        self._problems = Problems(skipping=skip)
        self._sources: list[Source] = []
        self._settings: set[str] = set()  # that the source being read has columns for
        self._splits = False
        self._long_rows = 0  # that were split in several parts
        self._unsure: set[str] = set()  # batches that may lack a row whose id is not known
        self._empty: set[str] = set()

    def read(
        self,
        source: Source,
        batch: str,
        splitter: Splitter | None,
        progress: Callable[[int], None] | None,
    ) -> None:
        index, before, told = len(self._sources), self.rows, self.rows // 1000
        self._sources.append(source)
        self._settings, self._splits = set(), splitter is not None
        for number, given in source.rows:
            place = index, number
            for row in self._items(source, batch, place, given) if self._each else (given,):
                try:
                    if isinstance(row, UsageError):
                        raise row
                    if not self._shaper.keeps(row, source):
                        continue
                    for part in self._parts(splitter, batch, row) if splitter else (row,):
                        self._add(source, batch, place, part)
                except UsageError as error:
                    self._refuse(batch, place, row, error)
            if progress and self.rows // 1000 > told:
                progress(self.rows)
                told = self.rows // 1000
        notes = self.report.notes
        notes += source.remarks()
        if named := ", ".join(sorted(self._settings - {"prompt", "messages", "system"})):
            notes.append(f"Columns of {source.name} read as settings: {named}.")
        if self.rows == before:
            notes.append(f"There are no rows in {source.name}.")
            self._empty.add(batch)

    def finish(self, sample: int | None, even_if_empty: Sequence[str], *, gathered: bool) -> None:
        """Refuse bad input. The batches named in `even_if_empty` need no rows."""
        report, problems = self.report, self._problems
        self._shaper.finish()
        if not (self.rows or even_if_empty):
            names = ", ".join(source.name for source in self._sources)
            remarks = "".join(f" {remark}" for one in self._sources for remark in one.remarks())
            raise UsageError(
                f"{names}: there are no rows, so nothing was queued.{remarks} "
                "If that is to be expected, pass --allow-empty."
            )
        for draft, first in self.spool.finish():
            repeat = f"the id {draft.custom_id!r} is also at {self.at(first)}: change one"
            problems.add(self.at(draft.place), UsageError(repeat))
        if problems.count and not self.columns:
            raise problems.error("Nothing was queued. No row can run as it is.")
        if problems.count and not self._skip:
            advice = "Mend these rows, or leave them out with --skip-invalid."
            raise problems.error(f"Nothing was queued. {advice}")
        self._unsure |= self._empty - {*even_if_empty}
        report.invalid, report.problems = problems.count, problems.listed()
        report.batches = list(dict.fromkeys([*self.columns, *even_if_empty]))
        report.metadata_keys = list({key: None for keys in self.columns.values() for key in keys})
        report.warnings = self._drafter.warnings()
        if gathered and self._long_rows:
            report.notes.append(
                f"Still in several parts: {self._long_rows:,} of the gathered rows. For one answer "
                "to each, add a step that gathers this batch in its turn."
            )
        if sample:
            chosen = Sample(self.spool, sample, len(self.variants), whole_rows=self._splits)
            report.notes.append(
                f"This is a sample of {chosen.rows:,} of the {chosen.out_of:,} rows. "
                "Submit again without --sample to add the rest."
            )
            self.sample = chosen

    def chunks(self) -> Iterator[Chunk]:
        """What is to be queued, in order."""
        passed: Counter[str] = Counter()
        overall = 0
        for drafts in (self.sample or self.spool).chunks():
            yield Chunk(batch := drafts[0].lane.batch, drafts, passed[batch], overall)
            passed[batch] += len(drafts)
            overall += len(drafts)

    def at(self, place: Place) -> str:
        return self._sources[place[0]].at(place[1])

    def may_have_skipped(self, batch: str, custom_id: str) -> bool:
        """Whether the job's row could be in the input after all, as a bad one."""
        names = (f"bad\n{batch}\n{name}" for name in lineage(custom_id))
        return batch in self._unsure or bool(self._problems.count and self.spool.has_tallied(names))

    def _items(
        self, source: Source, batch: str, place: Place, row: _Row | UsageError
    ) -> Iterator[_Row | UsageError]:
        try:
            if isinstance(row, UsageError):
                raise row
            record = self._shaper.record(row)
            parent = record.custom_id or self._numbered(batch, record)
            yield from items_in(source, record, parent, self._each or "")
        except UsageError as error:
            self._refuse(batch, place, row, error)

    def _parts(self, splitter: Splitter, batch: str, row: _Row) -> Iterable[Record]:
        record = row if self._each and isinstance(row, Record) else self._shaper.record(row)
        if record.custom_id and self.spool.tally(f"id\n{batch}\n{record.custom_id}") > 1:
            raise UsageError(f"an earlier row has the id {record.custom_id!r} too: change one")
        for number, part in enumerate(
            splitter.parts_of(record, record.custom_id or self._numbered(batch, record)), 1
        ):
            self._long_rows += number == 2
            yield part

    def _numbered(self, batch: str, record: Record) -> str:
        """The id of a parent that has none. Its parts need it before the spool finds repeats."""
        times = self.spool.tally(f"hash\n{batch}\n{(name := hashed_id(record))}")
        return f"{name}-{times}" if times > 1 else name

    def _add(self, source: Source, batch: str, place: Place, row: _Row) -> None:
        fields = self._shaper.fields(row, source)
        custom_id = fields.custom_id or hashed_id(row)
        for draft in self._drafter.drafts(batch, custom_id, fields, self.variants):
            draft.place, draft.hashed = place, fields.custom_id is None
            if isinstance(row, Derived):
                draft.source_id = row.origin.source_id
                if parts := row.origin.parts:
                    draft.parts, draft.parent = as_json(parts), parts[-1].parent
            self.spool.add(draft)
        self.rows += 1
        if source.has_cells:
            self._settings.update(fields.settings)
        columns = self.columns.setdefault(batch, {})
        if not fields.metadata.keys() <= columns.keys() and len(columns) < MAX_COLUMNS:
            columns |= dict.fromkeys(fields.metadata)

    def _refuse(self, batch: str, place: Place, row: _Row | UsageError, error: UsageError) -> None:
        self.rows += 1
        named = f" ({row.custom_id})" if isinstance(row, Record) and row.custom_id else ""
        self._problems.add(self.at(place) + named, error)
        if custom_id := self._id_of(row):
            self.spool.tally(f"bad\n{batch}\n{custom_id}")
        else:
            self._unsure.add(batch)

    def _id_of(self, row: _Row | UsageError) -> str | None:
        if isinstance(row, dict):
            with suppress(UsageError):
                return self._shaper.record(row).custom_id
        return row.custom_id if isinstance(row, Record | BadRow) else None


def lineage(custom_id: str) -> Iterator[str]:
    """The ids that a job's row, and the rows that it was made of, may have: `a`, `a/2`."""
    return accumulate(custom_id.split("/"), lambda above, name: f"{above}/{name}")
