"""A million jobs, thousands of streams at once, and several workers."""

import os
from statistics import median

from benchmarks import page
from benchmarks.provider import SLOW_SECONDS, TRICKLE_CHUNKS, TRICKLE_SECONDS
from benchmarks.rig import IN_FLIGHT
from tests.support.project import COMMAND

SMALL, LARGE = 20_000, 1_000_000


def million_sqlite(rig):
    yield from _million(rig, "SQLite")


def million_postgres(rig):
    yield from _million(rig, "Postgres")


def _million(rig, engine):
    def rate_beside(db, batch):
        rig.submit(db, SMALL, batch=batch)
        return SMALL / rig.run(db, batch).seconds

    def against_small(db, state):
        ratios = (
            rate_beside(db, f"{state}{n}") / rate_beside(rig.database(engine), "b")
            for n in range(3)
        )
        return (
            f"{engine}: rate beside {LARGE:,} {state} jobs over the rate alone",
            f"{median(ratios):.2f}",
        )

    def timed(step, count, timing):
        figures = f"{timing.megabytes:.0f} MB, {count / timing.seconds:,.0f} jobs/s"
        return f"{engine}: {step} {count:,}", figures

    for count in (SMALL, LARGE):
        db = rig.database(engine)
        yield timed("submit", count, rig.submit(db, count))
        if count == LARGE:
            yield against_small(db, "queued")
        yield timed("run", count, rig.run(db))
        yield timed("export", count, rig.time(COMMAND, "export", "bench", "--db", db))
    yield against_small(db, "finished")
    seconds = median(rig.time(COMMAND, "status", "--db", db).seconds for _ in range(3))
    yield f"{engine}: status on {LARGE:,}", f"{seconds:.2f} s"
    for name, milliseconds in page.measure(db, "bench").items():
        yield f"{engine}: page {name} on {LARGE:,}", f"{milliseconds:.0f} ms"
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
        db, count = rig.database("Postgres"), 8_000 * workers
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


def _server_cpu_seconds(pid):
    """The CPU time of a process and of its children, dead or alive. Linux only."""
    with open(f"/proc/{pid}/stat") as stat, open(f"/proc/{pid}/task/{pid}/children") as children:
        ticks = sum(map(int, stat.read().rpartition(")")[2].split()[11:15]))
        alive = children.read().split()
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_server_cpu_seconds, alive))
