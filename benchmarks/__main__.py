"""With no name, all that need no model run, for over an hour."""

import argparse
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
        speed.llama_documents,
        speed.startup,
        scale.million_sqlite,
        scale.million_postgres,
        scale.slow_streams,
        scale.fleet,
        scale.processes,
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

NEED_A_MODEL = "seams", "llama_documents"

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME")
parser.add_argument("--against", metavar="CHECKOUT", help="for throughput and llama_documents")
parser.add_argument(
    "--scale", type=float, default=1.0, help="of the number of jobs, to try one out"
)
given = parser.parse_args()
names = given.names or [name for name in BENCHMARKS if name not in NEED_A_MODEL]
if unknown := set(names) - BENCHMARKS.keys():
    sys.exit(f"No benchmark {', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}.")
for name in names:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig = Rig(folder, stack, given.scale, given.against)
        for what, figure in BENCHMARKS[name](rig):
            print(f"{what:<72} {figure}", flush=True)
