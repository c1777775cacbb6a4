"""`escalate`: a large model is asked about a sample, and then about all that it cannot vouch for.

Each step is stored before the next, and every lot before any call. So a command that is stopped
anywhere goes on with the same sample: drawing until one is lucky would void the guarantee.
"""

import hashlib
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.answer.reasons import REASONS
from batchrunner.api.compare import compared_part, fields_in, no_such_field
from batchrunner.api.escalate_reports import EscalateReport, as_one, escalations_of
from batchrunner.api.reports import RunReport
from batchrunner.api.scope import Scope
from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Lane, Reason
from batchrunner.core.origin import Draft
from batchrunner.exports import escalation as rule
from batchrunner.exports.scores import gist
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.estimate import Estimate, target_of
from batchrunner.intake.report import SubmitReport
from batchrunner.money.prices import Prices
from batchrunner.store import escalations as store
from batchrunner.store import reads, retries, sql, totals
from batchrunner.store.escalations import Draw, Finding
from batchrunner.store.retries import NextAttempt, Which

# Runs the batch with these options. The sentence says what for, if there is anything to run.
Work = Callable[[str | None, dict[str, Any]], RunReport]

_HOW_TO_SCORE = (
    """Submit it with --set 'confidence={"logprob": true}'; or, if its JSON answers rate """
    """themselves, use `batchrunner recheck --set 'confidence={"field": "NAME"}'`."""
)
_lots = random.Random()


