"""Uploads under faults. Each fault has a batch of its own, and strikes as a request arrives."""

import random
import signal
import threading

import batchrunner
from tests.chaos.audit import audit_uploads
from tests.chaos.model import LIMIT, key_in
from tests.chaos.storm import Storm
from tests.support.batch_provider import BatchProvider
from tests.support.provider import error

ENDPOINTS = {
    "openai": 'dialect = "openai"',
    "mistral": 'dialect = "mistral"',
    "anthropic": 'protocol = "anthropic"',
}
POLICY = {"via": "batch", "on_length": "continue", "max_continuations": 50, "max_tokens": LIMIT}
ROUTES = ["create", "get", "download", "delete"]


class UploadStorm(Storm):
    PROVIDER = BatchProvider

    def submit(self):
        self._provider.list_lag = 2
        config = "".join(
            f'[endpoints.{name}]\nbase_url = "{self._provider.url}"\napi_key_env = "KEY"\n{kind}\n'
            'model = "m"\ncontinuation = "prompt"\nbatch_only = true\nbatch_poll_interval = 0.2\n'
            for name, kind in ENDPOINTS.items()
        )
        self._project.write("batchrunner.toml", config)

    def rage(self, count):
        outage = self.restart_postgres if self._postgres else self.lock_sqlite
        hand = [self.kill, self.lose_reply, self.freeze, self.break_download, self.expire]
        hand += [self.kill, outage, self.fail_create, self.kill]
        deck = [hand[n % len(hand)] for n in range(count)]
        self._random.shuffle(deck)
        jobs = list(self._model.answers)
        for number, fault in enumerate(deck):
            dice = random.Random(self._random.random())
            self._queue(jobs[number::count], f"batch{number}", dice.choice(list(ENDPOINTS)))
            fault(dice)
        self._supervise(lambda: self._project.sql(_UNFINISHED) == [(0,)])
        return self._wind_down(deck)

    def audit(self):
        return audit_uploads(self._project, self._model, self._provider)

    def kill(self, dice):
        def strike(worker):
            worker.killed = True
            worker.process.kill()

        self._at(dice.choice([*ROUTES, "create", *["upload"] * self._sends_files]), strike)

    def freeze(self, dice):
        def strike(worker):
            worker.process.send_signal(signal.SIGSTOP)
            self._thaw_later(worker, dice)

        self._at(dice.choice(ROUTES), strike)

    def lose_reply(self, dice):
        route = dice.choice(["create", "create", *["upload"] * self._sends_files])
        self._at(route, lambda _: dice.choice(["lost", "500"]))

    def break_download(self, dice):
        self._at("download", lambda _: dice.choice(["cut", "short"]))

    def fail_create(self, dice):
        self._provider.fail("create", error(503))
        self._at("create", lambda _: None)

    def expire(self, dice):
        self._provider.plans.append((dice.randrange(20), "expired"))
        self._supervise(lambda: not self._provider.plans)

    def _at(self, route, strike):
        """Strike the worker that next asks for `route`, before it has its reply."""
        struck = threading.Event()

        def fault():
            requests = reversed(self._provider.requests)
            key = next(key_in(request.headers) for name, request, _ in requests if name == route)
            try:
                return strike(next(worker for worker in self.workers if worker.key == key))
            finally:
                struck.set()

        self._provider.fail(route, fault)
        self._supervise(struck.is_set)

    def _queue(self, jobs, batch, endpoint):
        self._sends_files = endpoint != "anthropic"
        project, rows = self._project, [{"id": job, "prompt": job} for job in jobs]
        with batchrunner.Queue(project.db, config=project.folder / "batchrunner.toml") as queue:
            queue.submit(rows, batch=batch, endpoint=endpoint, **POLICY)

    def _flags(self):
        return ["--no-wait"] * (len(self.workers) % 2)


_UNFINISHED = """
    select (select count(*) from batchrunner_queue)
    + (select count(*) from batchrunner_uploads where stage <> 'closed')
"""
