"""The first half of `submit`: check every row, before any is queued."""

from collections.abc import Callable, Sequence
from datetime import datetime

from batchrunner.core.errors import InputError, UsageError
from batchrunner.intake import requests
from batchrunner.intake.drafting import Drafter, Variants
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.rows import MAX_COLUMNS, Source
from batchrunner.intake.shaping import Shaper
from batchrunner.store.spool import Origin, Spool

PROBLEMS_LISTED = 20
MAX_PROBLEMS = 10_000  # then the rest is not read, unless they are to be skipped
MAX_BATCH_NAME = 200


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
            settings: set[str] = set()
            for number, row in source.rows:
                count += 1
                if progress and not count % 1000:
                    progress(count)
                try:
                    if isinstance(row, UsageError):
                        raise row
                    fields = shaper.fields(row, source)
                    custom_id = fields.custom_id or requests.hashed_id(row)
                    drafts = drafter.drafts(name, custom_id, fields, variants)
                except UsageError as error:
                    self._problem((index, number), str(error))
                    continue
                for draft in drafts:
                    add(draft, (index, number), fields.custom_id is None)
                self.columns[name] = columns
                if source.has_cells:
                    settings.update(fields.settings)
                if not fields.metadata.keys() <= columns.keys() and len(columns) < MAX_COLUMNS:
                    columns |= dict.fromkeys(fields.metadata)
            self.report.notes += source.notes
            # A column of the user's own, such as `temperature`, may only share a setting's name.
            if named := ", ".join(sorted(settings - {"prompt", "messages", "system"})):
                self.report.notes.append(f"Columns of {source.name} read as settings: {named}.")
            if count == before:
                self.report.notes.append(f"{source.name} has no rows.")
        if progress:
            progress(count)
        self._finish(count)

    def at(self, place: Origin) -> str:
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
            advice = "Nothing was queued. " + (
                "Mend these rows, or leave them out with --skip-invalid."
                if report.batches
                else "No row can run as it is."
            )
            raise InputError(report.problems, report.invalid, advice)

    def _problem(self, place: Origin, cause: str) -> None:
        report = self.report
        report.invalid += 1
        if len(report.problems) < PROBLEMS_LISTED:
            report.problems.append(f"{self.at(place)}: {cause}")
        if report.invalid >= MAX_PROBLEMS and not self._skip_invalid:
            advice = f"Gave up at {self.at(place)}, and nothing was queued. Mend these rows."
            raise InputError(report.problems, report.invalid, advice)
