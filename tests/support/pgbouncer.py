"""A throwaway PgBouncer in transaction mode, in front of a test's Postgres."""

import os
import shutil
import socket
import subprocess
import time

from tests.support.postgres import free_port, unprivileged_folder


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")


class PgBouncer:
    """Its pool is smaller than its clients, so that their sessions are sure to be mixed."""

    def __init__(self, postgres):
        self.port = free_port()
        self._postgres = postgres
        self._folder, user = unprivileged_folder()
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_round_robin = 1\n"
        )
        self._process = subprocess.Popen(
            [find_pgbouncer(), "-q", "pgbouncer.ini"], cwd=self._folder, user=user, env={}
        )
        while not self._listening():
            assert self._process.poll() is None, "PgBouncer did not start"
            time.sleep(0.02)

    def in_front_of(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
