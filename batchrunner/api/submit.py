"""`Queue.submit`: from its arguments to the three steps of intake."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from typing import Any, Protocol, get_args

from batchrunner.api.arguments import (
    Names,
    Path,
    batch_name,
    listed,
    one_of,
    refuse_unfilled,
    settings_in,
)
from batchrunner.api.scope import Base
from batchrunner.core.errors import UsageError
from batchrunner.core.origin import digest
from batchrunner.intake import derived_rows
from batchrunner.intake.conflicts import Rules
from batchrunner.intake.dividing import Splitter
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.formats.frames import is_frame
from batchrunner.intake.queuing import Queuing
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.rows import Reading
from batchrunner.intake.shaping import Shape, Shaper
from batchrunner.intake.sources import sources_of
from batchrunner.intake.submission import Submission
from batchrunner.intake.trials import variants_of
from batchrunner.money import budget
from batchrunner.store import intake, migrate, reads
from batchrunner.store.intake import OnConflict
from batchrunner.store.spool import Spool


class Frame(Protocol):
    """A table of pandas, polars, Arrow or the like."""

    @property
    def columns(self) -> Any: ...


def submit(
    queue: Base,
    jobs: Path | Iterable[Path] | Iterable[Mapping[Any, Any]] | Frame | None = None,
    *,
    from_batch: str | None = None,
    query: str | None = None,
    each: str | None = None,
    gather: bool = False,
    split: int | None = None,
    split_field: str | None = None,
    where: str | None = None,
    batch: str | None = None,
    sync: bool = False,
    on_conflict: OnConflict = "error",
    skip_invalid: bool = False,
    allow_empty: bool = False,
    dry_run: bool = False,
    sample: int | None = None,
    template: str | None = None,
    id_field: str | None = None,
    attach_field: Names = None,
    turns_field: str | None = None,
    messages_field: str | None = None,
    drop_last_answer: bool = False,
    encoding: str | None = None,
    format: str | None = None,
    columns: Names = None,
    settings: Names = None,
    as_text: bool = False,
    repeat: int = 1,
    override: bool = False,
    max_cost: float | None = None,
    max_total_tokens: int | None = None,
    track: bool = False,
    progress: Callable[[int], None] | None = None,
    **keys: Any,
) -> SubmitReport:
    """Queue the rows of files, any iterable of dicts or a DataFrame: all of them, or none.

    The rows may instead be the answers of `from_batch`, or those of a `query`. `keys` are
    a job's settings, such as `model` or `on_length`, and `schema`. A row's own keys beat
    them, unless they `override`. `model` and `endpoint` may be lists, to compare several.
    With a `template`, `system` is a template too. `sync` makes the batch equal to the input.
    `max_cost` and `max_total_tokens` stay with the batch, and bind every worker. `track` fills
    in the report's `job_ids`. `progress` is told now and then how many rows have been read.
    """
    one_of("on_conflict", [on_conflict], get_args(OnConflict))
    if sample is not None and (type(sample) is not int or sample < 1):
        raise UsageError("--sample must be a number of rows, 1 or more.")
    budget.vet(max_cost, max_total_tokens)
    if gather and from_batch is None:
        raise UsageError("--gather needs --from BATCH, the batch that has the parts' answers.")
    if split is not None:
        split_field = split_field or ("text" if from_batch is None else "output")
    elif split_field:
        raise UsageError("--split-field needs --split N, the most characters in a part.")
    endpoints, models = (listed(keys.pop(key, None)) for key in ("endpoint", "model"))
    variants = variants_of(endpoints, models, repeat)
    given = settings_in(keys | variants.shared)
    shape = Shape(
        template=template,
        system_template=given.get("system") or queue._config.defaults.get("system"),
        id_field=id_field,
        attach_fields=listed(attach_field),
        turns_field=turns_field,
        messages_field=messages_field,
        drop_last_answer=drop_last_answer,
        each=each,
        split=split_field,
        where=where,
        settings=None if settings is None else listed(settings),
    )
    if template is not None:
        given.pop("system", None)  # each row gets its own, filled in
    drafter = Drafter(queue._config, given, override=override)
    drafter.vet(variants)
    if not shape.builds_prompts and (from_batch or each):
        flag, field = ("--each", "item") if each else ("--from", "output")
        raise UsageError(f"{flag} needs a --template, such as 'Translate: {{{{ {field} }}}}'.")
    shaper, name = Shaper(shape), None if batch is None else _new_name(queue, batch)
    if sum(given is not None for given in (jobs, from_batch, query)) != 1:
        raise UsageError("Take the rows from one of these: files, --from BATCH or --query SQL.")
    earlier = None if from_batch is None else _earlier(queue, from_batch, name)
    if earlier:
        sources = [derived_rows.answers_in(queue._database, earlier, gather=gather)]
        # A step follows its source, even to no rows at all.
        allow_empty = allow_empty or bool(name and _batch_id(queue, name))
    elif query is not None:
        sources = [derived_rows.rows_of_query(queue._database, query)]
    else:
        reading = Reading(
            format, encoding or "utf-8", shaper.columns, listed(columns), as_text, bool(split)
        )
        sources = sources_of(jobs, reading)
    names = [name or batch_name(source.batch) for source in sources]
    recipe = _recipe(
        shape, drafter, source=from_batch, size=split, as_text=as_text, override=override
    )
    rules = Rules(recipe, on_conflict, sync, earlier.id if earlier else None)
    with closing(Spool()) as spool:
        submission = Submission(spool, shaper, drafter, variants, each=each, skip=skip_invalid)
        for source, its_name in zip(sources, names, strict=True):
            splitter = None
            if split is not None and split_field:
                stored = _batch_id(queue, its_name)
                splitter = Splitter(split, split_field, shaper.used, queue._database, stored)
            submission.read(source, its_name, splitter, progress)
        if progress:
            progress(submission.rows)
        submission.finish(sample, names if allow_empty else (), gathered=gather)
        queuing = Queuing(queue._database, queue._config, drafter, submission, rules)
        if dry_run:
            return queuing.rehearse()
        report = queuing.queue(max_cost, max_total_tokens, track=track or is_frame(jobs))
    if is_frame(jobs):
        from batchrunner.api import frames  # narwhals is slow to import

        frames.remember(queue._database, jobs, report, id_field)
    return report


def _earlier(queue: Base, from_batch: str, into: str | None) -> reads.Batch:
    if into in (None, batch_name(from_batch)):
        raise UsageError("--from needs a --batch of another name, for the new jobs.")
    return queue._scope(from_batch).batches[0]


def _batch_id(queue: Base, name: str) -> int | None:
    if not migrate.exists(queue._database):
        return None
    migrate.prepare(queue._database, create=False)
    with queue._database.read() as connection:
        return intake.batch_id(connection, name)


def _new_name(queue: Base, pattern: str) -> str:
    name = batch_name(pattern)
    if not ("{" in name and _batch_id(queue, name)):
        refuse_unfilled(name)
    return name


def _recipe(shape: Shape, drafter: Drafter, **flags: object) -> str:
    """A digest of all that makes a row a request, as against what chooses or names the rows."""
    making = asdict(shape) | drafter.parameters | flags | {"where": None, "id_field": None}
    return digest({key: value for key, value in making.items() if value is not None})[:12]
