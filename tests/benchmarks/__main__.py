"""Run the benchmarks. `make bench` does so in a network namespace of its own, as Nomad needs."""

import argparse
import json
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks import beside, beyond
from tests.benchmarks.products import Nomad, Trimtab
from tests.benchmarks.quality import quality
from tests.benchmarks.targets import table
from tests.benchmarks.work import WORKLOADS

BOTH = {
    name: partial(beside.placement, load=load, restart=name == "W5")
    for name, load in WORKLOADS.items()
} | {"host": beside.one_host}
ALL = BOTH | {
    "million": beyond.million,
    "services": beyond.with_services,
    "growth": beyond.growth,
    "small": beyond.small_jobs,
    "quality": quality,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=ALL, default=ALL, help="these scenarios")
parser.add_argument("--without-nomad", action="store_true", help="measure trimtab alone")
parser.add_argument("--limit", type=float, default=240, help="seconds allowed for a workload")
options = parser.parse_args()

results = {"nomad": {}, "trimtab": {}}
for name in options.only:
    for product in [Trimtab, *[Nomad] * (name in BOTH and not options.without_nomad)]:
        load_average = os.getloadavg()[0]
        with TemporaryDirectory(prefix="bench-") as home:
            result = ALL[name](product(Path(home)), options.limit) | {"load_before": load_average}
        results[product.name][name] = result
        rounded = {key: round(value, 3) for key, value in result.items()}
        print(name, product.name, json.dumps(rounded), file=sys.stderr, flush=True)
print(table(results["nomad"], results["trimtab"]))
