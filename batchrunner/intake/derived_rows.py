"""Rows for a task's next step: a batch's answers, one by one or gathered, and a query's rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from batchrunner.answer.checks import json_in
from batchrunner.core.conversation import prompt_of
from batchrunner.core.errors import UsageError
from batchrunner.core.job import wants_json
from batchrunner.core.origin import Origin, Part, joined, lined_up, parent_fields
from batchrunner.core.parameters import plain_name
from batchrunner.intake.columns import column_named, refuse_clash
from batchrunner.intake.rows import Record, Source, row_from_object, rows_from_objects
from batchrunner.store import migrate, origins, queries, reads, totals
from batchrunner.store.database import Database
from batchrunner.store.origins import Member

_NOT_SUCCEEDED = {"queued": "still queued", "running": "still running", "review": "in review"}


class Derived(Record, gc=False):
    """A row that was made of a job's answer, or of another row."""

    origin: Origin = Origin()


def answers_in(database: Database, batch: reads.Batch, *, gather: bool) -> Source:
    """A row for each succeeded job of the batch, or for each parent whose parts all are."""
    source = Source(f"batch {batch.name!r}", batch.name)
    with database.read() as connection:
        counts = totals.counts(connection, batch.id)
        counts.pop(("cancelled", "withdrawn"), None)
        if not gather:
            for (status, _), count in counts.items():
                if status != "succeeded":
                    source.left_out[_NOT_SUCCEEDED.get(status, status)] += count
        elif (whole := origins.count_whole(connection, batch.id)) == sum(counts.values()) > 0:
            raise UsageError(
                f"No job of {source.name} was made by --split or --each, so there is nothing to "
                "gather. If an earlier release made them, submit their step once more."
            )
        else:
            source.left_out["made by neither --split nor --each"] += whole
    records = _gathered(database, batch, source) if gather else _answers(database, batch)
    source.rows = enumerate(records, 1)
    return source


def rows_of_query(database: Database, query: str) -> Source:
    # The user's own tables may be all that the database has so far.
    if migrate.exists(database) or (database.path and not database.path.exists()):
        migrate.prepare(database, create=False)
    return Source("the query", "query", rows=rows_from_objects(queries.rows(database, query)))


def column_for(record: Record, name: str) -> str | None:
    """The field that a flag names. In a step, that may be as `input.NAME` or `answer.NAME`."""
    sides, (side, _, key) = record.sides or {}, name.partition(".")
    if key and side in sides:
        if column_named(sides[side], key) is None:
            return None
        return column_named(record.fields, name) or column_named(record.fields, key)
    if sides:
        refuse_clash(name, sides, "{}")
    return column_named(record.fields, name)


def json_or_none(answer: str) -> Any:
    try:
        return json_in(answer)
    except ValueError:
        return None


def newest(older: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """Names that a template could not tell apart clash too."""
    taken = set(map(plain_name, newer))
    kept = {name: value for name, value in older.items() if plain_name(name) not in taken}
    return {**kept, **newer}


def _answers(database: Database, batch: reads.Batch) -> Iterator[Derived]:
    for page in reads.pages_of_ids(database, batch.id, reads.Selection(["succeeded"])):
        with database.read() as connection:
            found = origins.origins_of(connection, page)
        for result in reads.results_of(database, page):
            if result["output"] is not None:  # or it was changed a moment ago
                yield _answer(result, batch.columns, found[result["job_id"]].parts)


def _answer(result: dict[str, Any], columns: Sequence[str], parts: Sequence[Part]) -> Derived:
    metadata = result["metadata"]
    own = {key: metadata[key] for key in columns if key in metadata} | metadata
    said = {"prompt": prompt_of(result["request"]), "output": result["output"]}
    said |= {"answers": result["answers"]} if "answers" in result else {}
    answer = row_from_object(json_or_none(result["output"]))
    answer = answer if isinstance(answer, dict) else {}
    return _row(result["custom_id"], result, parts, own, said, answer)


def _gathered(database: Database, batch: reads.Batch, source: Source) -> Iterator[Derived]:
    incomplete = "with a part that has no answer"
    for families in origins.families(database, batch.id):
        whole = []
        for family in families:
            if members := _if_whole(family):
                whole.append(members)
                continue
            if not source.left_out[incomplete]:
                source.notes.append(
                    f"The first with a part missing is {family[0].parts[-1].parent!r}."
                )
            source.left_out[incomplete] += 1
        family_of = {member.job_id: members for members in whole for member in members}
        results = ((family_of[r["job_id"]], r) for r in reads.results_of(database, [*family_of]))
        for members, its in groupby(results, itemgetter(0)):
            answered = [result for _, result in its if result["output"] is not None]
            if len(answered) == len(members):
                yield _parent(members, answered)
            else:
                source.left_out[incomplete] += 1


def _if_whole(family: Sequence[Member]) -> list[Member]:
    places = lined_up([member.parts[-1] for member in family])
    answered = [family[at] for at in places if at is not None and family[at].succeeded]
    return answered if len(answered) == len(places) else []


def _parent(members: Sequence[Member], results: Sequence[dict[str, Any]]) -> Derived:
    parts, texts = [member.parts[-1] for member in members], [one["output"] for one in results]
    own = parent_fields(parts, [result["metadata"] for result in results])
    said: dict[str, Any] = {"outputs": texts, "output": joined(parts, texts)}
    if wants_json(results[0]["request"]):
        said = {"outputs": [*map(json_or_none, texts)], "output": "\n\n".join(texts)}
    row = _row(parts[0].parent, results[0], members[0].parts[:-1], own, said, {})
    return replace(row, bulky={*row.bulky, parts[0].split or ""})


def _row(
    custom_id: str,
    result: dict[str, Any],
    parts: Sequence[Part],
    own: dict[str, Any],
    said: dict[str, Any],
    answer: dict[str, Any],
) -> Derived:
    """Of fields that have one name, none is lost: all but one get their side before it."""
    suffix = (variant := result["variant"]) and f"/{variant}"
    named = newest({"id": custom_id}, own)
    fields = newest(_apart("input", named, said), said)
    fields = newest(fields, {"source_variant": variant} if variant else {})
    sides = {"input": newest(fields, named), "answer": answer}
    fields = newest(fields, _apart("answer", answer, fields))
    parts = tuple(replace(part, parent=part.parent + suffix) for part in parts)
    bulky = said.keys() | {"id"} - own.keys()
    origin = Origin(result["job_id"], parts)
    return Derived(custom_id + suffix, fields, bulky, sides=sides, origin=origin)


def _apart(side: str, fields: dict[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    taken = set(map(plain_name, others))
    clashing = {name for name in fields if plain_name(name) in taken}
    kept = {name: value for name, value in fields.items() if name not in clashing}
    return newest(kept, {f"{side}.{name}": fields[name] for name in fields if name in clashing})
