"""`Queue.recheck`: stored answers before new or mended checks, with no call."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from batchrunner.answer import checks
from batchrunner.answer.reasons import REASONS
from batchrunner.answer.verdicts import DECIDED
from batchrunner.api.arguments import Names, settings_in
from batchrunner.api.judges import Judges
from batchrunner.api.scope import Base, Scope
from batchrunner.core.errors import UsageError
from batchrunner.core.events import Recheck
from batchrunner.core.job import Policy
from batchrunner.core.steps import Ending
from batchrunner.core.text import split_thinking
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store import history, holds, reads
from batchrunner.store.history import Record
from batchrunner.store.recheck import policies, revise_queued

_SETTINGS = ("schema", "checks", "confidence", "review_on")
# The endings of a whole answer on which no person has passed a verdict.
_JUDGED = [
    reason
    for reason, rule in REASONS.items()
    if reason == "check_failed"
    or (rule.status in ("succeeded", "review") and reason not in DECIDED)
]

Revise = Callable[[Policy], Policy]


@dataclass(frozen=True, kw_only=True)
class Move:
    """Jobs whose status a recheck changed."""

    before: str
    after: str
    count: int
    example: str | None  # why the first of them did not succeed


@dataclass(frozen=True, kw_only=True)
class RecheckReport:
    checked: int
    statuses: dict[str, int]  # of those, afterwards
    moves: list[Move]
    skipped: int  # jobs that changed meanwhile, or whose calls no longer join to their answer
    verdicts: int  # jobs left as a person decided
    queued: int  # waiting jobs that took the new settings
    running: int  # jobs that keep their old settings, as a worker or an upload holds them


def recheck(
    queue: Base,
    batch: Names = None,
    *,
    id: Names = None,
    variant: str | None = None,
    dry_run: bool = False,
    progress: Callable[[int], None] | None = None,
    **settings: Any,
) -> RecheckReport:
    """Judge whole answers again, by the check functions as they are now. No call is made.

    `schema`, `checks`, `confidence` and `review_on` replace the jobs' own, in queued jobs too.
    """
    given = _given(settings)
    scope, revise = queue._scope(batch, id, variant), partial(_revised, given=given)
    toolbox = Toolbox(queue._config)
    # First, so that a function which cannot be loaded changes no job.
    for _, page in scope.pages(reasons=_JUDGED):
        with scope.database.read() as connection:
            for policy in policies(connection, page):
                _vet(revise(policy), toolbox)
    _vet(revise(Policy()), toolbox)

    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str | None] = {}
    seen = 0
    for size, judged in _rechecked(scope, revise, toolbox, dry_run):
        seen += size
        for was, now in judged:
            counts[move := (was.status, now.status)] += 1
            if move not in examples:
                examples[move] = _example(now)
        if progress:
            progress(seen)
    statuses: Counter[str] = Counter()
    for (_, after), count in counts.items():
        statuses[after] += count
    return RecheckReport(
        checked=counts.total(),
        statuses=dict(statuses),
        moves=[
            Move(before=before, after=after, count=count, example=examples[before, after])
            for (before, after), count in counts.most_common()
            if before != after
        ],
        skipped=seen - counts.total(),
        verdicts=_count(scope.pages(reasons=DECIDED)),
        queued=_revise_queued(scope, revise, dry_run) if given else 0,
        running=_count(scope.pages(["running"])) if given else 0,
    )


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """As the fields of a policy. `confidence=None` takes the rule away."""
    given = settings_in(settings)
    for name in settings.keys() - _SETTINGS:
        raise UsageError(
            f"A recheck makes no call, so it takes only {', '.join(_SETTINGS)}. "
            f"To ask again with another {name}, use `batchrunner retry`."
        )
    if form := given.pop("response_format", None):
        given["schema"] = form["json_schema"]["schema"]
    return given | ({"confidence": None} if settings.get("confidence", ...) is None else {})


def _revised(policy: Policy, given: dict[str, Any]) -> Policy:
    return msgspec.convert(msgspec.to_builtins(policy) | given, Policy) if given else policy


def _vet(policy: Policy, toolbox: Toolbox) -> None:
    for check in checks.checks_of({}, policy):
        checks.vet(check)
    checks.vet_confidence({}, policy)
    toolbox.load(table for table in policy.functions() if table.startswith("checks."))


def _rechecked(
    scope: Scope, revise: Revise, toolbox: Toolbox, dry_run: bool
) -> Iterator[tuple[int, list[tuple[Ending, Ending]]]]:
    """Each page's size, and its endings before and after. No check runs in a transaction."""
    database = scope.database
    with closing(Judges(toolbox)) as judges:
        for _, page in scope.pages(reasons=[*_JUDGED, "refused"]):
            for few in reads.pages_by_size(database, page):
                with database.read() as connection:
                    records = history.read(connection, few)
                judged = [one for one in records if one.ending and _is_judged(one.ending)]
                for record in judged:
                    record.job.policy, record.new = revise(record.job.policy), [Recheck()]
                judges.judge(judged)
                moves = {record.id: move for record in judged if (move := _move(record))}
                records = [record for record in judged if record.id in moves]
                if not dry_run:
                    with database.write() as connection:
                        records = history.write_if_unchanged(connection, records)
                yield len(judged), [moves[record.id] for record in records]


def _is_judged(ending: Ending) -> bool:
    """It may have been a check that made a refusal of a doubt."""
    return ending.reason in _JUDGED or (
        ending.reason == "refused" and "looks_refused" in ending.doubts
    )


def _move(record: Record) -> tuple[Ending, Ending] | None:
    """None if its calls no longer lead to the answer that is stored."""
    job, was, now = record.job, record.ending, record.decide()
    if not was or not isinstance(now, Ending):
        return None
    bare = (
        checks.as_output(job.request, job.policy, split_thinking(one.text)[1]) for one in (was, now)
    )
    return (was, now) if next(bare) == next(bare) else None


def _revise_queued(scope: Scope, revise: Revise, dry_run: bool) -> int:
    """A pause that the old checks caused ends with them."""
    count = 0
    for batch_id, page in scope.pages(["queued"]):
        with scope.database.read() if dry_run else scope.database.write() as connection:
            changed = revise_queued(connection, page, revise, dry_run=dry_run)
            if changed and not dry_run:
                holds.lift(connection, batch_id)
        count += changed
    return count


def _example(ending: Ending) -> str | None:
    return None if ending.status == "succeeded" else ending.cause


def _count(pages: Iterator[tuple[int, list[int]]]) -> int:
    return sum(len(page) for _, page in pages)
