"""Run the benchmarks. `make bench` does so in a network namespace of its own, as Nomad needs."""

import argparse
import json
import os
import resource
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks import (
    backlog,
    both_products,
    drivers,
    measured_use,
    passes,
    production,
    readers,
    trimtab_only,
    web_page,
)
from tests.benchmarks.name_service import name_service
from tests.benchmarks.products import Nomad, Trimtab
from tests.benchmarks.quality import quality
from tests.benchmarks.run import BenchmarkRun
from tests.benchmarks.targets import table
from tests.benchmarks.trace import look_alike, read_trace
from tests.benchmarks.use_trace import look_alike_days, read_days
from tests.benchmarks.work import WORKLOADS
from trimtab_agent.host_mounts import unmount_below

BOTH = {
    name: partial(both_products.placement, load=load, restart=name == "W5")
    for name, load in WORKLOADS.items()
} | {"host": both_products.one_host, "docker": drivers.with_docker, "exec": drivers.with_exec}
ALONE = {
    "million": trimtab_only.million,
    "services": trimtab_only.with_services,
    "growth": trimtab_only.growth,
    "small": trimtab_only.small_jobs,
    "quality": quality,
    "dns": name_service,
    "tasks": drivers.many_tasks,
}
RUNS = ("full", "tenth", "probed", "nomad")
# Each with the runs that it has.
UNDER_LOAD = {
    "trace": (production.trace, RUNS),
    "overfull": (partial(production.trace, node_share=1 / 3), RUNS),
    "jobs-first": (partial(production.trace, jobs_first=True), RUNS),
    "queue": (backlog.queue, RUNS),
    "pass": (passes.many_jobs, ("full", "tenth", "probed")),
    "queries": (partial(readers.writes, reader=readers.blocking_query), RUNS),
    "streams": (partial(readers.writes, reader=readers.event_stream), RUNS),
    "postgres": (backlog.on_postgres, ("probed",)),
    "hot": (measured_use.hot_nodes, ("full",)),
    "advice": (measured_use.advised_memory, ("full",)),
    "use": (measured_use.server_cost, ("full",)),
    "sampling": (measured_use.agent_cost, ("full",)),
    "page": (web_page.large_cluster, ("full",)),
}
ALL = [*UNDER_LOAD, *BOTH, *ALONE]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ALL, default=ALL, help="these scenarios")
    add("--without-nomad", action="store_true", help="measure trimtab alone")
    add("--limit", type=float, default=240, help="seconds allowed for a workload")
    add = parser.add_argument_group(f"for {', '.join(UNDER_LOAD)}").add_argument
    add("--trace", type=Path, metavar="DIR", help="the traces; else generated ones")
    add("--scale", type=float, default=1, help="the share of each workload's size, such as 0.1")
    add("--runs", nargs="+", choices=RUNS, default=RUNS, help="these runs of each scenario")
    add("--rest", type=float, default=60, help="seconds for trimtab to come to rest")
    add("--quick", action="store_true", help="short timers: tries the harness, measures nothing")
    options = parser.parse_args()
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    try:
        trace = read_trace(options.trace) if options.trace else look_alike()
        days = ()
        if {"hot", "advice"} & set(options.only):
            days = read_days(options.trace) if options.trace else look_alike_days()
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot read the trace in {options.trace}: {error!r}")
    run = BenchmarkRun(trace, options.scale, options.limit, options.rest, options.quick, days=days)
    return options, run


def measurements(options, run):
    """Each measurement to make: its product, name, scenario and the scenario's argument."""
    for name in options.only:
        if name in UNDER_LOAD:
            scenario, runs = UNDER_LOAD[name]
            kinds = {
                "full": (Trimtab, name, scenario, run),
                "tenth": (Trimtab, f"{name}/tenth", scenario, replace(run, tenth=True)),
                "probed": (Trimtab, f"{name}/probed", scenario, replace(run, probed=True)),
                "nomad": (Nomad, name, scenario, replace(run, rest_limit=run.limit)),
            }
            yield from (kinds[kind] for kind in runs if kind in options.runs)
        else:
            for product in [Trimtab, *[Nomad] * (name in BOTH)]:
                yield product, name, (BOTH | ALONE)[name], options.limit


def caveats(options):
    if UNDER_LOAD.keys() & options.only:
        if not options.trace:
            yield "No --trace was given: the trace is a generated look-alike."
        if options.scale != 1:
            yield f"The workloads under load are at {options.scale:g} of their size."
        if options.quick:
            yield "The timers are not the defaults."


def main():
    options, run = parse_options()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results = {"nomad": {}, "trimtab": {}}
    for caveat in caveats(options):
        print(caveat, end="\n\n", flush=True)
    try:
        for product, name, scenario, argument in measurements(options, run):
            if product is Nomad and options.without_nomad:
                continue
            load_average, start = os.getloadavg()[0], time.monotonic()
            with TemporaryDirectory(prefix="bench-") as home:
                try:
                    result = scenario(product(Path(home)), argument)
                finally:
                    unmount_below(Path(home))  # tasks' secrets, which outlive their agent
            result |= {"load_before": load_average, "took_s": time.monotonic() - start}
            results[product.name][name] = result
            rounded = {key: round(value, 3) for key, value in result.items()}
            print(name, product.name, json.dumps(rounded), file=sys.stderr, flush=True)
    finally:  # A failure or Ctrl-C does not lose what has been measured.
        print(table(results["nomad"], results["trimtab"]))


if __name__ == "__main__":
    main()
