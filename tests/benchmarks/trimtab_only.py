"""The scenarios that trimtab runs alone, with heartbeats as in production."""

import statistics
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

from tests.benchmarks.products import NO_HEARTBEATS, SERVER, api
from tests.benchmarks.usage import Meter, is_idle, peak_mib, wait_for
from tests.benchmarks.work import WORKLOADS, Workload, place

ON_DEMAND = SERVER + "server {\n rebalance { enabled = false }\n}\n"
NEW_NODES = 500
SMALL_JOBS = 200
SETTLE_SECONDS = 15


def million(product, limit):
    load = replace(WORKLOADS["W5"], jobs=1_000)
    with product.server(NO_HEARTBEATS) as server, product.nodes(load.nodes, size=2):
        return place(server, load, limit)


def with_services(product, limit):
    """Measure W1 with services until every allocation is healthy, which takes 10 s by default."""
    load = replace(WORKLOADS["W1"], serves=True)
    with product.server(SERVER) as server, product.nodes(load.nodes, passive=False):
        return place(server, load, limit, until_healthy=True)


def growth(product, limit):
    """W5 on nodes that report; a pass at rest; then new nodes join, and work moves to them."""
    load = WORKLOADS["W5"]
    with product.server(ON_DEMAND) as server, product.nodes(load.nodes, passive=False):
        result = place(server, load, limit, until_healthy=True)
        # A server's first pass also builds the snapshot for trials, which later ones reuse.
        result["first_pass_cpu_s"], _ = _plan(server)
        result["rest_cpu_s"], moves = _plan(server)
        assert not moves, "placement left something for rebalance to do"
        with _small_reads() as waits, product.nodes(NEW_NODES, passive=False):
            result["plan_cpu_s"], result["moves"] = _plan(server)
            api.put("/v1/operator/rebalance", {})
            time.sleep(30)
            nodes = api.get("/v1/nodes")
        marked_down = (product.home / "server" / "log").read_text().count("missed its heartbeats")
        return result | {
            "marked_down": marked_down + sum(node["Status"] != "ready" for node in nodes),
            "read_p99_ms": 1000 * statistics.quantiles(waits, n=100)[-1],
            "read_max_ms": 1000 * max(waits),
            "peak_mib": peak_mib(server),
        }


def small_jobs(product, limit):
    """The CPU for one more job of one allocation, in a nearly empty cluster and a busy one."""
    result = {}
    with product.server(NO_HEARTBEATS) as server, product.nodes(WORKLOADS["W5"].nodes):
        for label, jobs in (("little", 1), ("much", 100)):
            place(server, replace(WORKLOADS["W5"], jobs=jobs), limit)
            # Keep the rebalancing pass that follows the joins out of the figures.
            wait_for(lambda: is_idle(server, SETTLE_SECONDS + 1), limit)
            meter = Meter(server)
            for number in range(SMALL_JOBS):
                api.put("/v1/jobs", Workload(1, 1, 1).job(f"{label}-{number}"))
            result[f"{label}_ms"] = 1000 * meter.cpu / SMALL_JOBS
    return result


def _plan(server):
    """A rebalance dry run's CPU seconds, heartbeats included, and its number of moves."""
    meter = Meter(server)
    plan = api.put("/v1/operator/rebalance", {"DryRun": True})
    return meter.cpu, len(plan["Moves"] or ())


@contextmanager
def _small_reads():
    waits, over = [], threading.Event()

    def read():
        while not over.wait(0.02):
            start = time.monotonic()
            api.get("/v1/job/job-0/summary")
            waits.append(time.monotonic() - start)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        wait_for(lambda: waits)
        yield waits
    finally:
        over.set()
        reader.join()
