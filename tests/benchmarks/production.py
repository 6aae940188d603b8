"""The production trace: on all of its nodes, on a third of them, and before its nodes."""

from collections import defaultdict
from contextlib import ExitStack

from tests.benchmarks.probes import probes
from tests.benchmarks.products import api
from tests.benchmarks.trace import sample
from tests.benchmarks.usage import Meter, peak_mib

PRIORITY_GAP = 10  # a service may evict work at least this much lower in priority


def trace(product, run, *, node_share=1, jobs_first=False):
    """CPU is counted from an empty server until it is at rest, including the nodes' joining."""
    shapes = sample(run.trace.nodes, run.sized(len(run.trace.nodes) * node_share))
    pods = sample(run.trace.pods, run.sized(len(run.trace.pods)))
    jobs = [run.job(pod.name, pod.shape, Priority=pod.priority) for pod in pods]
    # The job most likely to wait: the largest of the lowest priority.
    subject = jobs[pods.index(min(pods, key=lambda pod: (pod.priority, -pod.shape.cpu)))]
    with product.server(run.config(product)) as server, ExitStack() as nodes:
        meter = Meter(server)
        if not jobs_first:
            nodes.enter_context(product.reporting_nodes(shapes))
        with probes(product, run, subject) as probed:
            result = {"nodes": len(shapes), "jobs": len(jobs), "taken": run.submit(jobs)}
            if jobs_first:
                nodes.enter_context(product.reporting_nodes(shapes))
            result |= {"loaded_s": meter.wall, "loaded_cpu_s": meter.cpu}
            result["at_rest"], changing = run.await_rest(product, server)
            result |= {"cpu_s": meter.cpu, "peak_mib": peak_mib(server)}
            result["rest_s"] = result["loaded_s"] + changing
        return result | probed | _outcome(pods)


def _outcome(pods):
    allocations = api.get("/v1/allocations", resources="true", task_states="false")
    priorities = {job["ID"]: job["Priority"] for job in api.get("/v1/jobs")}
    live = [
        alloc
        for alloc in allocations
        if alloc["DesiredStatus"] == "run" and alloc["ClientStatus"] in ("pending", "running")
    ]
    placed = {alloc["JobID"] for alloc in live}
    running = {alloc["JobID"] for alloc in live if alloc["ClientStatus"] == "running"}
    waiting = [pod for pod in pods if pod.name in priorities and pod.name not in placed]
    nodes = api.get("/v1/nodes", resources="true")
    return {
        "running": sum(pod.name in running for pod in pods),
        "waiting": len(waiting),
        "could_evict": len(could_evict(waiting, nodes, live, priorities)),
        "moves": sum(bool(alloc.get("MoveReason")) for alloc in allocations),
        "evictions": sum(alloc["DesiredStatus"] == "evict" for alloc in allocations),
    }


def could_evict(waiting, nodes, allocations, priorities):
    """The waiting pods that some ready node would hold without the work that they may evict."""
    held = defaultdict(list)
    for alloc in allocations:
        for task in alloc["AllocatedResources"]["Tasks"].values():
            held[alloc["NodeID"]].append((priorities[alloc["JobID"]], *_size(task)))

    def available(node, priority):
        cpu, memory = _size(node["NodeResources"])
        kept = [each for each in held[node["ID"]] if each[0] > priority - PRIORITY_GAP]
        return cpu - sum(each[1] for each in kept), memory - sum(each[2] for each in kept)

    ready = [node for node in nodes if node["Status"] == "ready"]
    free = {p: {available(node, p) for node in ready} for p in {pod.priority for pod in waiting}}
    return [
        pod
        for pod in waiting
        if any(pod.shape.cpu <= cpu and pod.shape.memory <= mb for cpu, mb in free[pod.priority])
    ]


def _size(resources):
    return resources["Cpu"]["CpuShares"], resources["Memory"]["MemoryMB"]
