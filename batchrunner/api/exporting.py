"""`Queue`'s ways of taking results out."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, BinaryIO, get_args

from batchrunner.api.arguments import Names, Path, listed, one_of
from batchrunner.api.base import Base
from batchrunner.core.job import Status
from batchrunner.store import reads

if TYPE_CHECKING:
    from batchrunner.api.export import ExportReport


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
        from batchrunner.api.export import export

        one_of("status", listed(status), get_args(Status))
        which = reads.Selection(listed(status), since=since)
        return export(self._scope(batch), which, to, format, expand_json, progress)
