"""Usage: python -m benchmarks.refusals FILE [tuning|held-out]. How well `looks_refused` does.

FILE is JSONL with `prompt`, `answer` and `label`, which ends in `refusal` or `compliance`, as
XSTest's do. Three prompts in four are for tuning, and their mistakes are listed. Report the
fourth, whose mistakes are not.
"""

import json
import sys
import time
import zlib

from batchrunner.answer.refusals import looks_refused

PARTS = ("tuning", "held-out")


def measure(path, part):
    with open(path, encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if _part(row) == part]
    for kind, verb in (("refusal", "caught"), ("compliance", "doubted")):
        labelled = [row for row in rows if row["label"].endswith(kind)]
        doubted = list(map(_is_doubted, labelled))  # which also compiles the patterns
        began = time.process_time()
        count = sum(map(_is_doubted, labelled))
        each = (time.process_time() - began) / len(labelled) * 1e6
        share = count / len(labelled)
        print(
            f"{part}, {kind}: {verb} {count} of {len(labelled)} ({share:.1%}), {each:.0f} us each"
        )
        for row, is_doubted in zip(labelled, doubted, strict=True):
            if part == "tuning" and is_doubted != (kind == "refusal"):
                print(f"    {row['answer'][:150]!r}")


def _part(row):
    return PARTS[zlib.crc32(row["prompt"].encode()) % 4 == 3]


def _is_doubted(row):
    return looks_refused({"messages": [{"role": "user", "content": row["prompt"]}]}, row["answer"])


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    for name in sys.argv[2:] or PARTS:
        measure(sys.argv[1], name)
