"""A user's folder, with the installed command and plain SQL to look at what it did."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psycopg

COMMAND = str(Path(sys.executable).with_name("batchrunner"))


class Project:
    def __init__(self, folder, db, forks=None):
        self.folder = folder
        self.db = db
        self._forks = forks
        self._processes = []

    def write(self, name, content):
        """A file from text, or from a list of rows as JSONL."""
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (self.folder / name).write_text(content, "utf-8")
        return name

    def cli(self, *arguments, status=0, input=None, env=None):
        """Run the command to its end, and check its exit status."""
        command = [COMMAND, *map(str, arguments)]
        if self._forks and not (input or env):  # a fork has no pipe, and has read its environment
            done = self._forks.run(command, self.folder)
        else:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=os.environ | (env or {}),
                input=input or "",
                capture_output=True,
                encoding="utf-8",
                timeout=100,
            )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, f"exit {done.returncode}\n{done.stderr}"
        return done

    def spawn(self, *arguments, env=None, **options):
        """Start the command. It is killed at the end of the test if it still runs."""
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **options,
        )
        self._processes.append(process)
        return process

    def connect(self):
        if "://" in self.db:
            return psycopg.connect(self.db, autocommit=True)
        return sqlite3.connect(self.db, timeout=30, isolation_level=None)

    def sql(self, query):
        with closing(self.connect()) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def wait_for(self, query, rows, timeout=60):
        """Poll, since a database has no event to wait on, until `query` gives `rows`."""
        deadline = time.monotonic() + timeout
        while (found := self.sql(query)) != rows:
            assert time.monotonic() < deadline, f"{query} still gives {found}"
            time.sleep(0.03)

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
