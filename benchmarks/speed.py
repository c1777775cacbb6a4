"""Throughput, against a bare loop and against other runners."""

import json
import subprocess
import sys
from statistics import median

from benchmarks.rig import HERE, IN_FLIGHT
from tests.support.project import COMMAND

PAIRS = 3
PEERS = {"flexllm": "0.17.10", "lm-deluge": "0.0.168", "openai": "3.76.1"}


def throughput(rig):
    for engine, route, count, padding in (
        ("SQLite", "short", 30_000, 0),
        ("Postgres", "short", 30_000, 0),
        ("SQLite", "short", 10_000, 20_000),
        ("SQLite", "stream", 5_000, 0),
    ):
        rounds = []
        for _ in range(PAIRS):
            db = rig.database(engine)
            timings = [rig.submit(db, count, route, padding=padding), rig.run(db)]
            timings.append(rig.bare(count, route, padding=padding))
            rounds.append([timing.seconds for timing in timings])
        submit, run, bare = zip(*rounds, strict=True)
        work = f"{count:,} {f'{padding // 1000} KB' if padding else route} jobs, {engine}"
        yield f"{work}: run", f"{count / median(run):,.0f} jobs/s"
        yield f"{work}: bare loop", f"{count / median(bare):,.0f} jobs/s"
        yield f"{work}: run over bare loop", _ratio(bare, run)
        yield f"{work}: submit over run", _ratio(run, submit)


def priorities(rig):
    count, ranked = 20_000, rig.folder / "ranked.jsonl"
    with rig.jobs(count).open() as lines, ranked.open("w") as file:
        for n, line in enumerate(lines):
            print(json.dumps(json.loads(line) | {"priority": n % 1_000}), file=file)
    pairs = []
    for _ in range(PAIRS):
        many, one = rig.database("SQLite"), rig.database("SQLite")
        flags = ("--endpoint", "short", "--max-tokens", 500, "--batch", "bench")
        rig.time(COMMAND, "submit", ranked, "--db", many, *flags)
        rig.submit(one, count)
        pairs.append((rig.run(many).seconds, rig.run(one).seconds))
    yield f"{count:,} jobs: time with 1,000 priorities over one", _ratio(*zip(*pairs, strict=True))


def servers(rig):
    """Each server is its slots and the seconds of a call. Each run is a minute's work."""
    for n, each in enumerate(
        ([(32, 0.5), (4, 0.25), (2, 1)], [(8, 0.5), (1, 1)], [(8, 0.1), (64, 2)])
    ):
        urls = [rig.url(f"gpu/{slots}/{seconds}") for slots, seconds in each]
        with (rig.folder / "batchrunner.toml").open("a") as config:
            config.write(f"[endpoints.gpus{n}]\nbase_url = {json.dumps(urls)}\n")
            config.write('model = "m"\nstream = false\n')
        db, rates = rig.database("SQLite"), [slots / seconds for slots, seconds in each]
        rig.submit(db, int(60 * sum(rates)), f"gpus{n}")
        seconds = rig.time(COMMAND, "run", "--db", db).seconds
        named = ", ".join(f"{rate:g}" for rate in rates)
        yield f"servers of {named} jobs/s: share of their sum", f"{60 / seconds:.0%}"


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
