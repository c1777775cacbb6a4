"""A worker and a server in simulated time. The worker uses its pacer as the real one does."""

import heapq
import itertools
import random
from collections import Counter, deque

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.pacer import Pacers
from batchrunner.pacing.size import Size
from tests.pacing.servers import RETRY_AFTER

NETWORK = 0.003  # each way
COMMIT = 0.01
TICK = 0.25
USUAL = Size(50, 50)
TO_THE_BACK = 3  # times turned away; from then on a bad job is known for one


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
        concurrency=None,
        workers=1,
        seed=0,
        **settings,
    ):
        """A call takes about `seconds`, and uses about `used` tokens, half of them as input.

        `noise` is the deviation of the logarithm of its time and output, and `spread` of its input.
        Each takes `jitter` seconds longer to arrive, on average.
        `bad` maps the jobs that are always turned away to their Retry-After.
        """
        self.pacers = Pacers(Endpoint(**settings), concurrency, 10_000, seed)
        self.pacers.workers = workers
        self.pacer = self.pacers.of("m")
        self.now = 0.0
        self.admitted, self.ended, self.latencies = [], [], []
        self.turned_away = self.in_flight = self.most_in_flight = self.longest_held = 0
        self._server, self._seconds, self._noise, self._spread = server, seconds, noise, spread
        self._retry_after = RETRY_AFTER[retry_after]
        self._size, self._used, self._bad, self._refusals = size, used, bad, Counter()
        self._jitter = jitter
        self._dice = random.Random(seed)
        self._ready = [(job, job) for job in range(jobs)]  # by rank
        self._claimed, self._line, self._sleeping = 0, deque(), False
        self._events, self._order = [], itertools.count()
        self._tick()
        while len(self.latencies) < jobs - len(bad):
            self.now, _, action, arguments = heapq.heappop(self._events)
            assert self.now < 100_000, "the worker waits for ever"
            action(*arguments)

    @property
    def rate(self):
        return len(self.latencies) / self.now

    @property
    def share_turned_away(self):
        return self.turned_away / (self.turned_away + len(self.admitted))

    def _after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def _tick(self):
        self._claim()
        self._after(TICK, self._tick)

    def _claim(self):
        for _ in range(min(len(self._ready), self.pacer.slots(self.now) - self._claimed)):
            self._claimed += 1
            self._line.append((self.now, heapq.heappop(self._ready)[1]))
        if not self._sleeping:
            self._depart()

    def _depart(self):
        self._sleeping = False
        while self._line:
            if (wait := self.pacer.wait(self.now, self._size)) > 0:
                self._sleeping = True
                return self._after(min(wait, TICK) + 0.001, self._depart)
            claimed_at, job = self._line.popleft()
            self.longest_held = max(self.longest_held, self.now - claimed_at)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            late = self._jitter and self._dice.expovariate(1 / self._jitter)
            self._after(NETWORK + late, self._arrive, self.pacer.depart(self.now, self._size, job))
        return None

    def _arrive(self, ticket):
        job, done = ticket.job_id, self.now
        if job in self._bad:
            known = self._refusals[job] >= TO_THE_BACK and self.latencies
            reply = Reply("busy", retry_after=self._bad[job], cause="own" if known else None)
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
        self.pacer.settle(ticket, reply, self.now, quota)
        if reply.outcome == "busy":
            self._refusals[ticket.job_id] += 1
            self._after(COMMIT + (reply.retry_after or 0) + 0.1, self._requeue, ticket.job_id)
        else:
            self.ended.append(self.now)
            self.latencies.append(self.now - ticket.sent_at)
        self._after(COMMIT - self.now % COMMIT, self._stored)

    def _stored(self):
        self._claimed -= 1
        self._claim()

    def _requeue(self, job):
        heapq.heappush(self._ready, (job + 2**40 * (self._refusals[job] >= TO_THE_BACK), job))
        self._claim()
