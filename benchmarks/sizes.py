"""Memory with large requests: photos, and long prompts."""

import json
import os

from tests.support.project import COMMAND

JPEG = b"\xff\xd8\xff\xe0"


def photos(rig):
    for count, size in ((240, 1_000_000), (240, 5_000_000)):
        db = _submit_photos(rig, count, size)
        timing = rig.time(COMMAND, "run", "--db", db, "--batch", "bench", "--concurrency", 256)
        yield f"run on {count} photos of {size / 1e6:g} MB", f"{timing.megabytes:.0f} MB"


def retry(rig):
    for count in (1_000, 10_000):
        db = rig.database("SQLite")
        rig.submit(db, count, padding=100_000)
        yield f"retry on {count:,} jobs of 100 KB", _retry(rig, db)
    for count in (155, 1_550):
        db = _submit_photos(rig, count, 5_000_000)
        yield f"retry on {count:,} photos of 5 MB", _retry(rig, db)


def _retry(rig, db):
    """With a setting that has every request rewritten."""
    rig.time(COMMAND, "cancel", "bench", "--db", db)
    timing = rig.time(COMMAND, "retry", "--db", db, "--reason", "cancelled", "--max-tokens", 600)
    os.remove(db)
    return f"{timing.megabytes:.0f} MB, {timing.seconds:.0f} s"


def _submit_photos(rig, count, size):
    db, jobs = rig.database("SQLite"), rig.folder / "photos.jsonl"
    (rig.folder / "photo.jpg").write_bytes(JPEG + os.urandom(size))
    rows = ({"prompt": f"What is in picture {n}?", "photo": "photo.jpg"} for n in range(count))
    jobs.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ("--attach-field", "photo", "--endpoint", "slow", "--batch", "bench")
    rig.time(COMMAND, "submit", jobs, "--db", db, *flags)
    return db
