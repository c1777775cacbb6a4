"""`export`: results from the store to a file, a folder, a stream or a DataFrame."""

import codecs
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, TypeVar

from batchrunner.api.arguments import dated, refuse_unfilled
from batchrunner.api.scope import Scope
from batchrunner.core.errors import BatchrunnerError, UsageError
from batchrunner.exports import destination, files, lines, openai
from batchrunner.exports.columns import WHERE_USED, Expander, Row
from batchrunner.exports.table import Table
from batchrunner.intake.sources import Reading, sources_of
from batchrunner.store import reads, totals

T = TypeVar("T")

_PROGRESS_EVERY = 500


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    rows: int
    unfinished: int  # jobs of these batches that were queued or running
    warnings: list[str]


def output_name(path: str | os.PathLike[str]) -> str:
    """With ~, {date} and {time} filled in, as the last two are in a batch's name."""
    name = dated(os.path.expanduser(path))
    for part in (Path(name), *takewhile(lambda folder: not folder.exists(), Path(name).parents)):
        refuse_unfilled(part.name)
    return name


def check_destination(
    path: str | os.PathLike[str] | None, format: str | None, *, expand_json: bool = False
) -> str:
    """Raise UsageError now if an export could not be written later. Return its format.

    `path` is None for a stream.
    """
    format = _format_at(path, format)
    if expand_json and format in destination.WITHOUT_COLUMNS:
        raise UsageError(f"The format {format} has no columns to add: leave out --expand-json.")
    return format


def _format_at(path: str | os.PathLike[str] | None, format: str | None) -> str:
    if path is None:
        if format == "files":
            raise UsageError("--format files needs a folder: name one with -o.")
        return destination.format_for(None, format)
    name = output_name(path)
    if format == "files" or (format is None and name.endswith("/")):
        destination.check_folder(Path(name))
        return "files"
    destination.check(name)
    return destination.format_for(Path(name), format)


