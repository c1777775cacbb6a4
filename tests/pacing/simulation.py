"""A worker and a server in simulated time. The worker paces and blames as the real one does."""

import heapq
import itertools
import random
from collections import defaultdict, deque

from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.decide import decide
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.job import Job
from batchrunner.core.steps import Send, Wait
from batchrunner.pacing.allowances import Size
from batchrunner.pacing.evidence import Witnesses
from batchrunner.pacing.pacer import Pacers
from tests.pacing.servers import RETRY_AFTER

NETWORK = 0.003  # each way
COMMIT = 0.01
TICK = 0.25
UPTIME = 4096
USUAL = Size(50, 50)
JOB, TRAITS = Job({}), Traits()


class Simulation:
    def __init__(
        self,
        server,
        jobs,
        seconds=0.5,
        *,
        noise=0.02,
        retry_after="none",
        size=USUAL,
        used=100,
        spread=0,
        jitter=0,
        bad=(),
        to_the_end=False,
        concurrency=None,
        workers=1,
        seed=0,
        **settings,
    ):
        """A call takes about `seconds`, and uses about `used` tokens, half of them as input.

        `noise` is the deviation of the logarithm of its time and output, and `spread` of its input.
        Each takes `jitter` seconds longer to arrive, on average.
        `bad` maps the jobs that are always turned away to their Retry-After. They are waited for
        only `to_the_end`.
        """
        self.pacers = Pacers(Endpoint(**settings), concurrency, 10_000, seed)
        self.pacers.workers = workers
        self.pacer = self.pacers.of("m")
        self.now = 0.0
        self.admitted, self.ended, self.latencies, self.failed = [], [], [], set()
        self.turned_away = self.in_flight = self.most_in_flight = self.longest_held = 0
        self._server, self._seconds, self._noise, self._spread = server, seconds, noise, spread
        self._retry_after = RETRY_AFTER.get(retry_after, lambda _: retry_after)
        self._size, self._used, self._bad = size, used, bad
        self._witnesses, self._calls, self._ranks = (
            Witnesses(),
            defaultdict(list),
            list(range(jobs)),
        )
        self._jitter = jitter
        self._dice = random.Random(seed)
        self._ready = [(job, job) for job in range(jobs)]  # by rank
        self._claimed, self._line, self._sleeping = 0, deque(), False
        self._events, self._order = [], itertools.count()
        self._tick()
        while len(self.latencies) < jobs - len(bad) or (to_the_end and self.failed < set(bad)):
            assert self.failed <= set(bad), "a good job has failed"
            self.now, _, action, arguments = heapq.heappop(self._events)
            assert self.now < 100_000, "the worker waits for ever"
            action(*arguments)

    @property
    def rate(self):
        return len(self.latencies) / self.now

    @property
    def share_turned_away(self):
        return self.turned_away / (self.turned_away + len(self.admitted))

    @property
    def _clock(self):
        """The worker's. A steady clock does not start with the run."""
        return self.now + UPTIME

    def _after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def _tick(self):
        self._claim()
        self._after(TICK, self._tick)

    def _claim(self):
        for _ in range(min(len(self._ready), self.pacer.slots(self._clock) - self._claimed)):
            self._claimed += 1
            self._line.append((self.now, heapq.heappop(self._ready)[1]))
        if not self._sleeping:
            self._depart()

    def _depart(self):
        self._sleeping = False
        while self._line:
            if (wait := self.pacer.wait(self._clock, self._size)) > 0:
                self._sleeping = True
                return self._after(min(wait, TICK) + 0.001, self._depart)
            claimed_at, job = self._line.popleft()
            self.longest_held = max(self.longest_held, self.now - claimed_at)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            late = self._jitter and self._dice.expovariate(1 / self._jitter)
            self._after(
                NETWORK + late, self._arrive, self.pacer.depart(self._clock, self._size, job)
            )
        return None

    def _arrive(self, ticket):
        job, done = ticket.job_id, self.now
        if job in self._bad:
            reply = Reply("busy", retry_after=self._bad[job])
        elif (wait := self._server.admit(self.now)) is not None:
            self.turned_away += 1
            reply = Reply("busy", retry_after=self._retry_after(wait))
        else:
            self.admitted.append(self.now)
            length = self._about_one(self._noise)
            read = round(self._used / 2 * (self._about_one(self._spread) if self._spread else 1))
            written = round(self._used / 2 * length)
            self._server.charge(read, written)
            reply = Reply("finished", input_tokens=read, output_tokens=written)
            done = self._server.finish(self.now, self._seconds * length)
        quota = self._server.quota(self.now)
        self._after(done - self.now + NETWORK, self._answer, ticket, reply, quota)

    def _about_one(self, deviation):
        return self._dice.lognormvariate(-(deviation**2) / 2, deviation)

    def _answer(self, ticket, reply, quota):
        self.in_flight -= 1
        if reply.outcome == "busy":
            reply = self._blamed(ticket, reply)
        else:
            self._witnesses.passed(ticket.job_id, ticket.sent_at)
            self.ended.append(self.now)
            self.latencies.append(self._clock - ticket.sent_at)
        self.pacer.settle(ticket, reply, self._clock, quota)
        self._after(COMMIT - self.now % COMMIT, self._stored)

    def _blamed(self, ticket, reply):
        job, witnesses = ticket.job_id, self._witnesses
        calls = self._calls[job]
        evidence = Evidence(TRAITS, self.now, blame=witnesses.blame(job, reply, self._clock))
        calls.append(call := conclude(JOB, calls, Send(), reply, evidence))
        witnesses.failed(job, call.reply, ticket.sent_at, self._clock, 0, probe=False)
        if isinstance(step := decide(JOB, calls, TRAITS, waited=False), Wait):
            self._ranks[job] += 2**40 * step.to_back
            wait = step.delay + step.spread * self._dice.uniform(0.5, 1)
            self._after(COMMIT + wait, self._requeue, job)
        else:
            witnesses.forget(job)
            self.failed.add(job)
        return call.reply

    def _stored(self):
        self._claimed -= 1
        self._claim()

    def _requeue(self, job):
        heapq.heappush(self._ready, (self._ranks[job], job))
        self._claim()
