"""Replays seeds: `python -m tests.simulation FIRST [LAST] [--no-faults] [--full]`."""

import argparse
import gc
import sys

from tests.simulation.runs import play

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int, nargs="?")
parser.add_argument("--no-faults", action="store_true", help="a server and links that never fail")
parser.add_argument("--full", action="store_true", help="more work than the cluster can hold")
options = parser.parse_args()

seeds = range(options.first, (options.last or options.first) + 1)
failed = 0
gc.freeze()  # what was imported need not be searched for cycles again and again
for seed in seeds:
    try:
        play(seed, faults=not options.no_faults, full=options.full)
    except AssertionError as error:
        failed += 1
        report = "\n".join([str(error), *error.__notes__])
        print(f"seed {seed}: {report if len(seeds) == 1 else report.splitlines()[0]}", flush=True)
print(f"{len(seeds) - failed} of {len(seeds)} seeds passed")
sys.exit(bool(failed))
