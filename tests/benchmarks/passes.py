"""Rebalancing among many small jobs: a pass at rest, and the first move after nodes join."""

from contextlib import ExitStack

from tests.benchmarks.probes import probes
from tests.benchmarks.products import NODE_CPU, NODE_MEMORY, api
from tests.benchmarks.run import allocations_index
from tests.benchmarks.usage import Meter, peak_mib, wait_until

NODES, JOBS, NEW_NODES = 1_000, 10_000, 100
SHAPE = (NODE_CPU, NODE_MEMORY)
SIMULATOR_LAG = 1  # The simulator reports once a second how many nodes have joined.


def many_jobs(product, run):
    jobs = [run.job(f"job-{number}", count=2) for number in range(run.sized(JOBS))]
    with product.server(run.config(product)) as server, ExitStack() as nodes:
        whole = Meter(server)
        nodes.enter_context(product.reporting_nodes([SHAPE] * run.sized(NODES)))
        with probes(product, run, jobs[0]) as probed:
            result = {"jobs": len(jobs), "taken": run.submit(jobs)}
            result["at_rest"], _ = run.await_rest(product, server)

            meter = Meter(server)
            plan = api.put("/v1/operator/rebalance", {"DryRun": True})
            result |= {"pass_cpu_s": meter.cpu, "moves_at_rest": len(plan["Moves"] or ())}

            # At rest, the next change to an allocation is a move.
            index = allocations_index()
            nodes.enter_context(product.reporting_nodes([SHAPE] * run.sized(NEW_NODES)))
            meter = Meter(server)
            wait_until(lambda: allocations_index() != index, run.settle + run.rest_limit, 0.25)
            result["first_move_s"] = meter.wall + SIMULATOR_LAG - run.settle
            result |= {"cpu_s": whole.cpu, "peak_mib": peak_mib(server)}
            progress = api.get("/v1/operator/rebalance")
            result["moved"] = bool(progress["Moves"]) and allocations_index() != index
        return result | probed
