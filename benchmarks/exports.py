"""Exports beside a few huge rows, `compare` on a large batch, and the disk that `delete` frees."""

import json
import os
import secrets

from tests.support.project import COMMAND

SHORT, HUGE, HUGE_BYTES = 5_000, 30, 5_000_000
COMPARED = 100_000


def huge_rows(rig):
    db, jobs = rig.database("SQLite"), rig.folder / "huge.jsonl"
    with jobs.open("w") as file:
        for n in range(SHORT + HUGE):
            # Together and last, where a reader that goes by the rows so far takes them all at once.
            text = secrets.token_hex(HUGE_BYTES // 2) if n >= SHORT else f"Review {n}"
            print(json.dumps({"id": f"r{n}", "prompt": text}), file=file)
    rig.time(COMMAND, "submit", jobs, "--db", db, "--endpoint", "short")
    for format in ("jsonl", "csv", "xlsx", "parquet"):
        timing = rig.time(COMMAND, "export", "--db", db, "-o", f"huge-out.{format}")
        what = f"export {SHORT:,} short rows and {HUGE} of {HUGE_BYTES / 1e6:.0f} MB as {format}"
        yield what, f"{timing.megabytes:.0f} MB"
    before = os.path.getsize(db)
    rig.time(COMMAND, "delete", "huge", "--yes", "--db", db)
    rig.time(COMMAND, "db", "shrink", "--db", db)
    sizes = f"{before / 1e6:.0f} MB, then {os.path.getsize(db) / 1e6:.1f} MB"
    yield "the database before and after delete and db shrink", sizes


def compare(rig):
    for rows in (COMPARED // 10, COMPARED):
        db = rig.database("SQLite")
        rig.submit(db, rows, "short", "bench", "--repeat", 2)
        rig.run(db)
        timing = rig.time(COMMAND, "compare", "bench", "--db", db)
        figures = f"{timing.megabytes:.0f} MB, {2 * rows / timing.seconds:,.0f} jobs/s"
        yield f"compare two variants of {rows:,} rows", figures