class Escalator:
    def __init__(self, scope: Scope, config: Config, wanted: Draw) -> None:
        for name in ("agreement", "risk"):
            if type(share := getattr(wanted, name)) is not float or not 0 < share < 1:
                raise UsageError(f"--{name} must be between 0 and 1, such as 0.95 or 0.05.")
        if wanted.sample is not None and (type(wanted.sample) is not int or wanted.sample < 1):
            raise UsageError("--sample must be a number of rows, 1 or more.")
        self._database, (self._batch,) = scope.database, scope.batches
        self._config, self._wanted = config, wanted
        self._target = rule.Target(wanted.agreement, wanted.risk)
        self._has_drawn = False
        with self._database.read() as connection:
            if not self._draws(connection) and not store.has_a_rule(connection, self._batch.id):
                raise UsageError(f"{self._batch.name!r} has no confidence rule. {_HOW_TO_SCORE}")
            self._open(self._draws(connection))
            if store.has_variants(connection, self._batch.id):
                # Once they are at one model, a row's variants ask the same.
                wanted.settings = {"reuse": True} | wanted.settings
        self._drafter = Drafter(config, wanted.settings)

    def run(self, work: Work, options: dict[str, Any]) -> EscalateReport:
        if options.get("watch"):
            raise UsageError("escalate ends when the batch is settled: leave out --watch.")
        runs: list[RunReport] = []
        began, finished = time.monotonic(), False
        while left := _left_of(options, runs, time.monotonic() - began):
            purpose = self._queue_next()
            if purpose or not runs:
                runs.append(work(purpose, left))
            finished = purpose is None
            if finished or runs[-1].remaining or runs[-1].stopped_by not in (None, "limit"):
                break
        status = runs[-1].exit_status or 0
        is_cut_short = not finished and status in (0, 3) and runs[-1].stopped_by != "exclusive"
        with self._database.read() as connection:
            holding = list(filter(self._is_met_by, self._draws(connection)))
            return EscalateReport(
                escalations=escalations_of(connection, self._batch.id, holding),
                answered_by=store.answers_by_model(connection, self._batch.id),
                run=as_one(runs, 4 if is_cut_short else status),
                finished=finished,
            )

    def rehearse(self) -> EscalateReport:
        self._vet()
        estimate, prices = Estimate(self._config, self._drafter), Prices(self._config)
        ranked, jobs, usd = 0, 0, 0.0
        for page in self._unsettled():
            ranked += sum(self._digest(row.output) is not None for row in page)
            jobs += len(page)
            for few in reads.pages_by_size(self._database, [row.job_id for row in page]):
                with self._database.read() as connection:
                    attempts = self._attempts(connection, few, self._wanted)
                    used = store.tokens(connection, few)
                for job, lane, *_ in attempts.values():
                    request, policy = sql.as_json(job.request), sql.as_json(job.policy)
                    estimate.add(Draft("", "", lane, request, policy, None, ""))
                usd += self._price(prices, lane, used) if attempts else 0
        with self._database.read() as connection:
            unfinished = totals.pending(connection, self._batch.id)
            draw = self._open(self._draws(connection))
        sample = self._sample_size(ranked)
        if draw and draw.stage != "listing":
            sample = 0
        elif rule.tolerated(ranked, sample, self._target) is None:
            sample = ranked
        least, worst = sample + jobs - ranked, SubmitReport()
        estimate.write_to(worst)
        return EscalateReport(
            unfinished=unfinished,
            least_jobs=least,
            most_jobs=jobs,
            least_cost_usd=None if math.isnan(usd) else usd * least / max(1, jobs),
            most_cost_usd=None if math.isnan(usd) else usd,
            max_cost_usd=worst.max_cost_usd,
        )

    def _queue_next(self) -> str | None:
        """Go on until there are jobs to run, and say what for. None if all is settled."""
        while True:
            with self._database.read() as connection:
                draw = self._open(self._draws(connection))
            if draw is None:
                if self._pending():
                    return "Running the jobs that are queued."
                if self._has_drawn or not self._vet():
                    return None
                self._begin()
            elif draw.stage == "listing":
                self._list()
            elif draw.stage == "sampling":
                draw.settings = self._wanted.settings  # a mistyped model may have been mended
                self._move(draw)
                if pending := self._pending():
                    return f"Asking {draw.settings['model']} about the sample: {pending:,} to go."
                self._judge()
            else:
                self._move(draw)
                with self._at("moving") as (_, current):
                    current.stage = "settled"
                if pending := self._pending():
                    return f"Asking {draw.settings['model']} about the rest: {pending:,} to go."

    def _begin(self) -> None:
        self._has_drawn = True
        with self._database.write() as connection:
            if not self._open(store.lock(connection, self._batch.id)):
                store.save(connection, self._batch.id, self._wanted)

    def _list(self) -> None:
        """Give a page of jobs their lots. After the last, the lowest lots are the sample."""
        with self._at("listing") as (connection, draw):
            if draw.id and (page := self._page(connection, draw.listed_through)):
                store.add(connection, draw, list(map(self._candidate, page)))
                draw.listed_through = page[-1].position
            else:
                ranked = store.counts(connection, draw).get("kept", 0)
                store.mark_sample(connection, draw, self._sample_size(ranked))
                draw.stage = "sampling"

    def _judge(self) -> None:
        with self._at("sampling") as (connection, draw):
            draw.settings = self._wanted.settings
            sample, statuses, costs = [], [], []
            for row in store.sample(connection, draw):
                rank = rule.UNSCORED if row.confidence is None else row.confidence, row.tiebreak
                agrees = bool(row.asked) and self._digest(row.output) == row.answer
                sample.append(rule.Sampled(rank, agrees))
                statuses.append(None if row.reason == "withdrawn" else row.status)
                costs += [] if row.usd is None else [row.usd]
            kept = store.counts(connection, draw).get("kept", 0)
            # Such a sample says nothing of the answers, and would send them all the same way.
            if kept and ("cancelled" in statuses or set(statuses) == {"failed"}):
                raise UsageError(
                    f"{draw.settings['model']} has not answered the sample: see why with "
                    "`batchrunner status`, mend that with `batchrunner retry`, and escalate again."
                )
            cut = rule.cut(kept + len(sample), sample, self._target)
            store.mark_unsure(connection, draw, cut, rule.UNSCORED)
            draw.stage = "moving"
            draw.finding = Finding(
                sampled=len(sample),
                disagreed=sum(not one.agrees for one in sample),
                threshold=cut[0] if rule.UNSCORED < cut[0] < math.inf else None,
                bands=list(rule.bands(sample)),
                usd_a_job=fmean(costs) if costs else None,
                counts=store.counts(connection, draw),
            )

    def _move(self, draw: Draw) -> None:
        after = 0
        while True:
            with self._database.read() as connection:
                if not (page := store.to_move(connection, draw, after)):
                    return
            for few in reads.pages_by_size(self._database, page):
                with self._database.write() as connection:
                    retries.start(connection, self._batch.id, self._attempts(connection, few, draw))
            after = page[-1]

    def _attempts(
        self, connection: Connection, job_ids: Sequence[int], draw: Draw
    ) -> dict[int, NextAttempt]:
        drafter = Drafter(self._config, draw.settings)

        def revise(job: Job, lane: Lane, _: Reason | None) -> NextAttempt:
            return NextAttempt(*drafter.revise(_unranked(job), lane), "nothing")

        found = retries.revised(connection, job_ids, Which(()), revise)
        found |= retries.revised(connection, job_ids, Which(REASONS.keys()), revise)
        # Asked once they are locked, so that no verdict can come between.
        return {i: found[i] for i in store.movable(connection, found.keys(), draw.settings)}

    def _vet(self) -> bool:
        """Raise UsageError now for what would waste the sample. Return whether there are jobs."""
        fields: dict[str, None] = {}
        has_jobs = has_answers = has_field = has_score = False
        for page in self._unsettled():
            if not has_jobs:
                with self._database.read() as connection:
                    self._attempts(connection, [page[0].job_id], self._wanted)
                    has_field = has_score = any(map(self._is_met_by, self._draws(connection)))
            has_jobs = True
            answered = [row for row in page if row.output is not None]
            has_answers |= bool(answered)
            has_field |= any(self._digest(row.output) for row in answered)
            has_score |= any(row.confidence is not None for row in answered)
            if has_field and has_score:
                break
            fields = fields or dict.fromkeys(n for row in answered for n in fields_in(row.output))
        if has_answers and not has_field:
            raise no_such_field(str(self._wanted.field), list(fields))
        if has_answers and not has_score:
            raise UsageError(
                "No answer has a confidence. `batchrunner recheck` scores stored answers by their "
                "rule; if the server gives no log-probabilities, use a field or a function."
            )
        return has_jobs

    def _unsettled(self) -> Iterator[Sequence[Any]]:
        after = 0
        while True:
            with self._database.read() as connection:
                if not (page := self._page(connection, after)):
                    return
            yield page
            after = page[-1].position

    def _page(self, connection: Connection, after: int) -> Sequence[Any]:
        met = [d.id for d in self._draws(connection) if d.finding and self._is_met_by(d)]
        return store.unsettled(connection, self._batch.id, self._wanted.settings, met, after)

    def _candidate(self, row: Any) -> dict[str, Any]:
        answer = self._digest(row.output)
        lots = {"tiebreak": _lots.random(), "lot": _lots.random()}
        was = {key: getattr(row, key) for key in ("job_id", "attempt", "model", "confidence")}
        return was | lots | {"answer": answer, "why": None if answer else "unanswered"}

    def _digest(self, output: str | None) -> str | None:
        if (part := compared_part(output, self._wanted.field)) is None:
            return None
        return hashlib.blake2b(gist(part).encode(), digest_size=8).hexdigest()

    def _sample_size(self, ranked: int) -> int:
        return min(ranked, self._wanted.sample or rule.sample_size(ranked, self._target))

    def _price(self, prices: Prices, lane: Lane, used: Sequence[Any]) -> float:
        """Of as many tokens at the large model; NaN if that is unknown."""
        endpoint, traits = target_of(self._config, lane)
        usd = 0.0
        for sent, written in used:
            if not (price := prices.find(endpoint, traits, lane.model, sent, lane.via)):
                return math.nan
            usd += (sent * price.input + written * price.output) / 1e6
        return usd

    def _is_met_by(self, draw: Draw) -> bool:
        """Whether what is wanted holds for the answers that the draw kept."""
        wanted = self._wanted
        same = draw.settings["model"] == wanted.settings["model"] and draw.field == wanted.field
        return same and draw.agreement >= wanted.agreement and draw.risk <= wanted.risk

    def _open(self, draws: Sequence[Draw]) -> Draw | None:
        if not draws or (draw := draws[-1]).stage == "settled":
            return None
        begun = {key: getattr(draw, key) for key in ("field", "agreement", "risk", "sample")}
        if any(getattr(self._wanted, key) != value for key, value in begun.items()):
            flags = " ".join(f"--{key} {value}" for key, value in begun.items() if value)
            raise UsageError(f"An escalation is under way: finish it first, with just {flags}.")
        return draw

    @contextmanager
    def _at(self, stage: str) -> Iterator[tuple[Connection, Draw]]:
        """The open draw, to change. If another command has moved it on, one that has no jobs."""
        with self._database.write() as connection:
            draw = self._open(store.lock(connection, self._batch.id))
            draw = draw if draw and draw.stage == stage else replace(self._wanted)
            yield connection, draw
            if draw.id:
                store.save(connection, self._batch.id, draw)

    def _draws(self, connection: Connection) -> list[Draw]:
        return store.draws(connection, self._batch.id)

    def _pending(self) -> int:
        with self._database.read() as connection:
            return totals.pending(connection, self._batch.id)


def _unranked(job: Job) -> Job:
    """A rule with no minimum was only to rank by, and many large models have no logprobs."""
    if not (rule := job.policy.confidence) or rule.min is not None:
        return job
    unwanted = ("logprobs", "top_logprobs") if rule.logprob else ()
    request = {key: value for key, value in job.request.items() if key not in unwanted}
    return replace(job, request=request, policy=replace(job.policy, confidence=None))


def _left_of(
    options: dict[str, Any], runs: Sequence[RunReport], seconds: float
) -> dict[str, Any] | None:
    """The options for the next run, or None if a limit on all of them together is reached."""
    used = {"limit": sum(sum(run.statuses.values()) for run in runs), "max_time": seconds}
    left = {key: options[key] - n for key, n in used.items() if runs and options.get(key)}
    return options | left | {"watch": False} if all(n > 0 for n in left.values()) else None
