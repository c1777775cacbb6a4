"""Throughput, against a bare loop and against other runners."""

import json
import subprocess
import sys
from itertools import product
from statistics import median

from benchmarks.rig import HERE, IN_FLIGHT
from scripts import llama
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
        count, rounds = rig.sized(count), []
        for _ in range(7):  # these pairs vary the most
            timings = {"bare": rig.bare(count, route, padding=padding)}
            for who, command in {"": COMMAND, "other ": rig.other}.items():
                if command:
                    db, how = rig.database(engine), {"padding": padding, "command": command}
                    timings[f"{who}submit"] = rig.submit(db, count, route, **how)
                    timings[f"{who}run"] = rig.run(db, command=command)
            rounds.append(timings)
        wall = {name: [one[name].seconds for one in rounds] for name in timings}
        cpu = {name: [one[name].cpu_seconds for one in rounds] for name in timings}
        work = f"{count:,} {f'{padding // 1000} KB' if padding else route} jobs, {engine}"
        yield f"{work}: run", f"{count / median(wall['run']):,.0f} jobs/s"
        yield f"{work}: run's CPU time", f"{median(cpu['run']) / count * 1e6:,.0f} µs a job"
        yield f"{work}: bare loop", f"{count / median(wall['bare']):,.0f} jobs/s"
        yield f"{work}: run over bare loop", _ratio(wall["bare"], wall["run"])
        yield f"{work}: submit over run", _ratio(wall["run"], wall["submit"])
        for step in ("run", "submit") if rig.other else ():
            by_time, by_cpu = (_ratio(by[f"other {step}"], by[step]) for by in (wall, cpu))
            yield f"{work}: {step} over the other's", f"{by_time}; by CPU time {by_cpu}"


def llama_documents(rig):
    """Two slots, each of which keeps one document: a quarter of them."""
    jobs, seconds = rig.documents(8, 8, 400), []
    for who, command in {"this checkout": COMMAND, "the other": rig.other}.items():
        if command:
            server = llama.Server(rig.folder / "llama.log", context=2048, slots=2)
            rig.environment |= server.variables
            db, flags = rig.database("SQLite"), ("--max-tokens", 1, "--run")
            try:
                seconds += [rig.time(command, "submit", jobs, "--db", db, *flags, ends=3).seconds]
            finally:
                server.kill()
            ((read,),) = rig.sql(db, "select sum(input_tokens - cached_tokens) from calls")
            yield f"8 questions on 8 documents, {who}", f"{seconds[-1]:.1f} s, {read:,} tokens read"
    if rig.other:
        yield "8 questions on 8 documents: speed over the other's", f"{seconds[1] / seconds[0]:.1f}"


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
    environment = HERE.parent / ".cache" / "peers"
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pins = [f"{name}=={version}" for name, version in PEERS.items()]
    subprocess.run([python, "-m", "pip", "install", "-q", *pins], check=True)
    short, documents = rig.sized(5_000), rig.sized(40)
    works = {
        f"{short:,} jobs": ("short", rig.jobs(short), short, IN_FLIGHT),
        # On a server with 4 slots, whose cache holds 10 documents.
        f"10 questions on {documents} documents": (
            "documents",
            rig.documents(documents, 10, 1_000),
            10 * documents,
            16,
        ),
    }
    for (work, (route, jobs, count, at_once)), name in product(works.items(), PEERS):
        ours, theirs = [], []
        flags = ("--endpoint", route, "--max-tokens", 500, "--run", "--concurrency", at_once)
        for _ in range(PAIRS):
            db = rig.database("SQLite")
            ours.append(rig.time(COMMAND, "submit", jobs, "--db", db, *flags).seconds)
            arguments = (name, rig.url(route), jobs, at_once)
            theirs.append(rig.time(python, HERE / "peer.py", *arguments).seconds)
        rates = f"{count / median(ours):,.0f} against {count / median(theirs):,.0f} jobs/s"
        yield f"{work}: submit --run over {name} {PEERS[name]}", f"{_ratio(theirs, ours)}; {rates}"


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
