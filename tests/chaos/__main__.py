"""Run a batch under a storm of faults, and check it against the provider's own log."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

from tests.chaos.soak import STORMS, soak

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=10_000)
parser.add_argument("--faults", type=int, default=120)
parser.add_argument("--workers", type=int, default=3)
parser.add_argument("--via", choices=list(STORMS), help="By default, each in turn.")
parser.add_argument("--database", choices=["postgres", "sqlite"], default="postgres")

# The provider would log a traceback for each reply to a worker that was killed.
logging.getLogger("aiohttp.server").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))
)
options, failed = vars(parser.parse_args()), False
for via in [options["via"]] if options["via"] else STORMS:
    with tempfile.TemporaryDirectory(prefix="batchrunner-chaos-") as folder:
        figures, problems = soak(Path(folder), **options | {"via": via})
    print(f"Via {via}:")
    for name, value in figures.items():
        print(f"  {name:<44}{value:>8,}")
    print("\n".join(problems[:50]) or "Every check passed.", flush=True)
    failed |= bool(problems)
sys.exit(failed)
