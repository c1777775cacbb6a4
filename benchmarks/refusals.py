"""Usage: python -m benchmarks.refusals FILE [tuning|held-out]. How well `looks_refused` does.

FILE is JSONL with `prompt`, `answer` and `label`, which ends in `refusal` or `compliance`, as
XSTest's do. Prompts fall into two halves: tune on one, whose mistakes are listed, and report the
other, whose mistakes are not.
"""

import json
import sys
import time
import zlib

from batchrunner.answer.refusals import looks_refused

HALVES = ("tuning", "held-out")


def measure(path, half):
    with open(path, encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if _half(row) == half]
    for kind, verb in (("refusal", "caught"), ("compliance", "doubted")):
        labelled = [row for row in rows if row["label"].endswith(kind)]
        doubted = list(map(_is_doubted, labelled))  # which also compiles the patterns
        began = time.process_time()
        count = sum(map(_is_doubted, labelled))
        each = (time.process_time() - began) / len(labelled) * 1e6
        share = count / len(labelled)
        print(
            f"{half}, {kind}: {verb} {count} of {len(labelled)} ({share:.1%}), {each:.0f} us each"
        )
        for row, is_doubted in zip(labelled, doubted, strict=True):
            if half == "tuning" and is_doubted != (kind == "refusal"):
                print(f"    {row['answer'][:150]!r}")


def _half(row):
    return HALVES[zlib.crc32(row["prompt"].encode()) % 2]


def _is_doubted(row):
    return looks_refused({"messages": [{"role": "user", "content": row["prompt"]}]}, row["answer"])


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(HALVES):
        sys.exit(__doc__)
    for name in sys.argv[2:] or HALVES:
        measure(sys.argv[1], name)
