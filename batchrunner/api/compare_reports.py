"""What `compare` and `side_by_side` return, and summing a side's answers up into that."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from batchrunner.api.reports import Usage
from batchrunner.core.job import Status
from batchrunner.exports import scores

MAX_LABELS = 20
MAX_TESTED = 6
SUMMED = ("input_tokens", "output_tokens", "cost_usd")

_LONGEST_LABEL = 200
_UNSCORED, _WRONG, _RIGHT = range(3)


@dataclass(frozen=True, kw_only=True)
class LabelScore:
    label: str
    truths: int  # rows that have it as their truth
    said: int  # rows that have it as their answer
    right: int
    precision: float | None  # None if it was never said
    recall: float | None


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """Whether the lead of `side` over `other`, on the rows that both were scored on, is luck."""

    side: str
    other: str
    rows: int
    only_side: int  # rows that it alone has right
    only_other: int
    p: float
    real: bool  # p is under 0.05, divided by the number of pairs of sides


@dataclass(frozen=True, kw_only=True)
class Side:
    """The jobs of one variant of one batch."""

    name: str
    batch: str
    variant: str
    models: list[str]
    jobs: int
    statuses: dict[str, int]
    usage: Usage
    seconds_per_job: float | None  # spent in calls
    scored: int  # jobs that have a truth and have run; one with no answer is wrong
    right: int
    interval: tuple[float, float] | None  # 95%, of the share that is right
    ambiguous: int  # not scored, as 3.1 against 3.10 is not
    labels: list[LabelScore]  # if the truth has few
    confusions: dict[str, dict[str, int]]  # by truth, then by a label, "(other)" or "(none)"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    sides: list[Side]
    rows: int  # one for each id
    compared: int  # rows with at least two answers
    agreed: int  # of those, the rows whose answers all say the same
    differing: int
    fields: list[str]  # of the answers that are JSON objects
    interval: tuple[float, float] | None  # 95%, of the share that agree
    tests: list[PairedTest]  # among the six best sides


@dataclass(frozen=True, kw_only=True)
class Answer:
    side: str
    job_id: int
    batch: str
    variant: str
    model: str
    status: Status
    reason: str | None
    prompt: str
    text: str | None  # `output`, or else `partial_output`
    value: str | None  # what is compared: `output`, or a field of it
    right: bool | None  # None if it is not scored
    ambiguous: bool
    turn: int  # of a conversation: the one that `prompt` and `text` belong to
    turns: int


@dataclass(frozen=True, kw_only=True)
class ComparedRow:
    custom_id: str
    truth: str | None
    differs: bool  # it disagrees, or an answer is wrong or missing
    disagrees: bool  # the texts that there are, whole or not, do not all say the same
    missing: list[str]  # the sides that have no whole answer, other than those still to run
    answers: list[Answer]


@dataclass(frozen=True, kw_only=True)
class SideBySide:
    rows: list[ComparedRow]
    previous: str | None  # cursors; None at either end
    next: str | None


class Labels:
    """The truths, for as long as they are few enough to be labels."""

    def __init__(self, *, exact: bool) -> None:
        self._exact = exact
        self._rows = 0
        self._names: dict[str, str] = {}  # by gist
        self._pairs: Counter[tuple[str, str, str | None]] | None = Counter()

    def add(self, row: ComparedRow) -> None:
        if row.truth is None or self._pairs is None:
            return
        truth = self._gist(row.truth)
        self._rows += 1
        self._names.setdefault(truth, row.truth)
        if len(self._names) > MAX_LABELS or len(truth) >= _LONGEST_LABEL or truth[0] == "[":
            self._pairs = None
            return
        for answer in row.answers:
            if answer.right is not None:
                self._pairs[answer.side, truth, answer.value and self._gist(answer.value)] += 1

    def of(self, side: str) -> tuple[list[LabelScore], dict[str, dict[str, int]]]:
        if not self._pairs or self._rows == len(self._names):  # a label is something that recurs
            return [], {}
        matrix: dict[str, Counter[str]] = {name: Counter() for name in sorted(self._names.values())}
        for (whose, truth, value), count in self._pairs.items():
            if whose == side:
                name = "(none)" if value is None else self._names.get(value, "(other)")
                matrix[self._names[truth]][name] += count
        labels = []
        for label, row in matrix.items():
            right, truths, said = row[label], row.total(), sum(r[label] for r in matrix.values())
            shares = {"precision": _share(right, said), "recall": _share(right, truths)}
            labels.append(LabelScore(label=label, truths=truths, said=said, right=right, **shares))
        return labels, {label: dict(row) for label, row in matrix.items()}

    def _gist(self, text: str) -> str:
        return scores.gist(text, exact=self._exact)[:_LONGEST_LABEL]


class Tally:
    """Of one side."""

    def __init__(self, first: Answer) -> None:
        self.name = first.side
        self.statuses: Counter[str] = Counter()
        self.values = 0
        self.marks = bytearray()  # one for each row, to pair with another side's
        self._first = first
        self._ambiguous = 0
        self._models: dict[str, None] = {}
        self._sums: dict[str, Any] = {}

    def add(self, row: int, answer: Answer, amounts: dict[str, float]) -> None:
        self.statuses[answer.status] += 1
        self.values += answer.value is not None
        self._ambiguous += answer.ambiguous
        self._models[answer.model] = None
        if answer.right is not None:
            self.marks += bytes([_UNSCORED]) * (row - len(self.marks))
            self.marks.append(_RIGHT if answer.right else _WRONG)
        for key, amount in amounts.items():
            self._sums[key] = self._sums.get(key, 0) + amount

    def score(self) -> tuple[int, int]:
        """How many are right, and how many scored."""
        return self.marks.count(_RIGHT), len(self.marks) - self.marks.count(_UNSCORED)

    def side(self, labels: Labels) -> Side:
        sums, (right, scored) = self._sums, self.score()
        used: dict[str, Any] = {key: sums.get(key) for key in SUMMED}
        by_label, confusions = labels.of(self.name)
        return Side(
            name=self.name,
            batch=self._first.batch,
            variant=self._first.variant,
            models=list(self._models),
            jobs=self.statuses.total(),
            statuses=dict(self.statuses),
            usage=Usage(calls=sums["call_count"], **used),
            seconds_per_job=sums["seconds"] / sums["timed"] if "timed" in sums else None,
            scored=scored,
            right=right,
            interval=scores.interval(right, scored),
            ambiguous=self._ambiguous,
            labels=by_label,
            confusions=confusions,
        )


def paired_tests(tallies: Iterable[Tally]) -> list[PairedTest]:
    scored = [tally for tally in tallies if tally.marks]
    scored.sort(key=lambda tally: _share(*tally.score()) or 0, reverse=True)
    # Among many pairs, one would look different by luck alone.
    level = scores.LEVEL / max(1, len(scored) * (len(scored) - 1) // 2)
    tests = (_paired_test(pair, level) for pair in combinations(scored[:MAX_TESTED], 2))
    return [test for test in tests if test.rows]


def _paired_test(pair: Sequence[Tally], level: float) -> PairedTest:
    marks = Counter(zip(*(tally.marks for tally in pair), strict=False))
    wins, losses = marks[_RIGHT, _WRONG], marks[_WRONG, _RIGHT]
    side, other = pair if wins >= losses else reversed(pair)
    p = scores.chance_of_a_lead(wins, losses)
    return PairedTest(
        side=side.name,
        other=other.name,
        rows=sum(count for both, count in marks.items() if _UNSCORED not in both),
        only_side=max(wins, losses),
        only_other=min(wins, losses),
        p=p,
        real=p < level,
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
