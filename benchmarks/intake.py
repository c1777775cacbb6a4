"""`submit`: shared starts, runaway input, a batch that is synced, and whole documents."""

import gzip
import os
import subprocess
import sys

from tests.support.project import COMMAND

ROWS, SHARED_BYTES = 2_000, 50_000
HUGE_ROW_MIB = 1024
LOOP = "{% for i in range(99999) %}"
TEMPLATES = {
    "loops": LOOP * 3 + "{% endfor %}" * 3,
    "writes in a loop": LOOP * 2 + "{{ prompt * 99 }}" + "{% endfor %}" * 2,
    "multiplies": "{{ prompt * 10**12 }}",
}
# In a process of its own, since a child's peak memory starts at its parent's.
WRITE_PARQUET = f"""
import pyarrow, pyarrow.parquet
table = pyarrow.table({{"prompt": ["x" * {HUGE_ROW_MIB} * 2**20]}})
pyarrow.parquet.write_table(table, "huge.parquet", compression="zstd", write_statistics=False)
"""


def shared_start(rig):
    rules = "".join(f"Rule {n}: be exact.\n" for n in range(SHARED_BYTES))[:SHARED_BYTES]
    (rig.folder / "system.txt").write_text(rules)
    (rig.folder / "template.txt").write_text(rules + "{{ prompt }}")
    for what in ("system", "template"):
        db = rig.database("SQLite")
        timing = rig.submit(db, ROWS, "short", "bench", f"--{what}-file", f"{what}.txt")
        rig.run(db)
        size = f"a {os.path.getsize(db) / 1e6:.1f} MB database after the run"
        figures = f"{size}; submit {timing.seconds:.1f} s, {timing.megabytes:.0f} MB"
        yield f"{ROWS:,} short rows under a {what} of {SHARED_BYTES // 1000} KB", figures


def refusals(rig):
    mebibyte = gzip.compress(b"x" * 2**20)
    (rig.folder / "huge.jsonl.gz").write_bytes(
        gzip.compress(b'{"prompt": "') + mebibyte * HUGE_ROW_MIB
    )
    subprocess.run([sys.executable, "-c", WRITE_PARQUET], cwd=rig.folder, check=True)
    inputs = {
        f"a template that {does}": [rig.jobs(ROWS), "--template", "{{ prompt }}" + template]
        for does, template in TEMPLATES.items()
    } | {
        f"{name}, one row of {HUGE_ROW_MIB:,} MiB": [name]
        for name in ("huge.jsonl.gz", "huge.parquet")
    }
    for what, arguments in inputs.items():
        submit = [COMMAND, "submit", *arguments, "--endpoint", "short"]
        timing = rig.time("sh", "-c", '"$@"; test $? = 2', "sh", *submit)
        yield f"refuse {what}", f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB"


def sync(rig):
    """SYNC_ROWS=100000 makes it quicker."""
    count = int(os.environ.get("SYNC_ROWS", 1_000_000))
    shifted = rig.folder / "shifted.jsonl"
    with rig.jobs(count).open() as rows, shifted.open("w") as file:
        file.write('{"id": "new", "prompt": "A new first row."}\n')
        next(rows)
        next(rows)
        file.writelines(rows)
    for engine in ("SQLite", "Postgres"):
        db = rig.database(engine)
        flags = ["--db", db, "--endpoint", "short", "--max-tokens", 500, "--batch", "bench"]
        for what, arguments in {
            "a first submit": [rig.jobs(count)],
            "the same again": [rig.jobs(count)],
            "the same with --sync": [rig.jobs(count), "--sync"],
            "--sync after an edit that moves every row": [shifted, "--sync"],
        }.items():
            timing = rig.time(COMMAND, "submit", *arguments, *flags)
            figures = f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB"
            yield f"{count:,} rows on {engine}: {what}", figures


def documents(rig):
    """Folders of Markdown in parts of 6,000 characters: split, run, put together and gathered."""
    for count, size in ((1_000, 20_000), (10_000, 20_000), (1, 50_000_000)):
        (folder := rig.folder / f"documents-{count}").mkdir()
        for number in range(count):
            with (folder / f"{number}.md").open("w") as file:
                for line in range(size // 500):
                    heading = f"## Section {line}\n\n" * (line % 20 == 0)
                    file.write(f"{heading}{f'Line {line} of {number} says little. ' * 25:.497}\n\n")
        at = ["--db", db := rig.database("SQLite")]
        asking = [*at, "--endpoint", "short", "--max-tokens", 500, "--template"]
        splitting = ["submit", folder, "--batch", "bench", "--split", 6000, *asking, "{{ text }}"]
        gathering = ["submit", "--from", "bench", "--gather", "--batch", "all", *asking]
        timings = {
            "split": rig.time(COMMAND, *splitting),
            "run": rig.run(db),
            "sync": rig.time(COMMAND, *splitting, "--sync"),
            "export": rig.time(COMMAND, "export", "bench", *at, "-o", f"out-{count}/"),
            "gather": rig.time(COMMAND, *gathering, "{{ output }}"),
        }
        figures = (f"{what} {t.seconds:.1f} s, {t.megabytes:.0f} MB" for what, t in timings.items())
        yield f"{count:,} documents of {size / 1e6:g} MB", "; ".join(figures)
