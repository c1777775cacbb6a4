"""Rows for a task's next step: a batch's answers, a query's rows, and the items of a list."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchrunner.answer.checks import json_in
from batchrunner.core.conversation import prompt_of
from batchrunner.core.parameters import plain_name
from batchrunner.core.text import one_line
from batchrunner.intake.columns import column_named, is_blank, structure_in
from batchrunner.intake.rows import Record, Row, Source, row_from_object, rows_from_objects
from batchrunner.store import migrate, queries, reads, totals
from batchrunner.store.database import Database

_NOT_SUCCEEDED = {"queued": "still queued", "running": "still running", "review": "in review"}


def answers_in(database: Database, name: str) -> Source:
    """A row for each succeeded job of the batch."""
    migrate.prepare(database, create=False)
    source = Source(f"batch {name!r}", name)
    with database.read() as connection:
        (batch,) = reads.batches_named(connection, [name])
        for (status, _), count in totals.counts(connection, batch.id).items():
            if status != "succeeded":
                source.left_out[_NOT_SUCCEEDED.get(status, status)] += count
    source.rows = _answers(database, batch)
    return source


def rows_of_query(database: Database, query: str) -> Source:
    # The user's own tables may be all that the database has so far.
    if migrate.exists(database) or (database.path and not database.path.exists()):
        migrate.prepare(database, create=False)
    return Source("the query", "query", rows=rows_from_objects(queries.rows(database, query)))


def items_in(source: Source, record: Record, field: str) -> Iterator[Record]:
    """A record for each item of one of the record's lists."""
    column = column_named(record.fields, field)
    if column is None:
        if not source.left_out[why := f"with no field {field!r}"]:
            names = one_line(", ".join(record.fields))
            source.notes.append(f"The first row with no field {field!r} has: {names}.")
        source.left_out[why] += 1
        return
    items = record.fields[column]
    if type(items) is str:
        items = structure_in(items) or _json_or_none(items)
    if not isinstance(items, list):
        source.left_out[f"whose {field!r} is not a list"] += 1
        return
    if not items:
        source.left_out[f"whose {field!r} is an empty list"] += 1
    bulky = {*record.bulky, column} - {"item"}
    for number, item in enumerate(items, 1):
        if is_blank(item):
            source.left_out["whose item is empty"] += 1
        else:
            custom_id = record.custom_id and f"{record.custom_id}/{number}"
            yield Record(custom_id, _newest(record.fields, {"item": item}), bulky)


def _answers(database: Database, batch: reads.Batch) -> Iterator[Row]:
    pages = reads.pages_of_ids(database, batch.id, reads.Selection(["succeeded"]))
    results = (result for page in pages for result in reads.results_of(database, page))
    for number, result in enumerate(results, 1):
        yield number, _record(result, batch.columns)


def _record(result: dict[str, Any], columns: Sequence[str]) -> Record:
    custom_id, variant, request = result["custom_id"], result["variant"], result["request"]
    metadata = result["metadata"]
    own = {key: metadata[key] for key in columns if key in metadata} | metadata
    said = {"prompt": prompt_of(request), "output": result["output"]}
    said |= {"answers": result["answers"]} if "answers" in result else {}
    answer = row_from_object(_json_or_none(result["output"]))
    answer = answer if isinstance(answer, dict) else {}
    fields = _newest({"id": custom_id}, own)
    fields = _newest(fields, said | ({"source_variant": variant} if variant else {}))
    bulky = (said.keys() | {"id"} - own.keys()) - answer.keys()
    return Record(
        f"{custom_id}/{variant}" if variant else custom_id, _newest(fields, answer), bulky
    )


def _json_or_none(answer: str) -> Any:
    try:
        return json_in(answer)
    except ValueError:
        return None


def _newest(older: dict[str, Any], newer: dict[str, Any]) -> dict[str, Any]:
    """Names that a template could not tell apart clash too."""
    taken = set(map(plain_name, newer))
    return {name: value for name, value in older.items() if plain_name(name) not in taken} | newer
