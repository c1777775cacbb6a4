"""`Queue`'s ways of taking results out, comparing them, and reading an export back."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, get_args

from batchrunner.api.arguments import Names, Path, listed, one_of
from batchrunner.api.base import Base
from batchrunner.core.job import Status
from batchrunner.store import reads

if TYPE_CHECKING:
    from batchrunner.api.compare import Comparer
    from batchrunner.api.compare_reports import Comparison, SideBySide
    from batchrunner.api.export import ExportReport
    from batchrunner.api.importing import ImportReport


class Exporting(Base):
    def export(
        self,
        to: Path | BinaryIO,
        batch: Names = None,
        *,
        format: str | None = None,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> "ExportReport":
        """Write results in input order. `format` is by default that of the file's name."""
        from batchrunner.api.export import Export

        which = _selection(status, since)
        return Export(self._scope(batch), which, expand_json, progress).write(to, format)

    def frame(
        self,
        batch: Names = None,
        *,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = True,
    ) -> Any:
        """The results as a pandas DataFrame, with the columns of a CSV export."""
        from batchrunner.api.export import Export

        return Export(self._scope(batch), _selection(status, since), expand_json).frame()

    def compare(
        self,
        batch: str,
        other: Names = None,
        *more: str,
        truth: str | None = None,
        field: str | None = None,
        exact: bool | None = None,
    ) -> "Comparison":
        """Sum up a batch's variants, or any number of batches, by id.

        `truth` is a field of the input to score against, and `field` one of a JSON answer.
        `exact` says whether numbers must be written alike: unsaid, 3.1 against 3.10 is ambiguous.
        """
        return self._comparer([batch, *listed(other), *more], truth, field, exact).summary()

    def side_by_side(
        self,
        batch: str,
        other: Names = None,
        *more: str,
        truth: str | None = None,
        field: str | None = None,
        exact: bool | None = None,
        differing: bool = False,
        cursor: str | None = None,
        size: int = 50,
    ) -> "SideBySide":
        """One page of the rows that `compare` sums up. `cursor` comes from an earlier page.

        A search for `differing` rows gives up early, so only a `next` of None marks the end.
        """
        comparer = self._comparer([batch, *listed(other), *more], truth, field, exact)
        return comparer.page(differing, cursor, size)

    def import_verdicts(self, path: Path, *, encoding: str | None = None) -> "ImportReport":
        """Read back an export of answers in review, as a person filled it in.

        Every row is checked first: one that is wrong, or whose job has changed, imports nothing.
        """
        from batchrunner.api.importing import Import

        verdicts = Import(self._scope(None).database, path, encoding or "utf-8")
        verdicts.check()
        return verdicts.apply()

    def _comparer(
        self, names: list[str], truth: str | None, field: str | None, exact: bool | None
    ) -> "Comparer":
        from batchrunner.api.compare import Comparer

        batches = [self._scope(name).batches[0] for name in dict.fromkeys(names)]
        return Comparer(self._database, batches, truth, field, exact)


def _selection(status: Names, since: datetime | None) -> reads.Selection:
    one_of("status", listed(status), get_args(Status))
    return reads.Selection.asked(listed(status), since=since)
