"""What `escalate` returns, and how it is put in words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy.engine import Connection

from batchrunner.api.reports import RunReport, Usage
from batchrunner.exports.escalation import Band
from batchrunner.store import escalations, totals

_LITTLE = 0.25  # of the answers: to keep fewer is to save little


@dataclass(frozen=True, kw_only=True)
class Escalation:
    """One sample, and what followed from it. Rows that are added later get another."""

    model: str
    field: str | None
    agreement: float
    risk: float
    ranked: int  # the answers that the guarantee is about: the sampled, kept and unsure
    sampled: int
    disagreed: int  # of the sampled
    kept: int  # answers of the small model that stand
    unsure: int  # below the threshold, and so sent on
    unanswered: int  # failed or in doubt, and so sent on
    threshold: float | None  # None if no confidence parts the kept from the unsure
    bands: list[Band]
    # These two are of the whole batch.
    cost_usd: float | None
    alone_usd: float | None  # had the large model been asked about every row, going by the sample

    def sentences(self) -> list[str]:
        model, on = self.model, f" on {self.field}" if self.field else ""
        said = []
        if self.ranked:
            said += [
                f"With probability {_percent(1 - self.risk)}, at least {_percent(self.agreement)} "
                f"of {self.ranked:,} answers agree{on} with what {model} would give. That is "
                f"agreement with {model}, not with the truth.",
                f"In a random sample of {self.sampled:,}, the models disagreed on "
                f"{self.disagreed:,}.",
            ]
        if self.threshold is not None:
            said.append(f"The threshold is a confidence of {self.threshold:.4g}.")
        sent = {"sampled": self.sampled, "less sure": self.unsure, "unanswered": self.unanswered}
        parts = ", ".join(f"{count:,} {why}" for why, count in sent.items() if count)
        said.append(f"Answers kept: {self.kept:,}. Rows sent to {model}: {parts or 'none'}.")
        if self.ranked and self.kept < _LITTLE * self.ranked:
            said.append(f"Little was saved: {self._why_little()}.")
        if self.cost_usd is not None and self.alone_usd is not None:
            said.append(
                f"The batch has cost {_dollars(self.cost_usd)}, and {model} alone would have cost "
                f"about {_dollars(self.alone_usd)}."
            )
        return said

    def _why_little(self) -> str:
        if 2 * self.sampled > self.ranked:
            return "the sample alone took most of so few rows"
        if self.disagreed <= (1 - self.agreement) * self.sampled:
            return "the sample was too small to vouch for more"
        return "confidence tells too little about where the models disagree"


@dataclass(frozen=True, kw_only=True)
class EscalateReport:
    escalations: list[Escalation] = field(default_factory=list)  # those that hold for this target
    answered_by: dict[str, int] = field(default_factory=dict)  # the batch's whole answers, by model
    run: RunReport | None = None  # all of its calls, and its exit status; None in a dry run
    finished: bool = False  # if not, the same call goes on
    # The rest is set only by a dry run, for the jobs that have ended. None is unknown.
    unfinished: int = 0  # queued or running, and so not counted
    least_jobs: int = 0
    most_jobs: int = 0
    least_cost_usd: float | None = None  # if the large model takes as many tokens as the small
    most_cost_usd: float | None = None  # likewise
    max_cost_usd: float | None = None  # if every job went as far as its policy allows


def escalations_of(
    connection: Connection, batch_id: int, draws: Sequence[escalations.Draw]
) -> list[Escalation]:
    """Of the draws whose samples have been judged."""
    if not (judged := [(draw, draw.finding) for draw in draws if draw.finding]):
        return []
    priced = [row["cost_usd"] for row in totals.usage(connection, batch_id) if row["priced_calls"]]
    counts = totals.counts(connection, batch_id)
    rows = sum(count for (status, _), count in counts.items() if status != "cancelled")
    return [
        Escalation(
            model=draw.settings["model"],
            field=draw.field,
            agreement=draw.agreement,
            risk=draw.risk,
            ranked=sum(found.counts.values()) - found.counts.get("unanswered", 0),
            sampled=found.sampled,
            disagreed=found.disagreed,
            kept=found.counts.get("kept", 0),
            unsure=found.counts.get("unsure", 0),
            unanswered=found.counts.get("unanswered", 0),
            threshold=found.threshold,
            bands=list(map(Band._make, found.bands)),
            cost_usd=sum(priced) if priced else None,
            alone_usd=found.usd_a_job and found.usd_a_job * rows,
        )
        for draw, found in judged
    ]


def as_one(runs: Sequence[RunReport], exit_status: int) -> RunReport:
    """The counts of them all, and the state in which the last one ended."""
    statuses, seconds = _added(run.statuses for run in runs), sum(run.seconds for run in runs)
    used: dict[str, Any] = _added(vars(run.usage) for run in runs)
    return replace(
        runs[-1],
        statuses=statuses,
        reasons={one: _added(run.reasons.get(one, {}) for run in runs) for one in statuses},
        doubts=_added(run.doubts for run in runs),
        usage=Usage(**used),
        seconds=seconds,
        jobs_per_second=sum(statuses.values()) / seconds,
        reused=sum(run.reused for run in runs),
        exit_status=exit_status,
    )


def _added(counts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for one in counts:
        total.update({key: count for key, count in one.items() if count is not None})
    return dict(total)


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _dollars(usd: float) -> str:
    return f"${usd:.4f}" if usd < 0.1 else f"${usd:,.2f}"
