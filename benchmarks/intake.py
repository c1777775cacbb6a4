"""What `submit` stores of a long start that rows share, and how it refuses runaway input."""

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
