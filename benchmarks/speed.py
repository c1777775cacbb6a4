"""Throughput, against a bare loop and against other runners."""

import subprocess
import sys
from statistics import median

from benchmarks.rig import HERE, IN_FLIGHT
from tests.support.project import COMMAND

PAIRS = 5
PEERS = {"flexllm": "0.17.10", "lm-deluge": "0.0.168", "openai": "3.76.1"}


def throughput(rig):
    for engine, route, count in (
        ("SQLite", "short", 30_000),
        ("Postgres", "short", 30_000),
        ("SQLite", "stream", 5_000),
    ):
        rounds = []
        for _ in range(PAIRS):
            db = rig.database(engine)
            timings = [rig.submit(db, count, route), rig.run(db)]
            timings += [rig.bare(count, route), rig.bare(count, route, "uvloop")]
            rounds.append([timing.seconds for timing in timings])
        submit, run, bare, on_uvloop = zip(*rounds, strict=True)
        work = f"{count:,} {route} jobs, {engine}"
        yield f"{work}: run", f"{count / median(run):,.0f} jobs/s"
        yield f"{work}: bare loop", f"{count / median(bare):,.0f} jobs/s"
        yield f"{work}: run over bare loop", _ratio(bare, run)
        yield f"{work}: run over bare loop on uvloop", _ratio(on_uvloop, run)
        if route == "short":
            yield f"{work}: submit over run", _ratio(run, submit)


def peers(rig):
    environment, count = HERE.parent / ".cache" / "peers", 5_000
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pins = [f"{name}=={version}" for name, version in PEERS.items()]
    subprocess.run([python, "-m", "pip", "install", "-q", *pins], check=True)
    for name, version in PEERS.items():
        ours, theirs = [], []
        for _ in range(3):
            run = ("--run", "--concurrency", IN_FLIGHT)
            ours.append(rig.submit(rig.database("SQLite"), count, "short", "bench", *run).seconds)
            arguments = (name, rig.url("short"), rig.jobs(count), IN_FLIGHT)
            theirs.append(rig.time(python, HERE / "peer.py", *arguments).seconds)
        rates = f"{count / median(ours):,.0f} against {count / median(theirs):,.0f} jobs/s"
        yield (
            f"{count:,} jobs: submit --run over {name} {version}",
            f"{_ratio(theirs, ours)}; {rates}",
        )


def startup(rig):
    pairs = [
        (
            rig.time(COMMAND, "--help").seconds,
            rig.time(sys.executable, "-c", "import click").seconds,
        )
        for _ in range(15)
    ]
    yield "--help over importing click", _ratio(*zip(*pairs, strict=True))


def _ratio(above, below):
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
