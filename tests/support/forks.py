"""The command in a process that is forked with its imports done, which are most of a short run."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

# Each is slow to load, and most commands need it.
LOADED = (
    "batchrunner.cli",
    "batchrunner.api.queue",
    "batchrunner.api.run",
    "genai_prices",
    "jinja2.sandbox",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)


class Forks:
    """Runs one command at a time."""

    def __init__(self):
        self._parent = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env={"LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, command, cwd):
        with tempfile.TemporaryDirectory() as streams:
            order = [command, str(cwd), dict(os.environ), streams]
            print(json.dumps(order), file=self._parent.stdin, flush=True)
            pid = int(self._parent.stdout.readline())
            try:
                status = int(self._parent.stdout.readline())
            except BaseException:  # the test has timed out, and the next must not get this status
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                self._parent.stdout.readline()
                raise
            stdout, stderr = (Path(streams, number).read_text("utf-8") for number in "12")
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def close(self):
        self._parent.communicate()


def _serve():
    for name in LOADED:
        import_module(name)
    for line in sys.stdin:
        if not (pid := os.fork()):
            _become(*json.loads(line))  # which exits
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _become(command, cwd, environment, streams):
    for number in range(3):
        os.dup2(os.open(Path(streams, str(number)), os.O_RDWR | os.O_CREAT), number)
    signal.alarm(100)  # the same limit as a command that is started afresh
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    import_module("batchrunner.cli").main()


if __name__ == "__main__":
    _serve()
