"""Usage: python -m benchmarks [NAME...]. With none, all but `seams` run, for over an hour."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import exports, intake, replay, replies, scale, seams, sizes, speed, upgrade
from benchmarks.reuse import reuse
from benchmarks.rig import Rig
from benchmarks.uploads import uploads


def pacing(rig):
    subprocess.run([sys.executable, "-m", "benchmarks.pacing"], check=True)
    return ()


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        speed.throughput,
        speed.priorities,
        speed.servers,
        speed.peers,
        speed.startup,
        scale.million_sqlite,
        scale.million_postgres,
        scale.slow_streams,
        scale.fleet,
        sizes.photos,
        sizes.retry,
        reuse,
        upgrade.upgrade,
        uploads,
        exports.huge_rows,
        exports.compare,
        intake.shared_start,
        intake.refusals,
        intake.sync,
        intake.documents,
        replay.replay,
        replies.logprobs,
        pacing,
        seams.seams,
    )
}

names = sys.argv[1:] or [name for name in BENCHMARKS if name != "seams"]  # which needs a model
if unknown := set(names) - BENCHMARKS.keys():
    sys.exit(f"No benchmark {', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}.")
for name in names:
    with ExitStack() as stack:
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        for what, figure in BENCHMARKS[name](rig):
            print(f"{what:<72} {figure}", flush=True)
