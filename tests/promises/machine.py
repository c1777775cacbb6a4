"""A user who does anything in any order, under any mix of features.

It uses only what the docs show, and holds the five promises against the provider's own log.
"""

import itertools
import sys
import tempfile
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from batchrunner import Queue
from tests.promises.market import KINDS, LATER_TURNS, LIMIT, Market
from tests.support.batch_provider import BatchProvider
from tests.support.project import Project

FEATURES = ("reuse", "budget", "turns", "continuation", "uploads", "two servers")
BATCHES = ["a", "b"]
AMPLE = 1e9
ENDING = ("status", "reason", "output", "partial_output", "doubts")
RETRIES = [
    {},
    {"on_length": "continue"},
    {"reason": "cancelled"},
    {"reason": "cancelled", "on_length": "fail"},
    {"reason": "cancelled", "on_length": "continue"},
    {"reason": ["empty", "discarded", "output_limit", "rejected"]},
]

kinds = st.sampled_from(KINDS)
picks = st.integers(0, 1000)


class User(RuleBasedStateMachine):
    new_database = None  # a function that gives a Postgres URL; or else it is SQLite

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.servers = []
        self.numbers = itertools.count(1)
        self.prompts = {}  # what each job asks now, by its batch and id
        self.owners = Counter()  # by prompt: the jobs that may each buy its answer
        self.afresh = Counter()  # by prompt and turn: how often a person asked for another answer
        self.in_flight_at_kills = Counter()
        self.discarded = set()
        self.written = defaultdict(set)  # by prompt: what a person has approved or typed

    @initialize(
        on=st.tuples(*[st.booleans()] * len(FEATURES)),
        first=st.lists(kinds, min_size=2, max_size=4),
    )
    def begin(self, on, first):
        self.features = set(itertools.compress(FEATURES, on))
        self.market = Market(1 + len(LATER_TURNS) * ("turns" in self.features))
        self.servers = [BatchProvider() for _ in range(1 + ("two servers" in self.features))]
        for server in self.servers:
            server.default = self.market
        folder = Path(self.folder.name)
        self.project = Project(
            folder, self.new_database() if self.new_database else str(folder / "db")
        )
        self.project.write(
            "batchrunner.toml",
            f"[endpoints.default]\nbase_url = {[server.url for server in self.servers]}\n"
            'model = "m"\nbatch_poll_interval = 0.01\nbatch_discount = 0\n'
            "[prices.m]\ninput = 0\noutput = 1e6\n",
        )
        self.queue = Queue(self.project.db, config=folder / "batchrunner.toml")
        for batch, kind in zip(itertools.cycle(BATCHES), first, strict=False):
            self.submit(batch, kind)
        if "uploads" in self.features:
            self.upload_and_leave(answered=True)

    @rule(batch=st.sampled_from(BATCHES), kind=kinds)
    def submit(self, batch, kind):
        self._give((batch, f"job{next(self.numbers)}"), f"{kind}-{next(self.numbers)}")

    @rule(pick=picks)
    def submit_an_equal_request(self, pick):
        batch, _ = job = self._job(pick)
        other = BATCHES[batch == BATCHES[0]]
        self._give((other, f"job{next(self.numbers)}"), self.prompts[job])

    @rule(pick=picks, kind=kinds)
    def replace(self, pick, kind):
        self._give(self._job(pick), f"{kind}-{next(self.numbers)}", on_conflict="replace")

    @rule()
    def run(self):
        report = self._run(max_cost=AMPLE if "budget" in self.features else None)
        assert (report.remaining, report.stopped_by) == (0, None), "a bad job stopped the others"

    @precondition(lambda self: "budget" in self.features)
    @rule(more=st.sampled_from([LIMIT, 2 * LIMIT + 5]))
    def run_on_a_budget(self, more):
        self._let_the_provider_work()  # what it has already is beyond any budget
        budget = self.market.bill + more
        self._run(max_cost=budget)
        assert self.market.bill <= budget, "the budget was overspent"
        self.queue.run(BATCHES, max_cost=AMPLE, max_time=0, grace=0)

    @precondition(lambda self: "uploads" in self.features)
    @rule(answered=st.booleans())
    def upload_and_leave(self, answered):
        self.servers[0].running = False
        self.queue.run(BATCHES, no_wait=True)
        if answered:
            self._let_the_provider_work()

    @rule(after=st.integers(1, 4), kind=kinds)
    def kill(self, after, kind):
        """As the provider takes its nth request, a live call or any other."""
        self.submit(BATCHES[0], kind)
        self.servers[0].running, sold = True, []

        def count(sale=None):
            sold.append(sale)
            if len(sold) == after:
                worker.kill()

        self.market.on_sale = count
        for route in ("create", "get"):
            self.servers[0].fail(route, count)
        worker = self.project.spawn("run", *BATCHES, "--db", self.project.db, "--concurrency", 1)
        worker.communicate()
        self.market.on_sale = lambda sale: None
        self.servers[0]._faults.clear()
        if worker.returncode < 0 and "uploads" not in self.features:
            self.in_flight_at_kills.update(sold[-1 - len(self.servers) :])

    @rule(pick=picks, whole_batch=st.booleans(), collect=st.booleans())
    def cancel(self, pick, whole_batch, collect):
        batch, id = self._job(
            pick, [job for job, one in self._results().items() if not one["reason"]]
        )
        self.queue.cancel(batch, id=None if whole_batch else id)
        if collect:
            self.run()

    @rule(how=st.sampled_from(RETRIES))
    def retry(self, how):
        before = self._results()
        self.queue.retry(BATCHES, **how)
        for job, now in self._results().items():
            reason, prompt = before[job]["reason"], self.prompts[job]
            is_cut_for_good = reason == "output_limit" and how.get("on_length") != "continue"
            if not now["reason"] and (reason in ("empty", "rejected") or is_cut_for_good):
                self.afresh[prompt, self.market.turns] += 1

    @rule(pick=picks, kind=st.sampled_from(["approve", "correct", "discard"]), undo=st.booleans())
    def pass_a_verdict(self, pick, kind, undo):
        self.run()
        results = self._results()
        open_ = [job for job, one in results.items() if one["status"] in ("review", "failed")]
        batch, id = job = self._job(pick, open_)
        before, prompt = results[job], self.prompts[job]
        text = f"A person's answer {next(self.numbers)}." if kind == "correct" else None
        if kind == "discard":
            passed = self.queue.discard(id, batch=batch)
            # The model says the same again, so no later answer to this prompt is reused either.
            if passed:
                self.discarded.add(prompt)
                self.owners[prompt] += [*self.prompts.values()].count(prompt)
        elif passed := self.queue.approve(id, batch=batch, text=text):
            self.written[prompt].add(text or before["partial_output"])
        if passed and undo:
            assert self.queue.undo(id, batch=batch) == 1
            after = self._results()[job]
            assert [after[key] for key in ENDING] == [before[key] for key in ENDING], "a bad undo"

    @rule(pick=picks)
    def undo(self, pick):
        decided = [job for job, one in self._results().items() if one["reason"] == "approved"]
        batch, id = job = self._job(pick, decided)
        if self.queue.undo(id, batch=batch):
            assert self._results()[job]["reason"] != "check_failed", "no check gave that ending"

    @rule()
    def recheck(self):
        assert self.queue.recheck(BATCHES).moves == [], "a recheck changed what nothing had"

    @rule(batch=st.sampled_from(BATCHES))
    def delete_what_has_ended(self, batch):
        self.submit(batch, "whole")  # so that the batch stays
        self.queue.delete(batch, before=datetime.now(UTC) + timedelta(days=1))
        for job in self.prompts.keys() - self._results().keys():
            self.owners[self.prompts.pop(job)] += 1  # nothing is left of it to reuse

    @invariant()
    def promises(self):
        self.output_is_a_whole_and_current_answer()
        self.nothing_is_bought_again_unasked()
        self.every_ending_has_a_reason()

    def output_is_a_whole_and_current_answer(self):
        for job, result in self._results().items():
            prompt = self.prompts[job]
            right = {self.market.answer(prompt)} if prompt.startswith(("whole", "long")) else set()
            right = self.written[prompt] if result["reason"] == "approved" else right
            assert result["output"] in {None, *right}, f"wrong output for {prompt}"
            text = result["partial_output"] or ""
            assert f"of {prompt}." in text or " of turn " not in text, "another prompt's text"

    def nothing_is_bought_again_unasked(self):
        for sale, times in list(self.market.sales.items()):
            allowed = self.owners[sale.prompt] + self.in_flight_at_kills[sale]
            allowed += self.afresh[sale.prompt, sale.turn]
            assert times <= allowed, f"bought {times} times: turn {sale.turn} of {sale.prompt}"

    def every_ending_has_a_reason(self):
        for result in self._results().values():
            assert (result["reason"] is None) == (result["status"] in ("queued", "running"))
            assert result["detail"] or result["reason"] in (None, "finished")

    def teardown(self):
        try:
            if self.servers and not sys.exception():
                self._finish()
        finally:
            if self.servers:
                self.queue.close()
                self.project.close()
            for server in self.servers:
                server.close()
            self.folder.cleanup()

    def _finish(self):
        self.run()
        self.promises()
        for job, result in self._results().items():
            if self.prompts[job].startswith("whole"):
                assert result["status"] in ("succeeded", "cancelled"), "a good job was lost"
        usage = [batch.usage for batch in self.queue.status().batches]
        known = sum(one.cost_usd or 0 for one in usage)
        assumed = sum(one.assumed_usd for one in usage)
        assert known - 1e-6 <= self.market.bill <= known + assumed + 1e-6, "the bill is not ours"

    def _give(self, job, prompt, **how):
        batch, id = job
        row = {"id": id, "say": [prompt, *LATER_TURNS][: self.market.turns]}
        self.queue.submit(
            [row],
            batch=batch,
            turns_field="say",
            max_tokens=LIMIT,
            reuse="reuse" in self.features,
            via="batch" if "uploads" in self.features else "live",
            on_length="continue" if "continuation" in self.features else "fail",
            **how,
        )
        is_free = "reuse" in self.features and self.owners[prompt] and "rejected" not in prompt
        self.owners[prompt] += not is_free or prompt in self.discarded
        self.prompts[job] = prompt

    def _job(self, pick, among=()):
        jobs = among or list(self.prompts)
        return jobs[pick % len(jobs)]

    def _results(self):
        return {(one["batch"], one["custom_id"]): one for one in self.queue.results()}

    def _run(self, **options):
        self.servers[0].running = True
        return self.queue.run(BATCHES, max_time=60, **options)

    def _let_the_provider_work(self):
        for batch in self.servers[0].batches.values():
            if batch.state in ("validating", "in_progress"):
                self.servers[0].run_lines(batch)
