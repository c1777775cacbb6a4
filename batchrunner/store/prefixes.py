"""Storing once the start that requests share, such as a long system prompt."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from batchrunner.store.schema import jobs, prefixes

_SHORTEST = 1024  # characters; less would not repay the lookup on every read
_STEP = 128  # prefixes end at a multiple, so that rows which begin alike by chance make no new one

Split = tuple[int | None, str]  # a prefix's id, and the rest of the request


def share(
    connection: Connection, batch: int, requests: Sequence[str], near: sa.ColumnElement[bool]
) -> list[Split]:
    """Store the starts that requests share with each other, or with the jobs that are `near`."""
    if not (long := [request for request in requests if len(request) >= _SHORTEST]):
        return [(None, request) for request in requests]
    in_use = prefixes.c.id.in_(sa.select(jobs.c.prefix_id).where(near))
    stored = connection.scalars(sa.select(prefixes.c.text).where(in_use)).all()
    groups = [(start, set(group) & {*long}) for start, group in shared_starts([*long, *stored])]
    ids = _ids(connection, batch, [start for start, group in groups if group])
    splits = {text: (ids[start], text[len(start) :]) for start, group in groups for text in group}
    return [splits.get(request, (None, request)) for request in requests]


def prune(connection: Connection, batch: int) -> None:
    """Remove the batch's prefixes that no job has any longer."""
    used = sa.select(jobs.c.prefix_id).filter_by(batch_id=batch)
    unused = sa.except_(sa.select(prefixes.c.id).filter_by(batch_id=batch), used)
    # Once they are locked, a second look sees any job that took one up meanwhile.
    doomed = prefixes.c.id.in_(unused)
    if connection.execute(sa.select(prefixes.c.id).where(doomed).with_for_update()).all():
        connection.execute(prefixes.delete().where(doomed))


def shared_starts(texts: Sequence[str], known: int = 0) -> list[tuple[str, Sequence[str]]]:
    """Groups of texts, each with the start that it shares, chosen to save the most.

    All the texts are `known` to agree that far.
    """
    if len(texts) < 2:
        return []
    first, last, length = min(texts), max(texts), known
    while len(step := first[length : length + _STEP]) == _STEP and last.startswith(step, length):
        length += _STEP
    branches = defaultdict(list)
    for text in texts:
        if len(step := text[length : length + _SHORTEST]) == _SHORTEST:
            branches[step].append(text)
    further = length + _SHORTEST
    apart = [group for branch in branches.values() for group in shared_starts(branch, further)]
    together = [(first[:length], texts)] if length >= _SHORTEST else []
    return max(together, apart, key=_saved)


def _saved(groups: Iterable[tuple[str, Sequence[str]]]) -> int:
    return sum(len(start) * (len(texts) - 1) for start, texts in groups)


def _ids(connection: Connection, batch: int, starts: Sequence[str]) -> dict[str, int]:
    texts = {hashlib.blake2b(text.encode(), digest_size=16).hexdigest(): text for text in starts}
    query = (
        sa.select(prefixes.c.digest, prefixes.c.id)
        .where(prefixes.c.batch_id == batch, prefixes.c.digest.in_(texts))
        .with_for_update(read=True)  # against `prune`
    )
    found = {row.digest: row.id for row in connection.execute(query)}
    if new := [{"batch_id": batch, "digest": d, "text": texts[d]} for d in texts.keys() - found]:
        added = connection.execute(
            prefixes.insert().returning(prefixes.c.digest, prefixes.c.id), new
        )
        found |= {row.digest: row.id for row in added}
    return {text: found[digest] for digest, text in texts.items()}
