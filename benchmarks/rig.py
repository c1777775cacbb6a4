"""What the benchmarks stand on: a scratch folder, the provider, databases and a stopwatch."""

import itertools
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.project import COMMAND, Project

HERE = Path(__file__).parent
IN_FLIGHT = 256
WORDS = "information environment development international understanding relationship".split()
# Whether each streams.
ROUTES = {"short": False, "slow": False, "documents": False, "stream": True, "trickle": True}


@dataclass
class Timing:
    seconds: float
    megabytes: float
    cpu_seconds: float


class Rig:
    def __init__(self, folder, stack, scale=1.0, against=None):
        """`against` is another checkout, with its own .venv, to run in turn with this one."""
        self.scale = scale
        self.other = against and Path(against).resolve() / ".venv" / "bin" / "batchrunner"
        self.folder = folder
        self._stack = stack
        self._numbers = itertools.count()
        self.environment = {"PATH": os.defpath, "HOME": str(folder), "BENCH_KEY": "none"}
        provider = stack.enter_context(
            subprocess.Popen(
                [sys.executable, HERE / "provider.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self.environment,
            )
        )
        self._port = int(provider.stdout.readline())
        # The dialect makes it a hosted model, so that every call is priced as in real use.
        tables = (
            f'[endpoints.{route}]\nbase_url = "{self.url(route)}"\napi_key_env = "BENCH_KEY"\n'
            f'dialect = "openai"\nmodel = "gpt-4o-mini"\nstream = {json.dumps(streams)}\n'
            for route, streams in ROUTES.items()
        )
        (folder / "batchrunner.toml").write_text("".join(tables))

    def sized(self, count):
        return max(1, round(count * self.scale))

    def url(self, route):
        return f"http://127.0.0.1:{self._port}/{route}/v1"

    @cached_property
    def postgres(self):
        server = Postgres(durable=True)
        self._stack.callback(server.close)
        return server

    def database(self, engine):
        if engine == "Postgres":
            return self.postgres.new_database()
        return str(self.folder / f"{next(self._numbers)}.db")

    def jobs(self, count, padding=0):
        """A file of short prompts, each with `padding` more bytes that no other shares."""
        path = self.folder / f"jobs-{count}-{padding}.jsonl"
        if not path.exists():
            with path.open("w") as file:
                for n in range(count):
                    prompt = f"Is review {n} positive? It came on time, but the box was dented."
                    prompt += random.Random(n).randbytes(padding // 2).hex() if padding else ""
                    print(json.dumps({"id": f"r{n}", "prompt": prompt}), file=file)
        return path

    def documents(self, count, questions, words):
        """A file of questions about documents, in order of question."""
        path = self.folder / f"documents-{count}-{questions}-{words}.jsonl"
        with path.open("w") as file:
            for question, n in itertools.product(range(questions), range(count)):
                text = " ".join(random.Random(n).choices(WORDS, k=words))
                prompt = f"Document {n}: {text}.\n\nWhat is word {question + 1}?"
                print(json.dumps({"id": f"{n}-{question}", "prompt": prompt}), file=file)
        return path

    def submit(self, db, count, route="short", batch="bench", *more, padding=0, command=COMMAND):
        flags = ["--endpoint", route, "--max-tokens", 500, "--batch", batch, *more]
        return self.time(command, "submit", self.jobs(count, padding), "--db", db, *flags)

    def run(self, db, batch="bench", concurrency=IN_FLIGHT, command=COMMAND):
        """Exit status 0 with a batch named means that every job in it has succeeded."""
        return self.time(command, *self.worker(db, batch, concurrency)[1:])

    def worker(self, db, batch="bench", concurrency=IN_FLIGHT):
        return [COMMAND, "run", "--db", db, "--batch", batch, "--concurrency", concurrency]

    def bare(self, count, route, *modes, padding=0):
        arguments = (self.url(route), self.jobs(count, padding), IN_FLIGHT, route, *modes)
        return self.time(sys.executable, HERE / "bare.py", *arguments)

    def sql(self, db, query):
        return Project(self.folder, db).sql(query)

    def time(self, *command, ends=0):
        """It may also exit with the status `ends`."""
        return self.time_together([command], ends)

    def time_together(self, commands, ends=0):
        """Whole processes, from before the first starts until the last has exited."""
        log = self.folder / "stderr"
        with log.open("w") as errors:
            began = time.perf_counter()
            processes = [
                subprocess.Popen(
                    list(map(str, command)),
                    cwd=self.folder,
                    env=self.environment,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
                for command in commands
            ]
            endings = [os.wait4(process.pid, 0) for process in processes]
            seconds = time.perf_counter() - began
        for process, (_, status, _) in zip(processes, endings, strict=True):
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in (0, ends):
                raise SystemExit(f"{process.args} exited {process.returncode}:\n{log.read_text()}")
        unit = 1e6 if sys.platform == "darwin" else 1e3
        usages = [usage for *_, usage in endings]
        cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
        return Timing(seconds, max(usage.ru_maxrss for usage in usages) / unit, cpu_seconds)
