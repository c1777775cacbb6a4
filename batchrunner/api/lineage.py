"""How a job stands to others: its source, the whole that it is part of, and a smaller model."""

from collections.abc import Sequence
from typing import NamedTuple

from batchrunner.api.browse import results_of
from batchrunner.api.reports import Result
from batchrunner.api.scope import Base
from batchrunner.core.origin import Part, lined_up
from batchrunner.store import escalations, origins, reads


class Lineage(NamedTuple):
    source: Result | None  # None too if it has been deleted
    part: Part | None
    escalated: escalations.Escalated | None
    # Of its parent's current parts; a withdrawn job has none.
    before: Result | None = None
    after: Result | None = None
    lacking: Sequence[int] = ()  # the numbers of those with no whole answer


def has_parts(queue: Base, name: str) -> bool:
    with queue._database.read() as connection:
        (batch,) = reads.batches_named(connection, [name])
        return origins.has_parts(connection, batch.id)


def parts_of(queue: Base, job_ids: Sequence[int]) -> dict[int, Part]:
    """For those of the jobs that are a part of a document, or an item of a list."""
    with queue._database.read() as connection:
        found = origins.origins_of(connection, job_ids)
    return {job_id: origin.parts[-1] for job_id, origin in found.items() if origin.parts}


def lineage(queue: Base, result: Result) -> Lineage:
    def row(job_id: int | None) -> Result | None:
        return next(iter(results_of(queue, [job_id])), None) if job_id else None

    with queue._database.read() as connection:
        origin = origins.origins_of(connection, [result["job_id"]]).get(result["job_id"])
        (batch,) = reads.batches_named(connection, [result["batch"]])
        part = origin.parts[-1] if origin and origin.parts else None
        members = origins.members(connection, batch.id, [part.parent]) if part else []
        escalated = escalations.escalated(connection, [result["job_id"]]).get(result["job_id"])
    source = row(origin.source_id if origin else None)
    family = [m for m in members if m.variant == result["variant"] and m.reason != "withdrawn"]
    if not part or not family or result["reason"] == "withdrawn":
        return Lineage(source, part, escalated)
    places = enumerate(lined_up([member.parts[-1] for member in family]), 1)
    numbered = {number: None if at is None else family[at] for number, at in places}
    before, after = (numbered.get(part.number + step) for step in (-1, 1))
    return Lineage(
        source,
        part,
        escalated,
        row(before.job_id if before else None),
        row(after.job_id if after else None),
        [number for number, member in numbered.items() if not (member and member.succeeded)],
    )
