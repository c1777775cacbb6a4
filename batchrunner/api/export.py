"""`export`: results from the store to a file, a folder, a stream or a DataFrame."""

import codecs
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain, groupby, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, TypeVar

from batchrunner.answer.scores import tokens_of
from batchrunner.api.arguments import dated, refuse_unfilled
from batchrunner.api.scope import Scope
from batchrunner.core.errors import BatchrunnerError, UsageError
from batchrunner.core.events import calls_in
from batchrunner.exports import destination, documents, files, lines, openai
from batchrunner.exports.columns import WHERE_USED, Expander, Row
from batchrunner.exports.table import Table
from batchrunner.intake.rows import Reading
from batchrunner.intake.sources import sources_of
from batchrunner.store import events, origins, reads, totals
from batchrunner.store.origins import Document

T = TypeVar("T")

_PROGRESS_EVERY = 500
_PAGE = 1000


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


@dataclass(frozen=True)
class Rows:
    """Which results, and in what order: that of `job_ids` if they are given."""

    scope: Scope
    which: reads.Selection
    job_ids: Sequence[int] | None = None

    def read(self, *, parts: bool) -> Iterator[dict[str, Any]]:
        """Unless its `parts` are wanted, a document is one row, where its first part is."""
        database, which = self.scope.database, self.which
        if self.job_ids is not None:
            pages = (self.job_ids[at : at + _PAGE] for at in range(0, len(self.job_ids), _PAGE))
            yield from filter(which.holds, self._results(pages, join=not parts))
            return
        for batch in self.scope.batches:
            with database.read() as connection:
                join = not parts and origins.has_parts(connection, batch.id)
            # A document's status is not that of any one of its jobs.
            chosen = reads.Selection(withdrawn=which.withdrawn) if join else which
            results = self._results(reads.pages_of_ids(database, batch.id, chosen), join=join)
            yield from filter(which.holds, results) if join else results

    def are_all(self) -> bool:
        """Whether no current job of the batches is left out."""
        if self.which.statuses or self.which.since:
            return False
        if self.job_ids is None:
            return True
        with self.scope.database.read() as connection:
            counts = [totals.counts(connection, batch.id) for batch in self.scope.batches]
        current = (n for one in counts for (_, why), n in one.items() if why != "withdrawn")
        return len(self.job_ids) >= sum(current)

    def withdrawn(self, *, parts: bool) -> Iterator[dict[str, Any]]:
        """Unless `parts` are wanted, each has the id of its document."""
        database = self.scope.database
        for _, page in self.scope.pages(reasons=["withdrawn"]):
            with database.read() as connection:
                parents = {} if parts else origins.split_from(connection, page)
            for result in reads.results_of(database, page):
                yield result | {"custom_id": parents.get(result["job_id"], result["custom_id"])}

    def _results(self, pages: Iterable[Sequence[int]], *, join: bool) -> Iterator[dict[str, Any]]:
        database, batches = self.scope.database, self.scope.batches
        joined: set[int] = set()  # parts that are still to be passed
        for page in pages:
            with database.read() as connection:
                fresh = [job_id for job_id in page if job_id not in joined]
                found = origins.documents_of(connection, fresh) if join else {}
            order: list[int] = []
            for job_id in fresh:
                if job_id not in found:
                    order.append(job_id)
                elif job_id not in joined:
                    joined.update(found[job_id])
                    order += found[job_id]
            results = reads.results_of(database, order, batches)
            for document, its in groupby(results, partial(_document_of, found)):
                if document is None:
                    yield from its
                else:
                    yield documents.joined(document, its)
            joined.difference_update(page)


