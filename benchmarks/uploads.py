"""The memory of a worker that uploads and collects 100,000 jobs, with files of over 100 MB.

Run as a module, it is the provider: it prints its URL and serves until its input closes.
"""

import json
import subprocess
import sys

from tests.support.batch_provider import BatchProvider
from tests.support.project import COMMAND

COUNT = 100_000
REVIEW = "It came on time, but the box was dented. " * 25  # the provider answers with it too


def uploads(rig):
    jobs = rig.folder / "reviews.jsonl"
    with jobs.open("w") as file:
        file.writelines(json.dumps({"prompt": f"{n}: {REVIEW}"}) + "\n" for n in range(COUNT))
    for protocol, engine in (("chat", "SQLite"), ("anthropic", "Postgres")):
        serve = [sys.executable, "-m", __name__]
        with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as provider:
            config, db = rig.folder / "uploads.toml", rig.database(engine)
            config.write_text(
                f'[endpoints.default]\nbase_url = "{provider.stdout.readline().decode().strip()}"\n'
                f'protocol = "{protocol}"\nmodel = "m"\nbatch_only = true\n'
            )
            where = "--db", db, "--config", config
            rig.time(COMMAND, "submit", jobs, "--via", "batch", "--max-tokens", 500, *where)
            timing = rig.time(COMMAND, "run", "--batch", "reviews", *where)
        ((calls,),) = rig.sql(db, "select count(*) from calls")
        yield (
            f"{engine}, {protocol}: upload and collect {COUNT:,} jobs of 1 kB each way",
            f"{timing.megabytes:.0f} MB, {timing.seconds:.0f} s, {calls:,} calls",
        )


if __name__ == "__main__":
    print(BatchProvider().url, flush=True)
    sys.stdin.read()
