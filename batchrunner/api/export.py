"""`export`: results from the store to a file or a stream, a page at a time."""

import codecs
import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TypeVar

from batchrunner import exports
from batchrunner.api.scope import Scope
from batchrunner.core.errors import BatchrunnerError, UsageError
from batchrunner.exports import destination, jsonl, openai
from batchrunner.exports.columns import Expander, Row
from batchrunner.exports.table import Table
from batchrunner.store import reads, totals

T = TypeVar("T")

_PROGRESS_EVERY = 500


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    rows: int
    unfinished: int  # jobs of these batches that were queued or running
    warnings: list[str]


def check_destination(path: str | os.PathLike[str] | None, format: str | None) -> str:
    """Raise UsageError now if an export could not be written later. Return its format.

    `path` is None for a stream.
    """
    file = None if path is None else Path(os.path.expanduser(path))
    if file:
        destination.check(file)
    return exports.format_for(file, format)


def export(
    scope: Scope,
    which: reads.Selection,
    to: str | os.PathLike[str] | BinaryIO,
    format: str | None,
    expand_json: bool,
    progress: Callable[[int], None] | None,
) -> ExportReport:
    """`progress` is told how many rows are done so far."""
    if isinstance(to, io.TextIOBase):
        raise UsageError('Export to a path or a binary stream: open the file with "wb".')
    if isinstance(to, str | os.PathLike):
        path = Path(os.path.expanduser(to))
        format, opened = check_destination(path, format), destination.to_file(path)
    else:
        path, format, opened = None, check_destination(None, format), destination.to_stream(to)
    if expand_json and format == "openai":
        raise UsageError("OpenAI's format has no columns to add: leave out --expand-json.")

    # Counted first, so that a job which ends meanwhile cannot leave a gap without a warning.
    with scope.database.read() as connection:
        unfinished = sum(totals.pending(connection, batch.id) for batch in scope.batches)
    writing = _Writing(scope, which, expand_json, progress)
    try:
        with opened as stream:
            if format in exports.BINARY and stream.isatty():
                raise UsageError(f"A terminal cannot show {format}: name a file with -o.")
            if format == "csv" and path and stream.seekable():
                stream.write(codecs.BOM_UTF8)  # without which Excel reads another encoding
            warnings = writing.write(stream, format)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise BatchrunnerError(f"Cannot write {path or 'the export'}: {cause}.") from error
    if unfinished:
        still = "1 job is" if unfinished == 1 else f"{unfinished:,} jobs are"
        warnings.insert(
            0, f"{still} still queued or running; export again after `batchrunner run`."
        )
    return ExportReport(rows=writing.rows, unfinished=unfinished, warnings=warnings)


class _Writing:
    def __init__(
        self,
        scope: Scope,
        which: reads.Selection,
        expand_json: bool,
        progress: Callable[[int], None] | None,
    ) -> None:
        self.rows = 0
        self._scope = scope
        self._which = which
        self._expander = Expander() if expand_json else None
        self._progress = progress or (lambda _: None)
        self._steps = 0

    def write(self, stream: BinaryIO, format: str) -> list[str]:
        """Return the warnings."""
        warnings = []
        if format == "openai":
            jsonl.write(stream, map(openai.line_for, self._counted(self._results())))
        elif format == "jsonl":
            results = self._counted(self._results())
            jsonl.write(
                stream, jsonl.expanded(results, self._expander) if self._expander else results
            )
        else:
            warnings = self._write_table(stream, format)
        self._progress(self.rows)
        return warnings + (self._expander.warnings() if self._expander else [])

    def _write_table(self, stream: BinaryIO, format: str) -> list[str]:
        writer = import_module(f"{exports.__name__}.{format}")  # some are slow to import
        inputs = dict.fromkeys(name for batch in self._scope.batches for name in batch.columns)
        with TemporaryFile() as spool:
            table = Table(spool, inputs, self._expander)
            for result in self._counted(self._results(), passes=2):
                table.add(result)
            columns = table.columns()
            rows = self._counted(table.rows(columns), passes=2)
            return [*writer.write(stream, columns, rows), *table.warnings()]

    def _results(self) -> Iterator[Row]:
        database = self._scope.database
        for batch in self._scope.batches:
            for page in reads.pages_of_ids(database, batch.id, self._which):
                for result in reads.results_of(database, page):
                    if database.postgres and len(metadata := result["metadata"]) > 1:
                        # jsonb forgets the order of keys.
                        in_order = {key: None for key in batch.columns if key in metadata}
                        result["metadata"] = in_order | metadata
                    self.rows += 1
                    yield result

    def _counted(self, rows: Iterable[T], passes: int = 1) -> Iterator[T]:
        """Report progress. A row that takes two passes is half done after the first."""
        for row in rows:
            yield row
            self._steps += 1
            if self._steps % _PROGRESS_EVERY == 0:
                self._progress(self._steps // passes)