class Export:
    """`progress` is told how many rows are done so far."""

    def __init__(
        self,
        rows: Rows,
        *,
        expand_json: bool,
        parts: bool,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        self._source, self._scope, self._parts = rows, rows.scope, parts
        scope, which = rows.scope, rows.which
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
        # A line of these is one request, and a row of a form is one job's verdict.
        self._parts |= format in ("chat", "openai") or self._is_form(format)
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
        from batchrunner.api import frames

        job_ids: list[int] = []

        def noted(result: Row) -> Row:
            job_ids.append(result["job_id"])
            return result

        with self._table(map(noted, self._results()), form=False) as table:
            columns = table.columns()
            frame = pandas.DataFrame(table.rows(columns), columns=[c.name for c in columns])
        if len(self._scope.batches) != 1:
            return frame
        with self._scope.database.read() as connection:
            layout, labels = origins.labels(connection, self._scope.batches[0].id)
        if layout is None:
            return frame
        return frames.as_submitted(pandas, frame, layout, list(map(labels.get, job_ids)))

    def _is_form(self, format: str) -> bool:
        return self._for_review and format in ("csv", "xlsx")

    def _to_path(self, path: Path, format: str) -> list[str]:
        if format == "files":
            results = chain(self._answers(or_none=True), self._source.withdrawn(parts=self._parts))
            whole = self._source.are_all()
            begun = {batch.name: batch.created_at for batch in self._scope.batches}
            warnings = files.write(path, self._counted(results), begun, whole=whole)
            self._progress(self._rows)
            return warnings
        with destination.to_file(path) as stream:
            if format == "csv" and stream.seekable():
                stream.write(codecs.BOM_UTF8)  # without which Excel reads another encoding
            warnings = self._to_stream(stream, format)
            if path.is_file() and self._may_be_input(path, format):
                copy = destination.keep(path)
                warnings.append(f"{path} may have been the input, so it is kept as {copy}.")
        return warnings

    def _may_be_input(self, path: Path, format: str) -> bool:
        names = _library(format).columns_in(path) if format == "parquet" else _columns_in(path)
        if names is None:
            return False
        with self._scope.database.read() as connection:
            submitted = reads.last_submitted(connection, [one.id for one in self._scope.batches])
        older = destination.predates(path, submitted)
        return destination.may_be_input(set(names), self._columns, older=older)

    def _to_stream(self, stream: BinaryIO, format: str) -> list[str]:
        """Return the warnings."""
        if format in destination.BINARY and stream.isatty():
            raise UsageError(f"A terminal cannot show {format}: name a file with -o.")
        warnings = []
        if format in destination.TABLES:
            form = self._is_form(format)
            with self._table(self._counted(self._results(), passes=2), form=form) as table:
                # Only now: Arrow takes 50 MB, which would add to the peak of reading a huge row.
                write = lines.write_csv if format == "csv" else _library(format).write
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
            return map(self._openai_line, self._results())
        results = self._results()
        return lines.expanded(results, self._expander) if self._expander else results

    def _openai_line(self, result: Row) -> Row:
        if result["output"] is None or not openai.asks_for_scores(result["request"]):
            return openai.line_for(result)
        with self._scope.database.read() as connection:
            history = events.histories(connection, [result["job_id"]])[result["job_id"]]
        return openai.line_for(result, tokens_of(calls_in(history)))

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
        for result in self._source.read(parts=self._parts):
            self._rows += 1
            for name in WHERE_USED:
                if result.get(name) is None:
                    result.pop(name, None)
            yield result

    def _answers(self, *, or_none: bool = False) -> Iterator[Row]:
        for result in self._source.read(parts=self._parts):
            if result["output"] is None:
                self._noted["Jobs that are left out, as they have no whole answer"] += 1
            else:
                self._rows += 1
            if or_none or result["output"] is not None:
                yield result

    def _counted(self, rows: Iterable[T], passes: int = 1) -> Iterator[T]:
        """Report progress. A row that takes two passes is half done after the first."""
        for row in rows:
            yield row
            self._steps += 1
            if self._steps % _PROGRESS_EVERY == 0:
                self._progress(self._steps // passes)


def _document_of(found: dict[int, Document], result: Row) -> Document | None:
    return found.get(result["job_id"])


def _library(format: str) -> Any:
    return import_module(f"batchrunner.exports.{format}")


def _columns_in(path: Path) -> list[str] | None:
    """Those of the first row, read as an input's would be. None if there is no row."""
    try:
        (source,) = sources_of(path, Reading(None, "utf-8", ()))
        _, first = next(iter(source.rows))
    except StopIteration:
        return None
    except UsageError:
        return []  # it may have been read with other flags
    return list(first) if isinstance(first, dict) else []
