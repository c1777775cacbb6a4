"""A million jobs, thousands of streams at once, and several workers."""

import os
from itertools import product
from statistics import median

import psutil

from benchmarks import page
from benchmarks.provider import SLOW_SECONDS, TRICKLE_CHUNKS, TRICKLE_SECONDS
from benchmarks.rig import IN_FLIGHT
from tests.support.project import COMMAND


def million_sqlite(rig):
    yield from _million(rig, "SQLite")


def million_postgres(rig):
    yield from _million(rig, "Postgres")


def _million(rig, engine):
    small, large = rig.sized(20_000), rig.sized(1_000_000)

    def rate_beside(db, batch):
        rig.submit(db, small, batch=batch)
        return small / rig.run(db, batch).seconds

    def against_small(db, state):
        ratios = (
            rate_beside(db, f"{state}{n}") / rate_beside(rig.database(engine), "b")
            for n in range(3)
        )
        return (
            f"{engine}: rate beside {large:,} {state} jobs over the rate alone",
            f"{median(ratios):.2f}",
        )

    def timed(step, count, timing):
        figures = f"{timing.megabytes:.0f} MB, {count / timing.seconds:,.0f} jobs/s"
        return f"{engine}: {step} {count:,}", figures

    for count in (small, large):
        db = rig.database(engine)
        yield timed("submit", count, rig.submit(db, count))
        if count == large:
            yield against_small(db, "queued")
        yield timed("run", count, rig.run(db))
        yield timed("export", count, rig.time(COMMAND, "export", "bench", "--db", db))
        parquet = rig.time(COMMAND, "export", "bench", "--db", db, "-o", "out.parquet")
        yield timed("export to Parquet", count, parquet)
    yield against_small(db, "finished")
    seconds = median(rig.time(COMMAND, "status", "--db", db).seconds for _ in range(3))
    yield f"{engine}: status on {large:,}", f"{seconds:.2f} s"
    for name, milliseconds in page.measure(db, "bench").items():
        yield f"{engine}: page {name} on {large:,}", f"{milliseconds:.0f} ms"
    ratios = []
    for n in range(3):
        with page.watching(db, "bench"):
            watched = rate_beside(db, f"watched{n}")
        ratios.append(watched / rate_beside(db, f"unwatched{n}"))
    yield f"{engine}: rate with the page open over the rate without", f"{median(ratios):.2f}"


def slow_streams(rig):
    db, count = rig.database("SQLite"), 5_000
    rig.submit(db, count, "trickle")
    # A second worker stands by: it would take over at once if the first one's lease lapsed.
    standby = ["sh", "-c", 'sleep 15; exec "$@"', "sh", *rig.worker(db, concurrency=1)]
    timing = rig.time_together([rig.worker(db, concurrency=count), standby])
    ((finished, calls),) = rig.sql(db, "select sum(outcome = 'finished'), count(*) from calls")
    yield (
        f"{count:,} streams of {TRICKLE_CHUNKS * TRICKLE_SECONDS:.0f} s at once",
        f"{finished:,} finished in {calls:,} calls, "
        f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB",
    )


def fleet(rig):
    for workers in (1, 2, 4):
        db, count = rig.database("Postgres"), rig.sized(8_000) * workers
        rig.submit(db, count, "slow")
        before = _server_cpu_seconds(rig.postgres.pid)
        timing = rig.time_together([rig.worker(db)] * workers)
        cpu = _server_cpu_seconds(rig.postgres.pid) - before
        possible = workers * IN_FLIGHT / SLOW_SECONDS
        yield (
            f"{workers} workers on Postgres, {SLOW_SECONDS} s a call",
            f"{count / timing.seconds:,.0f} jobs/s of a possible {possible:,.0f}; "
            f"{cpu / count * 1e6:.0f} µs of database CPU a job",
        )


def processes(rig):
    count = rig.sized(60_000)
    for engine, number in product(("SQLite", "Postgres"), (1, os.cpu_count())):
        rig.submit(db := rig.database(engine), count)
        rate = count / rig.time(*rig.worker(db), "--processes", number).seconds
        yield f"{engine}: --processes {number}", f"{rate:,.0f} jobs/s"


def _server_cpu_seconds(pid):
    """The CPU time of a process and of its children, dead or alive."""
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))
