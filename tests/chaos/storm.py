"""Workers under faults. The seed fixes the jobs and the order of the faults, not their timing."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from tests.chaos.audit import audit
from tests.chaos.model import LIMIT
from tests.support.project import COMMAND
from tests.support.provider import Provider

LEASE = 3
CONCURRENCY = 16  # for each of the two endpoints
STALL = 90  # seconds without progress after which the soak has failed


@dataclass
class Worker:
    key: str
    process: subprocess.Popen
    killed: bool = False
    frozen: bool = False
    freezes: list = field(default_factory=list)  # (from, until)
    in_flight_at_faults: int = 0


class Storm:
    PROVIDER = Provider

    def __init__(self, project, provider, model, postgres, size, seed):
        self.workers = []
        self._project = project
        self._provider = provider
        self._model = model
        self._postgres = postgres
        self._size = size
        self._random = random.Random(seed)
        self._thaws = []
        self._running = []

    def submit(self):
        self._provider.pose_as("vllm")
        url = self._provider.url
        config = "".join(
            f'[endpoints.{method}]\nbase_url = "{url}"\napi_key_env = "KEY"\n'
            f'continuation = "{method}"\n'
            for method in ("prefill", "prompt")
        )
        self._project.write("batchrunner.toml", config)
        policy = {"on_length": "continue", "max_continuations": 50, "max_retries": 19}
        rows = [
            {"id": job, "prompt": job, "endpoint": ("prefill", "prompt")[n % 2]}
            | {"model": "m", "max_tokens": LIMIT, **policy}
            for n, job in enumerate(self._model.answers)
        ]
        submit = self._spawn("submitter", "submit", self._project.write("soak.jsonl", rows))
        assert submit.wait() == 0, self._said("submitter")

    def rage(self, count):
        """Deal faults at even steps of progress, then wait for the workers to end by themselves."""
        outage = self.restart_postgres if self._postgres else self.lock_sqlite
        hand = [self.kill, self.freeze, self.cut_streams, outage]
        hand += [self.kill, self.cut_streams, self.freeze, self.kill, self.cut_streams]
        deck = [hand[n % len(hand)] for n in range(count)]
        self._random.shuffle(deck)
        answered, total = self._model.answered, len(self._model.answers)
        for number, fault in enumerate(deck):
            due = 0.7 * total * (number + 1) / count
            self._supervise(lambda due=due: len(answered) >= due and self._busy())
            fault(random.Random(self._random.random()))
        self._supervise(lambda: len(answered) == total)
        return self._wind_down(deck)

    def audit(self):
        return audit(self._project, self._model, self.workers)

    def kill(self, dice):
        worker = self._halt(dice)
        worker.killed = True
        worker.process.kill()

    def freeze(self, dice):
        self._thaw_later(self._halt(dice), dice)

    def _thaw_later(self, worker, dice):
        since, worker.frozen = time.time(), True

        def thaw():
            worker.freezes.append((since, time.time()))
            worker.process.send_signal(signal.SIGCONT)
            worker.frozen = False

        self._thaws.append(threading.Timer(LEASE * dice.uniform(0.5, 2), thaw))
        self._thaws[-1].start()

    def cut_streams(self, dice):
        self._model.cuts_ordered += dice.randint(1, 20)

    def restart_postgres(self, dice):
        self._postgres.stop(dice.choice(["fast", "immediate"]))
        time.sleep(LEASE * dice.uniform(0, 1.3))
        self._postgres.start()

    def lock_sqlite(self, dice):
        with closing(self._project.connect()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(LEASE * dice.uniform(0, 1.3))

    def close(self):
        for thaw in self._thaws:
            thaw.cancel()
        for worker in self.workers:
            worker.process.kill()
            worker.process.wait()

    def _wind_down(self, deck):
        self._size = 0
        self._supervise(lambda: not self._running)
        return Counter(f"faults: {fault.__name__.replace('_', ' ')}" for fault in deck)

    def _flags(self):
        return "--concurrency", CONCURRENCY

    def _halt(self, dice):
        """Stop a worker that is making calls, and count the jobs that it has in flight."""
        worker = dice.choice(self._busy())
        worker.process.send_signal(signal.SIGSTOP)
        ((held,),) = self._project.sql(
            "select count(*) from batchrunner_queue join batchrunner_workers on id = worker_id "
            f"where pid = {worker.process.pid}"
        )
        worker.in_flight_at_faults += held
        return worker

    def _busy(self):
        seen = self._model.last_seen
        return [w for w in self._running if w.key in seen and not w.killed and not w.frozen]

    def _supervise(self, until):
        """Keep the pool of workers full, as cron or systemd would."""
        deadline = time.monotonic() + STALL
        progress = len(self._model.answered)
        while not until():
            for worker in [w for w in self._running if w.process.poll() is not None]:
                self._running.remove(worker)
                said = self._said(worker.key)
                began_in_outage = worker.key not in self._model.last_seen and "Database" in said
                ended_well = worker.process.returncode in (0, 5)
                assert worker.killed or ended_well or began_in_outage, said
                assert "Traceback" not in said, said
            while len(self._running) < self._size:
                key = f"worker-{len(self.workers)}"
                flags = "--lease", LEASE, *self._flags()
                self.workers.append(Worker(key, self._spawn(key, "run", *flags)))
                self._running.append(self.workers[-1])
            if progress < len(self._model.answered):
                progress, deadline = len(self._model.answered), time.monotonic() + STALL
            assert time.monotonic() < deadline, f"stalled with {progress} jobs answered"
            time.sleep(0.01)

    def _spawn(self, key, *arguments):
        project = self._project
        with open(project.folder / f"{key}.log", "w") as log:
            return subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                cwd=project.folder,
                env={"PATH": os.defpath, "BATCHRUNNER_DB": project.db, "KEY": key},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _said(self, key):
        return (self._project.folder / f"{key}.log").read_text()