class Export:
    """`progress` is told how many rows are done so far."""

    def __init__(
        self,
        scope: Scope,
        which: reads.Selection,
        expand_json: bool,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        self._scope = scope
        self._which = which
        self._columns = dict.fromkeys(name for batch in scope.batches for name in batch.columns)
        self._for_review = "review" in which.statuses or (
            expand_json and "failed" in which.statuses
        )
        self._expander = Expander(doubted=self._for_review) if expand_json else None
        self._progress = progress or (lambda _: None)
        self._rows = self._steps = 0
        self._noted: Counter[str] = Counter()

    def write(self, to: str | os.PathLike[str] | BinaryIO, format: str | None) -> ExportReport:
        if isinstance(to, io.TextIOBase):
            raise UsageError('Export to a path or a binary stream: open the file with "wb".')
        to = output_name(to) if isinstance(to, str | os.PathLike) else to
        name = to if isinstance(to, str) else None
        format = check_destination(name, format, expand_json=bool(self._expander))
        # Counted first, so that a job which ends meanwhile cannot leave a gap without a warning.
        with self._scope.database.read() as connection:
            unfinished = sum(totals.pending(connection, batch.id) for batch in self._scope.batches)
        try:
            if isinstance(to, str):
                warnings = self._to_path(Path(to), format)
            else:
                with destination.to_stream(to) as stream:
                    warnings = self._to_stream(stream, format)
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = error.strerror or error
            raise BatchrunnerError(f"Cannot write {name or 'the export'}: {cause}.") from error
        warnings += self._expander.warnings() if self._expander else []
        warnings += [f"{what}: {number:,}." for what, number in self._noted.items()]
        if unfinished:
            still = "1 job is" if unfinished == 1 else f"{unfinished:,} jobs are"
            warnings.insert(
                0, f"{still} still queued or running; export again after `batchrunner run`."
            )
        return ExportReport(rows=self._rows, unfinished=unfinished, warnings=warnings)

    def frame(self) -> Any:
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise UsageError("A DataFrame needs pandas: pip install pandas") from None
        with self._table(self._results(), form=False) as table:
            columns = table.columns()
            return pandas.DataFrame(table.rows(columns), columns=[c.name for c in columns])

    def _to_path(self, path: Path, format: str) -> list[str]:
        batches = self._scope.batches
        if format == "files":
            answers = self._counted(self._answers())
            warnings = files.write(path, answers, by_batch=len(batches) > 1)
            self._progress(self._rows)
            return warnings
        with self._scope.database.read() as connection:
            submitted = reads.last_submitted(connection, [batch.id for batch in batches])
        may_be_input = self._may_be_input(path, submitted)
        with destination.to_file(path) as stream:
            if format == "csv" and stream.seekable():
                stream.write(codecs.BOM_UTF8)  # without which Excel reads another encoding
            warnings = self._to_stream(stream, format)
            if may_be_input:
                copy = destination.keep(path)
                warnings.append(f"{path} may have been the input, so it is kept as {copy}.")
        return warnings

    def _may_be_input(self, path: Path, submitted: datetime | None) -> bool:
        if not path.is_file():
            return False
        try:
            (source,) = sources_of(path, Reading(None, "utf-8", ()))
            _, first = next(iter(source.rows))
        except StopIteration:
            return False
        except UsageError:
            first = {}  # it may have been read with other flags
        row = first if isinstance(first, dict) else {}
        return destination.may_be_input(
            row, self._columns, older=destination.predates(path, submitted)
        )

    def _to_stream(self, stream: BinaryIO, format: str) -> list[str]:
        """Return the warnings."""
        if format in destination.BINARY and stream.isatty():
            raise UsageError(f"A terminal cannot show {format}: name a file with -o.")
        warnings = []
        if format in destination.TABLES:
            form = self._for_review and format != "parquet"
            with self._table(self._counted(self._results(), passes=2), form=form) as table:
                # Only now: Arrow takes 50 MB, which would add to the peak of reading a huge row.
                write = (
                    lines.write_csv
                    if format == "csv"
                    else import_module(f"batchrunner.exports.{format}").write
                )
                columns = table.columns()
                rows = self._counted(table.rows(columns), passes=2)
                warnings = [*write(stream, columns, rows), *table.warnings()]
        else:
            lines.write_jsonl(stream, self._counted(self._lines(format)))
        self._progress(self._rows)
        return warnings

    def _lines(self, format: str) -> Iterable[Row]:
        if format == "chat":
            return map(self._chat_line, self._answers())
        if format == "openai":
            return map(openai.line_for, self._results())
        results = self._results()
        return lines.expanded(results, self._expander) if self._expander else results

    def _chat_line(self, result: Row) -> Row:
        if "native" in result["request"]:
            self._noted["Lines that hold only the text of another protocol's request"] += 1
        return lines.chat_line(result)

    @contextmanager
    def _table(self, results: Iterable[Row], *, form: bool) -> Iterator[Table]:
        with TemporaryFile() as spool:
            table = Table(spool, self._columns, self._expander, form=form)
            for result in results:
                table.add(result)
            yield table

    def _results(self) -> Iterator[Row]:
        for result in reads.results_in(self._scope.database, self._scope.batches, self._which):
            self._rows += 1
            for name in WHERE_USED:
                if result.get(name) is None:
                    result.pop(name, None)
            yield result

    def _answers(self) -> Iterator[Row]:
        for result in reads.results_in(self._scope.database, self._scope.batches, self._which):
            if result["output"] is None:
                self._noted["Jobs that are left out, as they have no whole answer"] += 1
            else:
                self._rows += 1
                yield result

    def _counted(self, rows: Iterable[T], passes: int = 1) -> Iterator[T]:
        """Report progress. A row that takes two passes is half done after the first."""
        for row in rows:
            yield row
            self._steps += 1
            if self._steps % _PROGRESS_EVERY == 0:
                self._progress(self._steps // passes)
