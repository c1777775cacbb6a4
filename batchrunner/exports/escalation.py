"""How far down a ranking by confidence a small model's answers can stand in for a large one's.

The ranking is fixed before the sample is drawn. Mark its first E + c + 1 disagreements, where E is
the number allowed. If we stop at the sample's (c + 1)th, more than E are kept only if at most c of
the marked ones were drawn, and `tolerated` picks c so that this is unlikely. Nothing is assumed of
the confidence: a poor one only saves less.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from batchrunner.exports.scores import log_choose

Rank = tuple[float, float]  # a confidence and a random tiebreak; the highest comes first

UNSCORED = -1e308  # the confidence of an answer that has none

_BANDS = 10


class Target(NamedTuple):
    agreement: float
    risk: float


class Sampled(NamedTuple):
    rank: Rank
    agrees: bool


class Band(NamedTuple):
    """The sampled answers whose confidence is from `low` to `high`."""

    low: float
    high: float
    sampled: int
    agreed: int


def tolerated(rows: int, sample: int, target: Target) -> int | None:
    """The disagreements in the sample that may be passed. None if it is too small to tell."""
    risky = partial(_is_too_risky, rows=rows, sample=sample, target=target)
    first = bisect_left(range(sample + 1), True, key=risky)
    return first - 1 if first else None


def cut(rows: int, sample: Sequence[Sampled], target: Target) -> Rank:
    """The rank above which answers are kept."""
    if (passed := tolerated(rows, len(sample), target)) is None:
        return math.inf, 0
    disagreements = sorted((one.rank for one in sample if not one.agrees), reverse=True)
    return next(islice(disagreements, passed, None), (-math.inf, 0))


def sample_size(rows: int, target: Target) -> int:
    """One that is large enough to tell anything, and near the cheapest.

    A sample of n costs n calls, and caution costs about rows / sqrt(4 n (1 - agreement)) more.
    """
    cheapest = math.ceil((rows / (4 * math.sqrt(1 - target.agreement))) ** (2 / 3))
    sizes = range(min(cheapest, rows), rows + 1)
    return sizes[bisect_left(sizes[:-1], True, key=lambda n: not _is_too_risky(0, rows, n, target))]


def bands(sample: Iterable[Sampled]) -> list[Band]:
    """Of about equal size, lowest first. Equal confidences are never parted."""
    scored = sorted((one.rank[0], one.agrees) for one in sample if one.rank[0] != UNSCORED)

    def band_of(one: tuple[float, bool]) -> int:
        return _BANDS * bisect_left(scored, (one[0], False)) // len(scored)

    groups = (list(group) for _, group in groupby(scored, band_of))
    return [Band(g[0][0], g[-1][0], len(g), sum(agrees for _, agrees in g)) for g in groups]


def _is_too_risky(passed: int, rows: int, sample: int, target: Target) -> bool:
    allowed = math.floor((1 - Fraction(str(target.agreement))) * rows)  # floats give 99 for 100
    marked = allowed + passed + 1
    return marked <= rows and _at_most(passed, rows, marked, sample) > target.risk


def _at_most(hits: int, rows: int, marked: int, sample: int) -> float:
    """The chance that a sample holds no more of the marked rows than this: hypergeometric."""
    possible = range(max(0, sample - (rows - marked)), min(hits, marked, sample) + 1)
    every = log_choose(rows, sample)
    ways = (log_choose(marked, k) + log_choose(rows - marked, sample - k) for k in possible)
    return sum(math.exp(way - every) for way in ways)
