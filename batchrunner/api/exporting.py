"""`Queue`'s ways of taking results out, comparing them, and reading an export back."""

import inspect
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, get_args

from batchrunner.api.arguments import Names, Path, listed, one_of, settings_in
from batchrunner.api.base import Base
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Status
from batchrunner.store import escalations, reads

if TYPE_CHECKING:
    from batchrunner.api.compare import Comparer
    from batchrunner.api.compare_reports import Comparison, SideBySide
    from batchrunner.api.escalate import Work
    from batchrunner.api.escalate_reports import EscalateReport, Escalation
    from batchrunner.api.export import ExportReport
    from batchrunner.api.importing import ImportReport
    from batchrunner.store.escalations import Escalated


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
        parts: bool = False,
        job_ids: Sequence[int] | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> "ExportReport":
        """Write results in input order. `format` is by default that of the file's name.

        A split document is one row, unless its `parts` are wanted. `job_ids`, from a tracked
        `submit`, keeps only its rows, in its order.
        """
        from batchrunner.api.export import Export, Rows

        rows = Rows(self._scope(batch), _selection(status, since), job_ids)
        return Export(rows, expand_json=expand_json, parts=parts, progress=progress).write(
            to, format
        )

    def frame(
        self,
        batch: Names = None,
        *,
        status: Names = None,
        since: datetime | None = None,
        expand_json: bool = True,
        parts: bool = False,
    ) -> Any:
        """The results as a pandas DataFrame, with the columns of a CSV export."""
        from batchrunner.api.export import Export, Rows

        rows = Rows(self._scope(batch), _selection(status, since))
        return Export(rows, expand_json=expand_json, parts=parts).frame()

    def map(
        self, data: Any, template: str | None = None, *, batch: str = "map", **options: Any
    ) -> Any:
        """Ask about each row of a list, a Series or a DataFrame, and return an answer for each.

        They come as a list or a Series, parsed if there is a `schema`, and None where there is no
        whole one. A lone value is a prompt, or the `text` of a template. `options` are those of
        `submit` and `run`. The batch is made equal to the rows, so only new requests are bought.
        """
        from batchrunner.api import frames
        from batchrunner.api.export import Rows

        queue: Any = self
        running = _taken_by(queue.start, options)
        several = any(len(listed(options.get(key))) > 1 for key in ("model", "endpoint"))
        if several or {"repeat", "each", "dry_run", "watch"} & {*options, *running}:
            raise UsageError(
                "map gives one answer for each row: for several models, repeat, each, dry_run or "
                "watch, use submit and run."
            )
        if options.get("split") and template is None:
            template = "{{ text }}"
        column = frames.Column(data, templated=template is not None)
        if not column.length:
            return column.like_the_input([], None)
        how = {"sync": True, "on_conflict": "replace", "track": True} | options
        report = queue.submit(column.rows, template=template, batch=batch, **how)
        frames.to_its_end(queue.start(report.batches, follow=False, **running))
        rows = Rows(self._scope(report.batches), reads.Selection(), report.job_ids)
        schema, split = options.get("schema"), bool(options.get("split"))
        return column.filled(report, rows.read(parts=False), schema, split=split)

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

    def import_verdicts(
        self, path: Path, *, encoding: str | None = None, overrule: bool = False
    ) -> "ImportReport":
        """Read back an export of answers in review, as a person filled it in.

        Every row is checked first: one that is wrong, or whose job has changed, imports nothing.
        """
        from batchrunner.api.importing import import_verdicts

        database = self._scope(None).database
        return import_verdicts(database, self._config, path, encoding or "utf-8", overrule)

    def escalate(
        self,
        batch: str,
        *,
        model: str,
        field: str | None = None,
        agreement: float = 0.95,
        risk: float = 0.05,
        sample: int | None = None,
        dry_run: bool = False,
        work: "Work | None" = None,
        **options: Any,
    ) -> "EscalateReport":
        """Ask `model` about a sample, and then wherever confidence cannot vouch for an answer.

        With probability 1 - `risk`, at least `agreement` of the answers are then those that it
        would give. `options` are those of `run`, and settings such as `endpoint` or `via`.
        `work` takes the place of `run`, for a caller that shows progress.
        """
        from batchrunner.api.escalate import Escalator

        queue: Any = self
        running = _taken_by(queue.start, options)
        if not all(isinstance(name, str) for name in (model, options.get("endpoint", ""))):
            raise UsageError("escalate takes one --model, and at most one --endpoint.")
        wanted = escalations.Draw(
            settings_in(options | {"model": model}), field, agreement, risk, sample
        )
        escalator = Escalator(self._scope(batch), self._config, wanted)
        if dry_run:
            return escalator.rehearse()
        return escalator.run(work or (lambda _, left: queue.run(batch, **left)), running)

    def escalations(self, batch: str) -> "list[Escalation]":
        """What each of the batch's samples showed, oldest first."""
        from batchrunner.api.escalate_reports import escalations_of

        batch_id = self._scope(batch).batches[0].id
        with self._database.read() as connection:
            return escalations_of(connection, batch_id, escalations.draws(connection, batch_id))

    def escalated(self, job_ids: Sequence[int]) -> "dict[int, Escalated]":
        """For those of the jobs that went on to a large model: from which, and why."""
        with self._database.read() as connection:
            return escalations.escalated(connection, job_ids)

    def _comparer(
        self, names: list[str], truth: str | None, field: str | None, exact: bool | None
    ) -> "Comparer":
        from batchrunner.api.compare import Comparer

        batches = [self._scope(name).batches[0] for name in dict.fromkeys(names)]
        return Comparer(self._database, batches, truth, field, exact)


def _taken_by(method: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Take the method's keywords out of `options`."""
    return {key: options.pop(key) for key in inspect.signature(method).parameters if key in options}


def _selection(status: Names, since: datetime | None) -> reads.Selection:
    one_of("status", listed(status), get_args(Status))
    return reads.Selection.asked(listed(status), since=since)
