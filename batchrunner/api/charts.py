"""How long a batch's answers are and when they came, from a sample if the batch is large."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from math import ceil
from typing import NamedTuple

from batchrunner.answer.reasons import CUT
from batchrunner.api.scope import Scope
from batchrunner.store import browse as store
from batchrunner.store.browse import SampledCall

SAMPLE = 3000
BARS = 48

_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


@dataclass(frozen=True, kw_only=True)
class Bin:
    """How many answers took from `low` to `high` output tokens, both included."""

    low: int
    high: int
    whole: int
    cut: int
    other: int


@dataclass(frozen=True, kw_only=True)
class Charts:
    tokens: list[Bin]
    limit: int | None  # the commonest output limit; if the bins reach it, one of them ends there
    throughput: list[tuple[datetime, float]]  # when each step starts, and its jobs a second
    step_seconds: int
    sampled: int | None  # the number of jobs behind these estimates; None if they are exact


class _Answer(NamedTuple):
    kind: str
    tokens: int | None
    limit: int | None
    ended_at: float


def charts(scope: Scope) -> Charts:
    (batch,) = scope.batches
    with scope.database.read() as connection:
        share, calls = store.sample(connection, batch.id, SAMPLE)
    calls = [call for call in calls if call.reason != "withdrawn"]
    answers = [_answer(list(its)) for _, its in groupby(calls, lambda call: call.job_id)]
    limits = Counter(answer.limit for answer in answers if answer.limit)
    limit = limits.most_common(1)[0][0] if limits else None
    step, throughput = _throughput([answer.ended_at for answer in answers], share)
    return Charts(
        tokens=_histogram(answers, limit, share),
        limit=limit,
        throughput=throughput,
        step_seconds=step,
        sampled=len(answers) if share < 1 else None,
    )


def _answer(calls: Sequence[SampledCall]) -> _Answer:
    """A job's last answer: the latest call that started afresh, and its continuations."""
    tokens = limit = None
    for call in calls:
        if call.kind != "continuation":
            tokens, limit = call.output_tokens, call.max_tokens
        elif call.output_tokens is not None:
            tokens = (tokens or 0) + call.output_tokens
    last = calls[-1]
    kind = "whole" if last.status == "succeeded" else "cut" if last.reason in CUT else "other"
    # Not `finished_at`, which a review moves.
    ended_at = last.started_at.timestamp() + (last.duration_ms or 0) / 1000
    return _Answer(kind, tokens, limit, ended_at)


def _histogram(answers: Sequence[_Answer], limit: int | None, share: float) -> list[Bin]:
    measured = [(answer.tokens, answer.kind) for answer in answers if answer.tokens is not None]
    if not measured:
        return []
    top = max(tokens for tokens, _ in measured)
    if limit and limit <= 4 * top:  # one further off would squeeze the answers into a corner
        top = max(top, limit + ceil(limit / 10))
    width = max(1, ceil(top / BARS))
    first = (limit or 0) % width
    counts = Counter((ceil((tokens - first) / width), kind) for tokens, kind in measured)
    return [
        Bin(
            low=max(0, high - width + 1),
            high=high,
            **{kind: round(counts[at, kind] / share) for kind in ("whole", "cut", "other")},
        )
        for at, high in enumerate(range(first, top + width, width))
    ]


def _throughput(times: Sequence[float], share: float) -> tuple[int, list[tuple[datetime, float]]]:
    if not times:
        return 1, []
    least = (max(times) - min(times)) / (1.5 * BARS)
    step = next((seconds for seconds in _SECONDS if seconds >= least), 86400 * ceil(least / 86400))
    counts = Counter(int(at // step) for at in times)
    return step, [
        (datetime.fromtimestamp(at * step, UTC), counts[at] / share / step)
        for at in range(min(counts), max(counts) + 1)
    ]
