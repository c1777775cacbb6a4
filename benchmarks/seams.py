"""How well a real model continues: `make bench ARGS=seams`. It makes real calls.

It runs where it is started, on the endpoint that batchrunner would use there. The calls stay in
`SEAMS_DB`, so a second run buys nothing again, and every join goes to a file to be read.
"""

import os
from collections import Counter
from pathlib import Path

import batchrunner
from benchmarks.seams_prompts import MEASURED

LIMIT = 200
SEAM = "⟦seam⟧"
ENDINGS = ("continued", "expanded", "review", "failed")


def seams(rig):
    db = Path(os.environ.get("SEAMS_DB", "seams.db"))
    # In turn, so that a run which is stopped early has seen every kind.
    rows = [
        {"id": f"{kind}-{number}", "prompt": prompt}
        for number, prompts in enumerate(zip(*MEASURED.values(), strict=True), 1)
        for kind, prompt in zip(MEASURED, prompts, strict=True)
    ]
    with batchrunner.Queue(str(db)) as queue:
        queue.submit(rows, batch="seams", max_tokens=LIMIT, temperature=0, on_length="continue")
        queue.run("seams")
        reports = [queue.job(row["id"], batch="seams") for row in rows]
    cut = [job for job in reports if any(call.outcome == "output_limit" for call in job.calls)]
    joins = db.with_suffix(".txt")
    joins.write_text("".join(map(_shown, cut)), encoding="utf-8")

    for kind in MEASURED:
        yield kind, _counts([job for job in cut if job.result["custom_id"].startswith(kind)])
    yield f"all that were cut at {LIMIT} tokens, of {len(rows)}", _counts(cut)
    whole = [job for job in cut if job.result["status"] == "succeeded"]
    if whole:
        bought = sum(job.result["output_tokens"] for job in cut)
        yield "of those, ended whole", f"{len(whole) / len(cut):.0%}"
        yield "tokens bought for each token of their answers", f"{bought / _kept(whole):.2f}"
    yield "read the joins in", joins


def _ending(job):
    if job.result["status"] == "succeeded":
        return "expanded" if any(call.kind == "expansion" for call in job.calls) else "continued"
    return "review" if job.result["status"] == "review" else "failed"


def _kept(jobs):
    """The tokens of the final answers, at as many to a character as their calls were billed."""
    return sum(
        job.result["output_tokens"]
        * len(job.result["output"])
        / sum(len(call.text) for call in job.calls)
        for job in jobs
    )


def _counts(jobs):
    counts = Counter(map(_ending, jobs))
    return f"{len(jobs)}: " + ", ".join(f"{counts[ending]} {ending}" for ending in ENDINGS)


def _shown(job):
    head = f"{job.result['custom_id']}: {_ending(job)} in {len(job.calls)} calls"
    return f"=== {head}\n{SEAM.join(job.pieces)}\n\n"
