"""A throwaway Postgres on loopback. As root it runs as `nobody`, since Postgres refuses root."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_binaries():
    """The folder that holds initdb, or None."""
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = Path(on_path).resolve() if on_path else debian[-1] if debian else None
    return found and found.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged_folder():
    """A new folder, and the user to run a server in it as."""
    folder = Path(tempfile.mkdtemp(prefix="batchrunner-"))
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    return folder, user


class Postgres:
    def __init__(self, *, durable=False):
        self.port = free_port()
        self._binaries = find_binaries()
        self._folder, self._user = unprivileged_folder()
        self._names = itertools.count()
        self._settings = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if durable else 'off'}"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def new_database(self, like="template1"):
        """`like` is the name or the URL of one to copy."""
        name = f"db{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.split('/')[-1]}")
        return self.url(name)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._settings)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def close(self):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        subprocess.run(
            [self._binaries / program, "-D", "data", *arguments],
            cwd=self._folder,
            user=self._user,
            env={"PATH": os.defpath},
            stdout=subprocess.DEVNULL,
            check=True,
        )
