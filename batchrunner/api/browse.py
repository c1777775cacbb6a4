"""Results a page at a time, filtered and searched, at a cost that the batch's size leaves alone."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import msgspec

from batchrunner.api.job_report import job_report
from batchrunner.api.reports import Result
from batchrunner.api.scope import Base, Scope
from batchrunner.core.conversation import messages_of, prompt_at, turn_of
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.text import storable
from batchrunner.store import browse as store
from batchrunner.store import reads
from batchrunner.store.browse import Place
from batchrunner.store.database import Database

MAX_SIZE = 1000
SEARCH_SECONDS = 0.4
SEARCH_STEP = 500

_CURSOR = re.compile(r"(after|before)-(job|[0-9]{1,18})-([0-9]{1,18})")


@dataclass(frozen=True, kw_only=True)
class Page:
    results: list[Result]  # in input order
    previous: str | None  # cursors; None at either end
    next: str | None
    searched: int  # how many jobs a search read for this page
    resume: str | None  # if the search ran out of time first, the cursor at which it goes on
    named: list[Result]  # the jobs whose id is exactly the search, wherever they are


def browse(
    scope: Scope,
    status: str | None,
    reason: str | None,
    search: str | None,
    cursor: str | None,
    size: int,
) -> Page:
    if not 1 <= size <= MAX_SIZE:
        raise UsageError(f"A page holds from 1 to {MAX_SIZE:,} jobs, not {size}.")
    backward, start = _read_cursor(scope, cursor, filtered=bool(status or reason))
    onward, back = ("before", "after") if backward else ("after", "before")
    search, reason = storable(search or ""), reason and storable(reason)
    deadline = time.monotonic() + SEARCH_SECONDS

    found: list[Place] = []
    searched, resume, count = 0, None, SEARCH_STEP if search else size + 1
    for step in _walk(scope, status, reason, start, backward, count):
        found += _matching(scope, step, search) if search else step
        searched += len(step) if search else 0
        if len(found) > size:
            break
        if search and len(step) == count and time.monotonic() > deadline:
            resume = _cursor(onward, step[-1])
            break

    ahead = _cursor(onward, found[size - 1]) if len(found) > size else resume
    # A cursor leaves out its own place, so the way back starts one step beyond it.
    behind = start and _cursor(back, start, -1 if backward else +1)
    return Page(
        results=_results(scope.database, [place.job_id for place in sorted(found[:size])]),
        previous=ahead if backward else behind,
        next=behind if backward else ahead,
        searched=searched,
        resume=resume,
        named=_named(scope, search, size) if search else [],
    )


def results_of(queue: Base, job_ids: Sequence[int]) -> list[Result]:
    """Those of the jobs that are still there."""
    return _results(queue._database, job_ids)


def turn_at_issue(queue: Base, result: Result) -> tuple[int, str, str | None]:
    """The number, the prompt and the text of the turn that the job's ending is about."""
    if result["status"] == "review" and "turns" in result["request"]:
        report = job_report(queue._database, result)
        turn = report.turns[report.turn - 1]
        return turn.number, turn.said, turn.answer
    return turn_of(result), prompt_at(result), result["output"] or result["partial_output"]


def beside(result: Result, direction: Literal["after", "before"]) -> str:
    """The cursor for the jobs on one side of this one, whether or not it is in the list."""
    return f"{direction}-job-{result['job_id']}"


def _cursor(direction: str, place: Place, shift: int = 0) -> str:
    return f"{direction}-{place.batch_id}-{max(0, place.rank + shift)}"


def _read_cursor(scope: Scope, cursor: str | None, *, filtered: bool) -> tuple[bool, Place | None]:
    if not cursor:
        return False, None
    if not (match := _CURSOR.fullmatch(cursor)):
        raise UsageError("That cursor is not from an earlier page: start again from the first.")
    if match[2] == "job":
        with scope.database.read() as connection:
            place = store.place_of(connection, int(match[3]), filtered=filtered)
        return match[1] == "before", place
    return match[1] == "before", Place(int(match[2]), int(match[3]), 0)


def _walk(
    scope: Scope,
    status: str | None,
    reason: str | None,
    start: Place | None,
    backward: bool,
    count: int,
) -> Iterator[list[Place]]:
    """The jobs beyond `start`, nearest first, up to `count` at a time."""
    for batch in reversed(scope.batches) if backward else scope.batches:
        if start and (batch.id > start.batch_id if backward else batch.id < start.batch_id):
            continue
        beyond = start.rank if start and start.batch_id == batch.id else None
        while True:
            with scope.database.read() as connection:
                step = store.places(
                    connection, batch.id, status, reason, beyond, backward=backward, count=count
                )
            yield step
            if len(step) < count:
                break
            beyond = step[-1].rank


def _matching(scope: Scope, places: Sequence[Place], search: str) -> list[Place]:
    """Matched here, since SQL would fold only ASCII, and would find words in the JSON's keys."""
    words = search.casefold()
    as_json = msgspec.json.encode(words).decode()[1:-1]

    def found_in(texts: Iterable[object]) -> bool:
        return any(words in text.casefold() for text in texts if isinstance(text, str))

    hits, conversations = set(), []
    with scope.database.read() as connection:
        texts = store.texts(connection, [place.job_id for place in places])
    for job_id, custom_id, request, said in texts:
        if found_in([custom_id, said]) or (
            as_json in request.casefold() and found_in(_asked(msgspec.json.decode(request)))
        ):
            hits.add(job_id)
        elif '"turns":' in request:
            conversations.append(job_id)
    for result in reads.results_of(scope.database, conversations):
        if found_in(result.get("answers", ())):
            hits.add(result["job_id"])
    return [place for place in places if place.job_id in hits]


def _asked(request: Request) -> Iterator[str | None]:
    for message in messages_of(request):
        yield from (part if isinstance(part, str) else part.name for part in message.parts)
    yield from request.get("turns", ())


def _named(scope: Scope, custom_id: str, size: int) -> list[Result]:
    with scope.database.read() as connection:
        job_ids = store.named(connection, [batch.id for batch in scope.batches], custom_id, size)
    return _results(scope.database, job_ids)


def _results(database: Database, job_ids: Sequence[int]) -> list[Result]:
    return [cast(Result, row) for row in reads.results_of(database, job_ids)]
