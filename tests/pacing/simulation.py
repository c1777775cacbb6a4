"""A worker and a server in simulated time. The worker uses its Pacer as gates and flights do."""

import heapq
import itertools
import random
from collections import deque

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.pacer import Pacer
from tests.pacing.servers import RETRY_AFTER

NETWORK = 0.003  # each way
COMMIT = 0.01
TICK = 0.25


class Simulation:
    def __init__(
        self,
        server,
        jobs,
        seconds=0.5,
        *,
        noise=0.02,
        retry_after="none",
        tokens=100,
        used=100,
        concurrency=None,
        workers=1,
        seed=0,
        **settings,
    ):
        """A call takes about `seconds`; `noise` is the deviation of that time's logarithm."""
        self.pacer = Pacer(Endpoint(**settings), concurrency, 10_000, seed)
        self.pacer.workers = workers
        self.now = 0.0
        self.admitted, self.latencies = [], []
        self.turned_away = self.in_flight = self.most_in_flight = self.longest_held = 0
        self._server, self._seconds, self._noise = server, seconds, noise
        self._retry_after = RETRY_AFTER[retry_after]
        self._tokens, self._used = tokens, used
        self._dice = random.Random(seed)
        self._ready, self._claimed, self._line, self._sleeping = jobs, 0, deque(), False
        self._events, self._order = [], itertools.count()
        self._tick()
        while len(self.latencies) < jobs:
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
        count = max(0, min(self._ready, self.pacer.slots(self.now) - self._claimed))
        self._ready -= count
        self._claimed += count
        self._line += [self.now] * count
        if not self._sleeping:
            self._depart()

    def _depart(self):
        self._sleeping = False
        while self._line:
            if (wait := self.pacer.wait(self.now, self._tokens)) > 0:
                self._sleeping = True
                return self._after(min(wait, TICK) + 0.001, self._depart)
            self.longest_held = max(self.longest_held, self.now - self._line.popleft())
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self._after(NETWORK, self._arrive, self.pacer.depart(self.now, self._tokens))
        return None

    def _arrive(self, ticket):
        if (wait := self._server.admit(self.now)) is not None:
            self.turned_away += 1
            reply, done = Reply("busy", retry_after=self._retry_after(wait)), self.now
        else:
            self.admitted.append(self.now)
            length = self._dice.lognormvariate(-(self._noise**2) / 2, self._noise)
            written = round(self._used * length / 2)
            reply = Reply("finished", input_tokens=self._used // 2, output_tokens=written)
            done = self._server.finish(self.now, self._seconds * length)
        quota = self._server.quota(self.now)
        self._after(done - self.now + NETWORK, self._answer, ticket, reply, quota)

    def _answer(self, ticket, reply, quota):
        self.in_flight -= 1
        self.pacer.settle(ticket, reply, self.now, quota)
        if reply.outcome == "busy":
            self._after(COMMIT + (reply.retry_after or 0) + 0.1, self._requeue)
        else:
            self.latencies.append(self.now - ticket.sent_at)
        self._after(COMMIT - self.now % COMMIT, self._stored)

    def _stored(self):
        self._claimed -= 1
        self._claim()

    def _requeue(self):
        self._ready += 1
        self._claim()
